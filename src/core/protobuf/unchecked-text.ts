// A proto2 `string` may hold any bytes, and C++ programs keep GBK and cut UTF-8 there. Such a field is still a string
// here: each byte that is not UTF-8 becomes a lone surrogate from U+DC80 to U+DCFF, as in Python's `surrogateescape`.
// No UTF-8 gives one of those, so the bytes can always be had back.
import { isUtf8 } from 'node:buffer';
import { asBuffer } from '../buffer/bytes.js';
import { invalid } from '../checks.js';

const ESCAPE = 0xdc00;
/** With the `u` flag, half of a pair does not match. */
const OTHER_SURROGATE = /[\ud800-\udc7f\udd00-\udfff]/u;
/** By its number of bytes, the least character that needs so many. */
const LEAST = [0, 0, 0x80, 0x800, 0x10000];

/** Whether the string has no lone surrogates but those that stand for bytes. */
export const standsForBytes = (text: string): boolean => text.isWellFormed() || !OTHER_SURROGATE.test(text);

/** The character of `length` bytes that starts at `at`, or -1 if they are not UTF-8. */
function characterAt(bytes: Uint8Array, at: number, length: number): number {
  let code = (bytes[at] ?? 0) & (0xff >> (length + 1));
  for (let next = at + 1; next < at + length; next++) {
    const byte = bytes[next] ?? 0;
    if ((byte & 0xc0) !== 0x80) return -1;
    code = (code << 6) | (byte & 0x3f);
  }
  return code < (LEAST[length] ?? Infinity) || code > 0x10ffff || code >> 11 === 0x1b ? -1 : code;
}

export function stringOfBytes(bytes: Uint8Array): string {
  if (isUtf8(bytes)) return asBuffer(bytes).toString();
  const units = new Uint16Array(bytes.length);
  let count = 0;
  for (let at = 0; at < bytes.length;) {
    const first = bytes[at] ?? 0;
    const length = Math.clz32(~first << 24);
    const code = length === 0 ? first : length === 1 ? -1 : characterAt(bytes, at, length);
    if (code > 0xffff) units[count++] = 0xd7c0 + (code >> 10);
    units[count++] = code < 0 ? ESCAPE + first : code > 0xffff ? ESCAPE + (code & 0x3ff) : code;
    at += code > 0x7f ? length : 1;
  }
  return Buffer.from(units.buffer, 0, 2 * count).toString('utf16le');
}

/** Returns the bytes that a received `string` field had on the wire, even if they were not UTF-8. */
export function bytesOfString(text: string): Uint8Array {
  if (typeof text !== 'string' || !standsForBytes(text))
    throw invalid('text', text, 'it must be a string as a message has it');
  // An escaped byte first takes the three bytes of U+FFFD, so the others only ever move down.
  const bytes = new TextEncoder().encode(text);
  if (text.isWellFormed()) return bytes;
  let [from, to] = [0, 0];
  for (let at = 0; at < text.length; at++) {
    const code = text.codePointAt(at) ?? 0;
    const end = from + (code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4);
    if (code > 0xffff) at++;
    if (code >> 8 === ESCAPE >> 8) bytes[to++] = code - ESCAPE;
    else while (from < end) bytes[to++] = bytes[from++] ?? 0;
    from = end;
  }
  return bytes.slice(0, to);
}
