import { checkInteger, checkObject } from '../core/checks.js';

/** brpc holds sizes in an `int`, so no peer can take more. */
export const MAX_BODY_SIZE = 2 ** 31 - 1;
export const DEFAULT_BODY_SIZE = 64 * 1024 * 1024;
const DEFAULT_META_SIZE = 1024 * 1024;

/** Limits on the size of one call or reply. */
export interface FrameLimits {
  /** The most bytes of meta, message and attachment in one frame, up to 2^31 - 1. The default is 64 MiB, as in brpc. */
  readonly maxBodySize?: number;
  /** The most bytes in a frame's meta, which can take many times that once decoded. The default is 1 MiB. */
  readonly maxMetaSize?: number;
  /** The most bytes that a message may decompress to. The default is `maxBodySize`. */
  readonly maxDecompressedSize?: number;
}

export function checkLimits(limits: FrameLimits): Required<FrameLimits> {
  checkObject('options', limits);
  const {
    maxBodySize = DEFAULT_BODY_SIZE,
    maxMetaSize = DEFAULT_META_SIZE,
    maxDecompressedSize = maxBodySize,
  } = limits;
  return {
    maxBodySize: checkInteger('maxBodySize', maxBodySize, 1, MAX_BODY_SIZE),
    // Above 256 MiB a field could be longer than the longest string.
    maxMetaSize: checkInteger('maxMetaSize', maxMetaSize, 1, 2 ** 28),
    maxDecompressedSize: checkInteger('maxDecompressedSize', maxDecompressedSize, 1, MAX_BODY_SIZE),
  };
}
