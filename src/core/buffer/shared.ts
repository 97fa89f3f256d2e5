// Memory that another process can be given.
import { limitError, TensorwireError } from '../errors.js';
import { addon, hasAddon, whyNoAddon } from './native.js';
import { MAX_BYTES } from './pool.js';

/** The addon has these on Linux only. */
const segments = addon as unknown as {
  readonly shmAllocate?: (byteLength: number) => ArrayBuffer | undefined;
  readonly shmMappedBytes?: () => number;
};

export const hasSharedMemory = (): boolean => process.platform === 'linux' && hasAddon();

const sharedBuffers = new WeakSet<ArrayBufferLike>();

export const isShared = (bytes: Uint8Array): boolean => sharedBuffers.has(bytes.buffer);

export const sharedBytes = (): number => segments.shmMappedBytes?.() ?? 0;

export const noSharedMemory = (): TensorwireError =>
  (process.platform === 'linux' ? whyNoAddon() : undefined) ??
  new TensorwireError('UNSUPPORTED', 'shared memory needs Linux, and a runtime that allows external buffers');

/** A view of a whole segment that the addon has mapped. End it with `free`. */
export function sharedView(buffer: ArrayBuffer | undefined): Uint8Array {
  if (buffer === undefined) throw noSharedMemory();
  sharedBuffers.add(buffer);
  return new Uint8Array(buffer);
}

/** A segment of its own, which is never pooled: a peer may keep it. */
export function sharedZeros(byteLength: number): Uint8Array {
  if (byteLength > MAX_BYTES) throw limitError('byteLength', byteLength, MAX_BYTES);
  return byteLength === 0 ? new Uint8Array(0) : sharedView(segments.shmAllocate?.(byteLength));
}
