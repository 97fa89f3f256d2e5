import { detachedError } from '../buffer/bytes.js';
import type { IOBuf } from '../buffer/iobuf.js';
import { ordinalOf, type CudaDevice } from './device.js';
import { cuda, submit, UNAWAITED, type NativeMemory } from './native.js';

/** Shared by the spans of one allocation. */
interface Allocation {
  readonly handle: NativeMemory;
  refCount: number;
}

/** A range of device memory: what a Uint8Array is to the host's. Work that has been queued holds the memory itself. */
export class DeviceSpan {
  readonly device: CudaDevice;
  readonly offset: number;
  readonly length: number;
  readonly #allocation: Allocation;

  private constructor(device: CudaDevice, allocation: Allocation, offset: number, length: number) {
    this.device = device;
    this.#allocation = allocation;
    this.offset = offset;
    this.length = length;
  }

  /** Takes the handle. The span starts with one reference. */
  static over(device: CudaDevice, handle: NativeMemory, length: number): DeviceSpan {
    return new DeviceSpan(device, { handle, refCount: 1 }, 0, length);
  }

  /** Without `now` it may hold earlier bytes, and the driver is not asked until the first copy. */
  static allocate(device: CudaDevice, length: number, now = false): DeviceSpan {
    return DeviceSpan.over(device, cuda.cudaAllocate(ordinalOf(device), length, false, now), length);
  }

  static zeros(device: CudaDevice, length: number): DeviceSpan {
    const span = DeviceSpan.allocate(device, length, true);
    cuda.cudaZero(UNAWAITED, span.handle);
    return span;
  }

  get alive(): boolean {
    return this.#allocation.refCount > 0;
  }

  get handle(): NativeMemory {
    if (!this.alive) throw detachedError(`a tensor on ${this.device}`);
    return this.#allocation.handle;
  }

  /** Shares the memory, and takes no reference of its own. */
  subarray(start: number, end = this.length): DeviceSpan {
    const from = Math.min(start, this.length);
    const length = Math.max(0, Math.min(end, this.length) - from);
    return new DeviceSpan(this.device, this.#allocation, this.offset + from, length);
  }

  /** For an operation of several steps, so that a dispose in between is safe. Pair it with `release`. */
  retain(): this {
    if (!this.alive) throw detachedError(`a tensor on ${this.device}`);
    this.#allocation.refCount++;
    return this;
  }

  release(): void {
    if (--this.#allocation.refCount === 0) cuda.cudaDispose(this.#allocation.handle);
  }

  /** A copy on the same device, queued. */
  clone(): DeviceSpan {
    return DeviceSpan.allocate(this.device, this.length, true).queueCopyOf(this);
  }

  /** To the start of this span, from one on the same device. */
  queueCopyOf(source: DeviceSpan): this {
    cuda.cudaCopy(UNAWAITED, source.handle, source.offset, this.handle, this.offset, source.length);
    return this;
  }

  /** Resolves once all that has been queued for this memory is done. */
  async ready(): Promise<void> {
    await submit(cuda.cudaAcquire, this.handle);
  }
}

/** A tensor's memory, wherever it is. */
export type Elements = Uint8Array | DeviceSpan;

/** Refers to the elements, or with `copy` to what they are now. */
export function appendElements(out: IOBuf, elements: Elements, copy = false): IOBuf {
  if (!(elements instanceof DeviceSpan)) return copy ? out.appendCopy(elements) : out.appendRef(elements);
  const span = copy ? elements.clone() : elements;
  out.appendOnDevice((buf) => cuda.iobufAppendDevice(buf, span.handle, span.offset, span.length));
  if (copy) span.release();
  return out;
}
