// Cuts tensors into calls: a large one into several ranges, and small ones into one batch.
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { crcOf } from '../checksum.js';
import type { TensorInfo } from '../manifest.js';

export interface Indexed extends TensorInfo {
  /** Its place in the lease's manifest. */
  readonly index: number;
}

export interface Range {
  readonly info: Indexed;
  readonly offset: number;
  readonly length: number;
}

export interface Batch {
  readonly ranges: readonly Range[];
  readonly byteLength: number;
}

const MAX_BATCH_BYTES = 56 * 1024 * 1024;
const MAX_BATCH_RANGES = 1024;
/** The most that a range takes in the message. */
const RANGE_BYTES = 40;
/** For the frame's meta, which can hold a credential. */
const META_BYTES = 512;

/** `wanted` is asked for each batch's size. */
export function* batchesOf(
  infos: Iterable<Indexed>,
  maxBodySize: number,
  wanted: () => number,
): Generator<Batch, void> {
  const maxRanges = Math.min(MAX_BATCH_RANGES, Math.ceil(maxBodySize / 16 / RANGE_BYTES));
  const room = Math.min(MAX_BATCH_BYTES, Math.max(1, Math.floor((maxBodySize * 7) / 8) - META_BYTES));
  let maxBytes = Math.min(room, wanted());
  let batch = { ranges: [] as Range[], byteLength: 0 };
  for (const info of infos) {
    for (let offset = 0; offset < info.byteLength;) {
      const length = Math.min(info.byteLength - offset, maxBytes - batch.byteLength);
      batch.ranges.push({ info, offset, length });
      batch.byteLength += length;
      offset += length;
      if (batch.byteLength < maxBytes && batch.ranges.length < maxRanges) continue;
      yield batch;
      batch = { ranges: [], byteLength: 0 };
      maxBytes = Math.min(room, wanted());
    }
  }
  if (batch.byteLength > 0) yield batch;
}

export const endsTensor = ({ info, offset, length }: Range): boolean => offset + length === info.byteLength;

export const rangeMessage = ({ info, offset, length }: Range): object => ({
  tensor: info.index,
  offset,
  length,
});

/** The CRC32C of each tensor, from its batches in order. */
export class RunningCrc {
  #crc = 0;

  /** For each range that ends its tensor, that tensor's. `bytes` is left as it is. */
  async add({ ranges }: Batch, bytes: IOBuf): Promise<Map<Range, number>> {
    const ended = new Map<Range, number>();
    const rest = bytes.slice();
    try {
      for (const range of ranges) {
        this.#crc = await crcOf(rest.cut(range.length), range.offset === 0 ? 0 : this.#crc);
        if (endsTensor(range)) ended.set(range, this.#crc);
      }
      return ended;
    } finally {
      rest.dispose();
    }
  }
}

/** Gives `load`'s result for each batch, with the next one's under way. What is loaded and never given is disposed of. */
export async function* oneAhead<T extends { readonly bytes: IOBuf }>(
  batches: Iterable<Batch>,
  load: (batch: Batch) => Promise<T>,
): AsyncGenerator<T, void> {
  let next: Promise<T> | undefined;
  try {
    for (const batch of batches) {
      const ready = await next;
      // Its failure is met when it is awaited.
      (next = load(batch)).catch(() => undefined);
      if (ready) yield ready;
    }
    const last = await next;
    next = undefined;
    if (last) yield last;
  } finally {
    (await next?.catch(() => undefined))?.bytes.dispose();
  }
}
