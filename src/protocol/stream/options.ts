import { MAX_BYTES } from '../../core/buffer/pool.js';
import { checkInteger, checkObject } from '../../core/checks.js';

export interface StreamOptions {
  /** A message waits while this many bytes have been sent and not yet read by the peer: 2 MiB. At most 64 MiB, which 0 also means. */
  readonly windowSize?: number;
  /** The largest message to accept: the connection's `maxBodySize`. A larger one fails the stream. */
  readonly maxMessageSize?: number;
  /** How much may wait to be read: 256 MiB. A peer that keeps to no window and sends more fails the stream. */
  readonly maxUnreadSize?: number;
  /** The largest tensor that `readTensor` allocates: 4 GiB. */
  readonly maxTensorSize?: number;
}

export type StreamSettings = Required<StreamOptions>;

/** In one call; and on one connection, unless a server sets `maxStreams`. */
export const MAX_STREAMS = 1024;

const MiB = 1024 * 1024;
/** A window of one-byte messages takes three times its size, and must fit the peer's `maxUnreadSize`. */
const MAX_WINDOW = 64 * MiB;

export function checkStreamOptions(options: StreamOptions, maxBodySize: number): StreamSettings {
  checkObject('stream', options);
  const {
    windowSize = 2 * MiB,
    maxUnreadSize = 256 * MiB,
    maxMessageSize = maxBodySize,
    maxTensorSize = Math.min(MAX_BYTES, 2 ** 32),
  } = options;
  return {
    windowSize: Math.min(MAX_WINDOW, checkInteger('windowSize', windowSize) || MAX_WINDOW),
    maxUnreadSize: checkInteger('maxUnreadSize', maxUnreadSize),
    maxMessageSize: checkInteger('maxMessageSize', maxMessageSize, 1),
    maxTensorSize: checkInteger('maxTensorSize', maxTensorSize),
  };
}
