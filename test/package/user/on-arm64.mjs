// Holds the addon's CRC32C to a table-driven one, at lengths that take each of its paths, and then uses the library.
import { randomBytes } from 'node:crypto';
import plain from 'crc-32/crc32c.js';
import * as tensorwire from 'tensorwire';
import * as files from 'tensorwire/files';
import * as rpc from 'tensorwire/rpc';
import exercise from './exercise.cjs';
import { addon } from './node_modules/tensorwire/dist/core/buffer/native.js';

const bytes = randomBytes(100_000);
const wrongLengths = [1, 7, 8, 9, 24_575, 24_576, 24_585, 99_999].filter((length) => {
  const part = bytes.subarray(1, 1 + length);
  return addon.crc32c(part, 0x89abcdef) !== plain.buf(part, 0x89abcdef | 0) >>> 0;
});
const check = addon.crc32c(Buffer.from('123456789'), 0).toString(16);
const exercised = await exercise({ tensorwire, rpc, files }, 'model.proto');
console.log(JSON.stringify({ ...exercised, arch: process.arch, check, wrongLengths }));
