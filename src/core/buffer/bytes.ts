import { types } from 'node:util';
import { invalid } from '../checks.js';
import { TensorwireError } from '../errors.js';

/** Any typed array, Buffer, DataView or whole ArrayBuffer, taken as its raw bytes. */
export type Bytes = ArrayBufferView | ArrayBufferLike;

export const NO_BYTES: Uint8Array = new Uint8Array(0);

/**
 * The first value of a field that counts a connection's bytes, which its constructor then sets. V8 would otherwise take the
 * field for a small integer, and at 2 GiB throw away all the code that it has compiled for a call.
 */
export const LARGE_COUNT = 2 ** 32;

/** New memory from the engine's allocator. */
export function zeroedBytes(byteLength: number): Uint8Array {
  try {
    return new Uint8Array(byteLength);
  } catch (cause) {
    const message = `the system refused to allocate ${byteLength} bytes`;
    throw new TensorwireError('OUT_OF_MEMORY', message, { field: 'byteLength', value: byteLength, cause });
  }
}

export function detachedError(field: string): TensorwireError {
  const message = `the memory of ${field} was disposed, transferred or resized`;
  return new TensorwireError('BUFFER_DETACHED', message, { field });
}

/**
 * Whether a view still has its first `length` bytes. It reads one, because Node 20's optimized code goes on giving a
 * detached view's old `length` wherever it has once seen a resizable buffer.
 */
export const stillHolds = (bytes: Uint8Array, length: number): boolean =>
  length === 0 || bytes[length - 1] !== undefined;

/** A byte view of the same memory. Detached memory is refused, since it would otherwise pass for empty. */
export function asBytes(field: string, bytes: unknown): Uint8Array {
  if (bytes instanceof Uint8Array && stillHolds(bytes, 1)) return bytes;
  try {
    if (ArrayBuffer.isView(bytes)) return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);
    if (types.isAnyArrayBuffer(bytes)) return new Uint8Array(bytes, 0, bytes.byteLength);
  } catch {
    throw detachedError(field);
  }
  throw invalid(field, bytes, 'it must be a typed array, a Buffer, a DataView or an ArrayBuffer');
}

/** A Buffer over the same memory. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}
