import type * as NativeCrc from '@node-rs/crc32';
import plainCrc from 'crc-32/crc32c.js';
import { asBuffer } from '../core/buffer/bytes.js';
import { addon } from '../core/buffer/native.js';
import { fieldError } from '../core/errors.js';
import { optionalAddon } from '../core/package.js';

export const CRC32C = 1;

type Crc = (bytes: Uint8Array, crc: number) => number;
let crcOf: Crc | undefined;

/** On x86-64 our addon's is over twice as fast as the native library's. Only that and arm64 have it. */
function fastestCrc(): Crc {
  const native = addon.crc32c ?? (optionalAddon('@node-rs/crc32') as typeof NativeCrc | undefined)?.crc32c;
  return native ?? ((bytes, crc) => plainCrc.buf(bytes, crc) >>> 0);
}

/** Standard CRC-32C. Pass an earlier result as `crc` to continue it. */
export function crc32c(bytes: Uint8Array, crc = 0): number {
  return bytes.length === 0 ? crc : (crcOf ??= fastestCrc())(bytes, crc);
}

/** A CRC as brpc sends it: rotated, offset, and big-endian. */
export function checksumValue(crc: number): Buffer {
  const value = Buffer.alloc(4);
  value.writeUInt32BE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
  return value;
}

/** Whether the frame is checksummed. With type 0 the value means nothing: servers echo the request's. */
export function hasChecksum({ checksumType }: { readonly checksumType: number }): boolean {
  if (checksumType === 0 || checksumType === CRC32C) return checksumType === CRC32C;
  throw fieldError('UNSUPPORTED', 'checksum_type', checksumType, 'it must be 0 or 1 (CRC32C)', CRC32C);
}

export function verifyChecksum(meta: { readonly checksumValue?: Uint8Array }, crc: number): void {
  const expected = checksumValue(crc).toString('hex');
  const found = meta.checksumValue ? asBuffer(meta.checksumValue).toString('hex', 0, 16) : '';
  if (found !== expected)
    throw fieldError('BAD_CHECKSUM', 'checksum_value', found, `the bytes give "${expected}"`, expected);
}
