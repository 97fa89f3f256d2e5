import { MAX_BYTES } from '../../core/buffer/pool.js';
import { checkInteger, checkObject } from '../../core/checks.js';

/** The flow control and the limits of a stream of bytes. */
export interface StreamOptions {
  /** A write waits while this many bytes are unread by the peer. The default is 2 MiB, and 0 means the maximum, 64 MiB. */
  readonly windowSize?: number;
  /** The most bytes in a received message. A larger one fails the stream. The default is the connection's `maxBodySize`. */
  readonly maxMessageSize?: number;
  /** The most bytes that may wait to be read. A peer that sends more fails the stream. The default is 256 MiB. */
  readonly maxUnreadSize?: number;
  /** The most bytes that `readTensor` allocates for one tensor. The default is 4 GiB. */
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
