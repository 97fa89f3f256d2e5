import type { Socket } from 'node:net';
import type { IOBuf } from '../core/buffer/iobuf.js';
import type { TensorwireError } from '../core/errors.js';
import type { Address } from './address.js';

/** What `Link.read` returns when the peer will send no more. */
export const END = -1;
/** What it returns, once, when the next bytes lie whole in shared memory, so that `sharing` can give them with no copy. */
export const SEGMENT_NEXT = -2;

/** What a link to or from a `shm://` address can do besides. Each view that it gives is the caller's to `free`. */
export interface Sharing {
  /** After `SEGMENT_NEXT`: how many bytes those are, and their memory in place of reading them. */
  readonly nextSize: number;
  takeNext(): Uint8Array;
  /** Passes a whole segment beside the stream. Returns an id for a message to name it by, or 0 if it has to be copied. */
  lend(bytes: IOBuf): number;
  claim(id: number, size: number): Uint8Array | undefined;
  /** Whether segments that have come can still be claimed once the link has closed. At first they cannot. */
  keepUnclaimed(wanted: boolean): void;
}

/** What a plain socket can do besides: send memory with no copy, which leaves it in use until the peer has read it. */
export interface Lending {
  /** As `write`, but what was lent moves to `loan`. Once this has been used, `bytes` is written by no other means. */
  lend(bytes: IOBuf, loan: IOBuf, mayLend: boolean): number;
  /** In place of `close`: ends the stream, and runs `onClosed` once the peer has closed too. */
  linger(onClosed: () => void): void;
}

export interface LinkListener {
  onReadable(): void;
  onWritable(): void;
  /** The link has failed, and no more events will come. Bytes that arrived before then can still be read. */
  onError(error: TensorwireError): void;
}

/**
 * An ordered, non-blocking byte stream: all that RPC needs of a transport. A link keeps no reference to the
 * memory it is given, so once a method returns, that memory is the caller's again. Failures throw `CONNECTION`.
 */
export interface Link {
  /** The other end, for messages. */
  readonly peer: string;
  readonly sharing?: Sharing;
  readonly lending?: Lending;
  /** Set where a write is no system call, so that gathering small ones gains nothing. */
  readonly writesCheaply?: boolean;
  /** Memory that the peer has passed and that has yet to be read. The link is readable whenever this grows. */
  readonly pendingBytes?: number;
  listener: LinkListener | undefined;
  /**
   * Fills `first` from `firstStart` on, then up to `secondLength` bytes of `second`. Returns the count, which is
   * 0 if nothing has arrived; or `END`, or `SEGMENT_NEXT`.
   */
  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number;
  /** Writes from the front of `bytes`, drops what was written, and returns that count. */
  write(bytes: IOBuf): number;
  /** Writes from the first `length` of `bytes`, and returns the count. It spares small frames an IOBuf. */
  writeBytes?(bytes: Uint8Array, length: number): number;
  /** For a link that is about to be closed, and has written `count` bytes in all: the most that the peer can have got. */
  deliveredOf(count: number): number;
  /** Chooses the events that the listener gets. They repeat for as long as they hold, and may come early. */
  watch(readable: boolean, writable: boolean): void;
  /** Whether the link keeps the process running, as it does at first. */
  keepAlive(wanted: boolean): void;
  /** Hands a socket to Node, for TLS or HTTP. The link is done with, even if that fails. */
  toNodeSocket?(): Socket;
  close(): void;
}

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
  /** Only with `handsOver` may the link pass memory by reference. */
  connect(name: string, handsOver: boolean): Link;
  /** Returns what stops it. */
  listen(name: string, handsOver: boolean, listener: AcceptListener): () => void;
}
