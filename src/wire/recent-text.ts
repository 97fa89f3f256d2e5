// Call after call names the same service, method and variables. Recognising a name costs less than decoding it, and
// gives a string whose hash the engine has already.
import { asBuffer } from '../buffer/bytes.js';

const MAX_LENGTH = 64;
const SLOTS = 256;

const recent = Array.from({ length: SLOTS }, () => '');

/** UTF-8, with U+FFFD for bytes that are not. */
export function textOf(bytes: Uint8Array, start: number, end: number): string {
  const length = end - start;
  if (length === 0) return '';
  if (length > MAX_LENGTH) return asBuffer(bytes).toString('utf8', start, end);
  const slot = (31 * length + 7 * (bytes[start] ?? 0) + (bytes[end - 1] ?? 0)) % SLOTS;
  const known = recent[slot] ?? '';
  let same = known.length === length;
  // Only in ASCII is a character's code its byte.
  for (let at = 0, byte; same && at < length; at++)
    same = (byte = bytes[start + at] ?? 0) < 0x80 && byte === known.charCodeAt(at);
  return same ? known : (recent[slot] = asBuffer(bytes).toString('utf8', start, end));
}
