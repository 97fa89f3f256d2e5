// Host memory that a GPU copies to and from by itself.
import { TensorwireError } from '../errors.js';
import { checkGpu, ordinalOf, type CudaDevice } from './device.js';
import { cuda, submit, type NativeMemory } from './native.js';

const pinnedBuffers = new WeakSet<ArrayBufferLike>();

export const isPinned = (bytes: Uint8Array): boolean => pinnedBuffers.has(bytes.buffer);

function viewOf(memory: NativeMemory): Uint8Array {
  const buffer = cuda.cudaExpose(memory);
  if (buffer === undefined)
    throw new TensorwireError('UNSUPPORTED', 'this runtime forbids external buffers, which a GPU needs');
  pinnedBuffers.add(buffer);
  return new Uint8Array(buffer);
}

/** Zeroed, and pinned for every GPU. End it with `free`. */
export function pinnedZeros(byteLength: number): Uint8Array {
  const memory = cuda.cudaAllocate(ordinalOf(checkGpu('cuda:0')), byteLength, true, true);
  try {
    return byteLength === 0 ? new Uint8Array(0) : viewOf(memory).fill(0);
  } finally {
    cuda.cudaDispose(memory);
  }
}

/** As that, but allocated on the GPU's thread, and with earlier bytes in it. */
export async function pinnedLater(device: CudaDevice, byteLength: number): Promise<Uint8Array> {
  const memory = cuda.cudaAllocate(ordinalOf(device), byteLength, true, false);
  try {
    await submit(cuda.cudaAcquire, memory);
    return viewOf(memory);
  } finally {
    cuda.cudaDispose(memory);
  }
}
