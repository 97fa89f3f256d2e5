import { checkInteger, checkObject } from '../../base/checks.js';
import { MAX_BYTES } from '../../buffer/pool.js';

export interface StreamOptions {
  /** A message waits while this many bytes have been sent and not yet read by the peer: 2 MiB. 0 for no limit. */
  readonly windowSize?: number;
  /** The largest message to accept: the connection's `maxBodySize`. A larger one fails the stream. */
  readonly maxMessageSize?: number;
  /** The largest tensor that `readTensor` allocates: 4 GiB. */
  readonly maxTensorSize?: number;
}

export type StreamSettings = Required<StreamOptions>;

/** In one call; and on one connection, unless a server sets `maxStreams`. */
export const MAX_STREAMS = 1024;

export function checkStreamOptions(options: StreamOptions, maxBodySize: number): StreamSettings {
  checkObject('stream', options);
  const {
    windowSize = 2 * 1024 * 1024,
    maxMessageSize = maxBodySize,
    maxTensorSize = Math.min(MAX_BYTES, 2 ** 32),
  } = options;
  return {
    windowSize: checkInteger('windowSize', windowSize),
    maxMessageSize: checkInteger('maxMessageSize', maxMessageSize, 1),
    maxTensorSize: checkInteger('maxTensorSize', maxTensorSize),
  };
}
