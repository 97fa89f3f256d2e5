import type { Socket } from 'node:net';
import type { IOBuf } from '../core/buffer/iobuf.js';
import type { TensorwireError } from '../core/errors.js';
import type { Address } from './address.js';

/** What `Link.read` returns when the peer will send no more. */
export const END = -1;

/** What a link may do with the memory that it writes. Each mode allows those before it, so copying is always right. */
export type WriteMode =
  /** The memory is the writer's again once it has been written. */
  | 'copy'
  /** The link may refer to it until `onPeerRead` covers it, or both ends have closed. */
  | 'lend'
  /** The peer may get memory that both ends can reach, and keep it. */
  | 'share';

/** What carries a connection: TCP, a Unix socket, TLS, shared memory or RDMA. */
export type TransportName = 'tcp' | 'unix' | 'tls' | 'shm' | 'rdma';

export interface LinkListener {
  onReadable(): void;
  onWritable(): void;
  /** The link has failed, and no more events will come. Bytes that arrived before then can still be read. */
  onError(error: TensorwireError): void;
  /**
   * During a read: the next `size` bytes lie whole in shared memory. It returns true if it has called `take`, whose
   * result is then its own to `free`. That read returns `size` and writes nothing. Otherwise the bytes are copied.
   */
  adopt?(size: number, take: () => Uint8Array): boolean;
}

/** An ordered, non-blocking byte stream: all that a protocol needs of a transport. Failures throw `CONNECTION`. */
export interface Link {
  /** The other end, for messages. */
  readonly peer: string;
  /** For showing to users. Nothing may depend on it. */
  readonly transport: TransportName;
  /** The memory that the peer makes us hold for bytes that have yet to be read. The link is readable when it grows. */
  readonly heldBytes: number;
  /** Bytes at the front of what is to be written that the link has copied, and will send, but has not counted yet. */
  readonly copiedAhead: number;
  listener: LinkListener | undefined;
  /**
   * Fills `first` from `firstStart` on, then up to `secondLength` bytes of `second`. Returns the count, which is
   * 0 if nothing has arrived; or `END`. It keeps no reference to either, unless it lists `first` in `openPlaces`.
   */
  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number;
  /**
   * Writes from the front of `bytes`, and returns the count, which an IOBuf drops. A plain array spares a small frame an
   * IOBuf, and is copied; but what is left of it must follow in one.
   */
  write(bytes: IOBuf | Uint8Array, mode: WriteMode): number;
  /** Whether these bytes, written with `share`, are sure to be offered to the peer's `adopt` and never copied. */
  canShare(bytes: IOBuf): boolean;
  /** The peer has shown that it has read the first `count` bytes of the stream. */
  onPeerRead(count: number): void;
  /** For a link that is about to be closed, and has written `count` bytes in all: the most that the peer can have got. */
  deliveredOf(count: number): number;
  /** After `END`: whether a round trip may yet show that the peer has not got the last bytes, and so lower `deliveredOf`. */
  inDoubt(): boolean;
  /** Chooses the events that the listener gets. They repeat for as long as they hold, and may come early. */
  watch(readable: boolean, writable: boolean): void;
  /** Whether the link keeps the process running, as it does at first. */
  keepAlive(wanted: boolean): void;
  close(): void;
}

/** A link whose socket can be handed to Node, for TLS or HTTP. */
export interface OverSocket extends Link {
  /** Up to `count` of the next bytes, which stay to be read. Undefined if none have come; empty at the end. */
  peek(count: number): Uint8Array | undefined;
  /** Ends the link. The socket has the bytes that were not read. */
  toNodeSocket(): Socket;
}

export const isOverSocket = (link: Link): link is OverSocket => 'toNodeSocket' in link;

/** Accepts links until it is closed. */
export interface Acceptor {
  /** With the port that was picked, if 0 was asked for. */
  readonly address: Address;
  /** Whether other processes accept at this address too. */
  readonly shared: boolean;
  /** Accepts those that are queued, which would otherwise be reset, and no more. */
  close(): void;
}

export interface AcceptListener<Accepted = Link> {
  onLink(link: Accepted): void;
  /** A connection could not be accepted, as when the process is out of descriptors. Listening carries on. */
  onError(error: TensorwireError): void;
}

/** A kind of link that is reached by name. To add one, list its scheme in address.ts and itself in transports.ts. */
export interface Transport {
  connect(name: string): Link;
  /** Returns what stops it. */
  listen(name: string, listener: AcceptListener): () => void;
}
