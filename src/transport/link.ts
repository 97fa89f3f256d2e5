import type { Socket } from 'node:net';
import type { TensorwireError } from '../base/errors.js';
import type { IOBuf } from '../buffer/iobuf.js';
import type { Address } from './address.js';

/** What `Link.read` returns when the peer will send no more. */
export const END = -1;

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
  listener: LinkListener | undefined;
  /**
   * Fills `first` from `firstStart` on, then up to `secondLength` bytes of `second`. Returns the count, which is
   * 0 if nothing has arrived, or `END`.
   */
  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number;
  /** Writes from the front of `bytes`, drops what was written, and returns that count. */
  write(bytes: IOBuf): number;
  /** Chooses the events that the listener gets. They repeat for as long as they hold. */
  watch(readable: boolean, writable: boolean): void;
  /** Whether the link keeps the process running, as it does at first. */
  keepAlive(wanted: boolean): void;
  /** Hands the connection to Node, for TLS or HTTP. The link is done with, even if that fails. */
  toNodeSocket(): Socket;
  close(): void;
}

/** Accepts links until it is closed. */
export interface Acceptor {
  /** With the port that was picked, if 0 was asked for. */
  readonly address: Address;
  close(): void;
}
