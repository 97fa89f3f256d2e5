import { checkFunction, checkObject, invalid } from '../base/checks.js';
import type { TensorwireError } from '../base/errors.js';
import type { IOBuf } from '../buffer/iobuf.js';
import type { Layout } from '../codec/layout.js';
import type { Tensor } from '../tensor/tensor.js';
import type { Compression } from '../wire/compression.js';
import type { RequestMeta } from '../wire/meta.js';
import type { Outgoing } from './send-queue.js';

/** Options that a client has as defaults and that each call can override. */
export interface CallDefaults {
  /** The deadline, counted from the call and covering connecting and queueing: 60 s. Infinity for none. */
  readonly timeoutMs?: number;
  /** Compresses the message. brpc never compresses an attachment, which is where tensors travel. */
  readonly compression?: Compression;
  /** Adds a CRC32C of the message. */
  readonly checksum?: boolean;
}

export interface CallOptions extends CallDefaults {
  /** Fails the call with `ABORTED`. The server is not told, and may still act on the request. */
  readonly signal?: AbortSignal;
  /**
   * Runs once, when the request's memory is no longer in use. That can be after the call has failed: a frame
   * that has begun is written to its end, or until its connection closes.
   */
  readonly onRelease?: () => void;
}

export function checkCallOptions(options: CallOptions): void {
  checkObject('options', options);
  const { signal, onRelease } = options;
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', signal, 'it must be an AbortSignal');
  if (onRelease !== undefined) checkFunction('onRelease', onRelease);
}

/** What to ask, and how to read the answer. */
export interface Request<T> {
  readonly method: RequestMeta;
  readonly message: Uint8Array;
  /** The channel takes it, whether or not the call succeeds. */
  readonly attachment: IOBuf;
  readonly reply: Layout<T>;
  readonly into?: Tensor | undefined;
}

/** A call that has not settled. */
export interface Call extends Outgoing {
  readonly id: number;
  readonly request: Request<unknown>;
  readonly timeoutMs: number;
  /** On the clock of `performance.now()`. */
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
  resolve(value: unknown): void;
  reject(error: TensorwireError): void;
}
