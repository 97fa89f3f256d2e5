// Call after call names the same service, method and variables. Recognising a name costs less than decoding it, and
// gives a string whose hash the engine has already.
import { asBuffer } from '../buffer/bytes.js';

const MAX_LENGTH = 64;
const SLOTS = 256;

const recent = Array.from({ length: SLOTS }, () => '');
/** Each slot's bytes, which compare faster than its string's characters. */
const spellings = new Uint8Array(SLOTS * MAX_LENGTH);
const lengths = new Uint8Array(SLOTS);

const spellingWords = new Int32Array(spellings.buffer);

/** Four bytes a step, since a step costs more than its loads. */
function isSpelt(bytes: Uint8Array, start: number, base: number, length: number): boolean {
  let at = 0;
  for (; at + 4 <= length; at += 4) {
    const from = start + at;
    const word =
      (bytes[from] ?? 0) |
      ((bytes[from + 1] ?? 0) << 8) |
      ((bytes[from + 2] ?? 0) << 16) |
      ((bytes[from + 3] ?? 0) << 24);
    if (word !== spellingWords[(base + at) >> 2]) return false;
  }
  for (; at < length; at++) if (bytes[start + at] !== spellings[base + at]) return false;
  return true;
}

/** UTF-8, with U+FFFD for bytes that are not. */
export function textOf(bytes: Uint8Array, start: number, end: number): string {
  const length = end - start;
  if (length === 0) return '';
  if (length > MAX_LENGTH) return asBuffer(bytes).toString('utf8', start, end);
  const slot = (31 * length + 7 * (bytes[start] ?? 0) + (bytes[end - 1] ?? 0)) % SLOTS;
  const base = slot * MAX_LENGTH;
  if (lengths[slot] === length && isSpelt(bytes, start, base, length)) return recent[slot] ?? '';
  for (let at = 0; at < length; at++) spellings[base + at] = bytes[start + at] ?? 0;
  lengths[slot] = length;
  return (recent[slot] = asBuffer(bytes).toString('utf8', start, end));
}
