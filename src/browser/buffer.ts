// Stands in for node:buffer.
import { Buffer } from 'buffer/index.js';

export { Buffer };

type Method = (this: Buffer, ...args: unknown[]) => unknown;
const methods = Buffer.prototype as unknown as Record<string, Method>;

// Node's take any Uint8Array, and this package's only a Buffer. The browser build has its own copy of the package.
for (const name of ['copy', 'equals', 'indexOf', 'lastIndexOf']) {
  const strict = methods[name] as Method;
  methods[name] = function (other, ...rest) {
    const given =
      other instanceof Uint8Array
        ? Buffer.from(other.buffer as ArrayBuffer, other.byteOffset, other.length)
        : other;
    return strict.call(this, given, ...rest);
  };
}

/** The most that this Buffer can hold. */
export const constants = { MAX_LENGTH: 2 ** 31 - 1 };

export const isAscii = (bytes: Uint8Array): boolean => bytes.every((byte) => byte < 0x80);

const strictUtf8 = new TextDecoder('utf-8', { fatal: true });

export function isUtf8(bytes: Uint8Array): boolean {
  try {
    // A browser's decoder takes neither shared nor resizable memory.
    strictUtf8.decode(new Uint8Array(bytes));
    return true;
  } catch {
    return false;
  }
}
