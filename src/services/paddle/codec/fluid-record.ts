// A Fluid attachment is a run of records: an int32 tag, an int64 length, then the bytes; all little-endian.
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { appendElements, type Elements } from '../../../core/device/span.js';

export const RECORD_HEADER_SIZE = 12;
export const VALUES_TAG = 8;
export const ROWS_TAG = 9;

const scratch = Buffer.alloc(RECORD_HEADER_SIZE);

export function appendRecordHeader(out: IOBuf, tag: number, length: number): void {
  scratch.writeInt32LE(tag, 0);
  scratch.writeUIntLE(length, 4, 6);
  scratch.writeUInt16LE(0, 10);
  out.appendCopy(scratch);
}

export function appendRecord(out: IOBuf, tag: number, elements: Elements, copy: boolean): void {
  appendRecordHeader(out, tag, elements.length);
  appendElements(out, elements, copy);
}

/** The length is a number where that is exact; no record can be that long, so a bigint is only ever reported. */
export function readRecordHeader(header: Uint8Array): { tag: number; length: number | bigint } {
  scratch.set(header);
  const length = scratch.readInt32LE(8) * 2 ** 32 + scratch.readUInt32LE(4);
  return {
    tag: scratch.readInt32LE(0),
    length: Number.isSafeInteger(length) ? length : scratch.readBigInt64LE(4),
  };
}

const SLAB_SIZE = 512 * RECORD_HEADER_SIZE;
let slab = new ArrayBuffer(SLAB_SIZE);
let slabUsed = 0;

/** From a slab: the engine keeps an array this small in its heap, and allocates anew when the addon asks where it is. */
export function recordHeaderPlace(): Uint8Array {
  if (slabUsed === SLAB_SIZE) [slab, slabUsed] = [new ArrayBuffer(SLAB_SIZE), 0];
  slabUsed += RECORD_HEADER_SIZE;
  return new Uint8Array(slab, slabUsed - RECORD_HEADER_SIZE, RECORD_HEADER_SIZE);
}
