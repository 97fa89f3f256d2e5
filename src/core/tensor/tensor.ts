import { inspect } from 'node:util';
import { checkSignal, type Abortable } from '../abort.js';
import { asBuffer, asBytes, detachedError, stillHolds } from '../buffer/bytes.js';
import { allocate, free, type Contents } from '../buffer/pool.js';
import { isShared, sharedZeros } from '../buffer/shared.js';
import { checkBoolean, checkChoice, checkObject, invalid } from '../checks.js';
import { copyElements } from '../device/copy.js';
import { checkDevice, type Device } from '../device/device.js';
import { pinnedZeros } from '../device/pinned.js';
import { DeviceSpan, type Elements } from '../device/span.js';
import { fieldError } from '../errors.js';
import { arrayClass, checkDType, dtypeOfArray, elementBits } from './dtype.js';
import type { DType, DTypeArrays, DTypeOf } from './dtype.js';
import { checkLod, NO_LOD, type Lod } from './lod.js';
import { specText, valuesText } from './print.js';
import { byteLengthOf, rowBytesOf, sameShape, typeText, type Shape } from './shape.js';
import { convertFloats, FLOAT_TARGETS, isFloat, type FloatDType } from './values.js';

/** A tensor in the form that onnxruntime-node and transformers.js use. A `Tensor` has this form too. */
export interface TensorLike {
  /** The name of the dtype, such as `float32`. */
  readonly type: string;
  /** The elements, as a typed array. Those libraries declare wider types, so it is checked when it is used. */
  readonly data: unknown;
  /** The size of each dimension, outermost first. */
  readonly dims: readonly number[];
}

/** The options that any new tensor takes. */
export interface TensorOptions {
  /** The offsets that divide the rows into sequences, as Paddle's level of detail. The default is none. */
  readonly lod?: Lod | undefined;
}

/** The options of `Tensor.zeros`, which say where the memory is allocated. */
export interface ZerosOptions extends TensorOptions {
  /** The device to allocate on. The default is `cpu`. */
  readonly device?: Device;
  /** Allocates host memory that a GPU copies to and from directly, with no staging. It needs a GPU. */
  readonly pinned?: boolean;
  /** Allocates shared memory, which a `shm://` connection hands over with no copy. Both processes can then change it. */
  readonly shared?: boolean;
}

/** Describes a tensor, apart from its elements. */
export interface TensorSpec<D extends DType = DType> {
  /** The type of the elements. */
  readonly dtype: D;
  /** The size of each dimension, outermost first. */
  readonly shape: Shape;
  /** The offsets that divide the rows into sequences. It is empty if there are none. */
  readonly lod: Lod;
}

/** Whose the memory is. `native` is owned too, and is the addon's even when small. */
type Ownership = 'borrowed' | 'owned' | 'native';

/**
 * A dense, row-major tensor on the CPU or a GPU. Make one with `Tensor.wrap`, `Tensor.from` or `Tensor.zeros`.
 * @example
 * const x = Tensor.wrap(Float32Array.of(1, 2, 3, 4, 5, 6), [2, 3]); // shares the array
 * const y = Tensor.zeros('float16', [1024, 1024]); // allocates new memory
 */
export class Tensor<D extends DType = DType> implements TensorLike {
  /** Tells a dense tensor from the other kinds of `Variable`. */
  readonly kind = 'dense';
  /** The type of the elements, such as `float32`. */
  readonly dtype: D;
  /** The size of each dimension, outermost first. It is `[]` for a scalar. */
  readonly shape: Shape;
  /** Where the elements are: `cpu`, or a GPU such as `cuda:0`. */
  readonly device: Device;
  /** The size of the elements, in bytes. */
  readonly byteLength: number;
  #lod: Lod;
  #elements: Elements | undefined;
  #data: DTypeArrays[D] | undefined;
  #ownership: Ownership;
  #shared: boolean;

  private constructor(spec: TensorSpec<D>, elements: Elements, ownership: Ownership) {
    if (!(elements instanceof Uint8Array || elements instanceof DeviceSpan)) {
      throw invalid('new Tensor()', spec, 'tensors are made by Tensor.wrap, Tensor.from and Tensor.zeros');
    }
    this.dtype = spec.dtype;
    this.shape = Object.freeze(spec.shape.slice());
    this.device = elements instanceof DeviceSpan ? elements.device : 'cpu';
    this.byteLength = elements.length;
    this.#lod = spec.lod;
    this.#elements = elements;
    this.#ownership = ownership;
    this.#shared = ownership !== 'owned' && elements instanceof Uint8Array && isShared(elements);
  }

  /**
   * Makes a tensor that shares an array of raw bytes, or of a dtype's bits (such as a Uint16Array of float16), with no
   * copy. An undefined shape means a vector. It throws `INVALID_ARGUMENT` if the size or the alignment does not fit.
   */
  static wrap<D extends DType>(
    data: ArrayBufferView,
    shape: Shape | undefined,
    options: TensorOptions & {
      /** The dtype that the array's bits or raw bytes stand for. */
      readonly dtype: D;
    },
  ): Tensor<D>;
  /**
   * Makes a tensor that shares a typed array, with no copy, and has that array's dtype. The shape defaults to a vector,
   * and `[]` is a scalar. It throws `INVALID_ARGUMENT` if the shape does not fit the array.
   */
  static wrap<A extends ArrayBufferView>(data: A, shape?: Shape, options?: TensorOptions): Tensor<DTypeOf<A>>;
  static wrap(data: ArrayBufferView, shape?: Shape, options: TensorOptions & { dtype?: DType } = {}): Tensor {
    checkObject('options', options);
    if ('device' in options && options.device !== 'cpu' && options.device !== undefined)
      throw invalid(
        'device',
        options.device,
        'an array is on the CPU, and wrapping never copies; wrap it, then call to()',
      );
    const natural = dtypeOfArray(data);
    if (natural === undefined) throw invalid('data', data, 'it must be a typed array');
    const dtype = checkDType('dtype', options.dtype ?? natural);
    const array = arrayClass(dtype);
    if (natural !== 'uint8' && arrayClass(natural) !== array) {
      throw invalid('data', data, `${dtype} is held in a ${array.name}, or as raw bytes in a Uint8Array`);
    }
    const { buffer, byteOffset, length } = asBytes('data', data);
    if (byteOffset % array.BYTES_PER_ELEMENT !== 0) {
      const rule = `${dtype} needs a multiple of ${array.BYTES_PER_ELEMENT}, so copy the bytes first`;
      throw invalid('data.byteOffset', byteOffset, rule, array.BYTES_PER_ELEMENT);
    }
    const spec = checkSpec(dtype, shape ?? [Math.floor((8 * length) / elementBits(dtype))], options);
    if (spec.byteLength !== length) {
      const rule = `${typeText(dtype, spec.shape)} takes ${spec.byteLength} bytes`;
      throw invalid('data.byteLength', length, rule, spec.byteLength);
    }
    // A view of our own has a fixed length even if the caller's follows a resizable buffer.
    const tensor = new Tensor(spec, new Uint8Array(buffer, byteOffset, length), 'borrowed');
    if (data instanceof array) tensor.#data = data;
    return tensor;
  }

  /** Makes a tensor that shares the data of a `{ type, data, dims }`, with no copy. A `Tensor` is returned as it is. */
  static from(tensor: TensorLike): Tensor {
    if (tensor instanceof Tensor) return tensor as Tensor;
    if (typeof tensor !== 'object' || (tensor as unknown) === null || !('dims' in tensor)) {
      throw invalid(
        'tensor',
        tensor,
        'it must be a Tensor or a { type, data, dims }; Tensor.wrap takes an array',
      );
    }
    return Tensor.wrap(tensor.data as ArrayBufferView, tensor.dims, {
      dtype: checkDType('type', tensor.type),
    });
  }

  /** Allocates a tensor of zeros. From 16 KiB up, host memory is pooled and 64-byte aligned. On a GPU the work is queued. */
  static zeros<D extends DType>(dtype: D, shape: Shape, options: ZerosOptions = {}): Tensor<D> {
    checkDType('dtype', dtype);
    checkObject('options', options);
    const spec = checkSpec(dtype, shape, options);
    const device = checkDevice(options.device);
    const pinned = checkBoolean('pinned', options.pinned ?? false);
    const shared = checkBoolean('shared', options.shared ?? false);
    if (pinned && shared) throw invalid('shared', shared, 'memory cannot be both pinned and shared');
    if (pinned || shared) {
      if (device !== 'cpu') throw invalid('device', device, 'pinned and shared memory is on the CPU');
      return Tensor.adopt(spec, (pinned ? pinnedZeros : sharedZeros)(spec.byteLength));
    }
    if (device !== 'cpu') return Tensor.adopt(spec, DeviceSpan.zeros(device, spec.byteLength));
    return Tensor.allocate(spec, spec.byteLength, 'zero');
  }

  /** @internal New memory for a spec that has been checked. See `Contents` for who may see it; on a GPU it is `any`. */
  static allocate<D extends DType>(
    spec: TensorSpec<D>,
    byteLength: number,
    contents: Contents,
    device: Device = 'cpu',
  ): Tensor<D> {
    const elements =
      device === 'cpu' ? allocate(byteLength, contents) : DeviceSpan.allocate(device, byteLength);
    return new Tensor(spec, elements, 'owned');
  }

  /** @internal Takes what the pool's `allocate` gave, for a spec that has been checked. */
  static owning<D extends DType>(spec: TensorSpec<D>, bytes: Uint8Array): Tensor<D> {
    return new Tensor(spec, bytes, 'owned');
  }

  /** @internal Takes memory that the addon gave, for a spec that has been checked. */
  static adopt<D extends DType>(spec: TensorSpec<D>, elements: Elements): Tensor<D> {
    return new Tensor(spec, elements, 'native');
  }

  /** @internal Shares `count` rows from `start` on, for as long as this tensor is not disposed of. */
  sliceRows(start: number, count: number): Tensor<D> {
    const [, ...rest] = this.shape;
    const rowBytes = rowBytesOf(this.dtype, this.shape, 'UNSUPPORTED');
    const part = this.elements.subarray(start * rowBytes, (start + count) * rowBytes);
    return new Tensor({ dtype: this.dtype, shape: [count, ...rest], lod: NO_LOD }, part, 'borrowed');
  }

  /** The offsets that divide the rows into sequences, or `[]`. Receiving or copying into the tensor replaces them. */
  get lod(): Lod {
    return this.#lod;
  }

  /** @internal */
  setLod(lod: Lod): void {
    this.#lod = lod;
  }

  /** @internal For a new tensor that nobody has seen: takes the addon's memory, of its size, in place of its own. */
  replaceMemory(memory: Uint8Array, shared: boolean): void {
    this.dispose();
    [this.#elements, this.#ownership, this.#shared] = [memory, 'native', shared];
  }

  /** Whether the elements are in shared memory, which another process may also have and may change. */
  get shared(): boolean {
    return this.#shared;
  }

  /** The number of elements, which is the product of the shape. */
  get size(): number {
    return (8 * this.byteLength) / elementBits(this.dtype);
  }

  /**
   * The elements as a typed array over the tensor's own memory; those under 8 bits are packed. It throws
   * `BUFFER_DETACHED` once the memory has been disposed of or transferred, and `UNSUPPORTED` on a GPU.
   */
  get data(): DTypeArrays[D] {
    const { buffer, byteOffset, length } = this.bytes;
    const array = arrayClass(this.dtype);
    return (this.#data ??= new array(buffer, byteOffset, length / array.BYTES_PER_ELEMENT));
  }

  /** The tensor's own memory as little-endian bytes. On a GPU it throws `UNSUPPORTED`, so copy it with `to` first. */
  get bytes(): Uint8Array {
    const { elements } = this;
    if (elements instanceof Uint8Array) return elements;
    const rule = 'the host cannot read it there; copy it with to("cpu")';
    throw fieldError('UNSUPPORTED', 'device', this.device, rule, 'cpu');
  }

  /** @internal */
  get elements(): Elements {
    if (this.#elements && this.#present) return this.#elements;
    throw detachedError(`tensor ${typeText(this.dtype, this.shape)}`);
  }

  get #present(): boolean {
    const elements = this.#elements;
    if (elements instanceof DeviceSpan) return elements.alive;
    return elements?.length === this.byteLength && stillHolds(elements, this.byteLength);
  }

  /** The dtype under onnxruntime's name for it. Only `size_t` differs, and reads as `uint64`. */
  get type(): Exclude<D, 'size_t'> | (D extends 'size_t' ? 'uint64' : never) {
    return (this.dtype === 'size_t' ? 'uint64' : this.dtype) as Exclude<D, 'size_t'>;
  }

  /** The same as `shape`, under the name that onnxruntime reads. */
  get dims(): Shape {
    return this.shape;
  }

  /** The same as `device`, under the name that onnxruntime reads. That makes it refuse a tensor on a GPU. */
  get location(): Device {
    return this.device;
  }

  /** Resolves once a GPU has done all that is queued for this tensor, and rejects if that failed. */
  async ready(): Promise<void> {
    const { elements } = this;
    if (elements instanceof DeviceSpan) await elements.ready();
  }

  /**
   * Copies in the elements and the LoD of `source`, between any two devices, and rejects with `MISMATCH` unless the
   * dtype and shape agree. Leave both unchanged until it settles. After a failure or an abort, this tensor's contents
   * are unspecified.
   */
  async copyFrom(source: TensorLike, options: Abortable = {}): Promise<void> {
    checkObject('options', options);
    checkSignal(options.signal);
    const { dtype, shape, lod, elements } = Tensor.from(source);
    if (dtype !== this.dtype || !sameShape(shape, this.shape)) {
      const wanted = typeText(this.dtype, this.shape);
      throw fieldError('MISMATCH', 'source', typeText(dtype, shape), `the target is ${wanted}`, wanted);
    }
    await copyElements(elements, this.elements, options.signal);
    this.#lod = lod;
  }

  /** Copies the tensor into new memory on `device`, even if it is there already. */
  async to(device: Device, options: Abortable = {}): Promise<Tensor<D>> {
    const copy = Tensor.allocate<D>(this, this.byteLength, 'any', checkDevice(device));
    try {
      await copy.copyFrom(this, options);
      return copy;
    } catch (thrown) {
      copy.dispose();
      throw thrown;
    }
  }

  /** Copies the tensor into new memory on the same device. On a GPU the copy is queued. */
  clone(): Tensor<D> {
    const source = this.elements;
    if (source instanceof DeviceSpan) return Tensor.adopt<D>(this, source.clone());
    const copy = Tensor.allocate<D>(this, this.byteLength, 'any');
    copy.bytes.set(source);
    return copy;
  }

  /** Copies a float tensor into another float dtype, rounding to nearest with ties to even. Others throw `UNSUPPORTED`. */
  convert<To extends FloatDType>(dtype: To): Tensor<To> {
    checkChoice('dtype', dtype, FLOAT_TARGETS);
    if (!isFloat(this.dtype)) throw fieldError('UNSUPPORTED', 'dtype', this.dtype, 'only floats convert');
    const source = this.data;
    const result = Tensor.allocate(
      { dtype, shape: this.shape, lod: this.lod },
      byteLengthOf(dtype, this.shape, 'INVALID_ARGUMENT'),
      'any',
    );
    convertFloats(this.dtype, source, dtype, result.data);
    return result;
  }

  /** Returns whether the dtype, shape, LoD and every bit are the same, so a NaN equals itself and 0 differs from -0. */
  equals(other: unknown): boolean {
    if (!(other instanceof Tensor) || other.dtype !== this.dtype || !sameShape(other.shape, this.shape))
      return false;
    const sameLod =
      other.lod.length === this.lod.length &&
      other.lod.every((level, i) => sameShape(level, this.lod[i] ?? []));
    return sameLod && asBuffer(this.bytes).equals(other.bytes);
  }

  /**
   * Frees the tensor without waiting for the garbage collector. Pool memory is detached from every view, and is reused
   * once sends in flight have let go of it. A wrapped array and a small tensor's array are left alone. Disposing is
   * optional: forgetting it only costs speed.
   */
  dispose(): void {
    const elements = this.#ownership === 'borrowed' ? undefined : this.#elements;
    if (elements instanceof DeviceSpan) elements.release();
    else if (elements) free(elements, this.#ownership === 'native');
    this.#elements = this.#data = undefined;
  }

  /** Calls `dispose` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Formats the dtype, the shape and the values for reading, leaving out the middle of long axes. */
  toString(): string {
    const heading = specText(this);
    const shown = (): string =>
      this.device === 'cpu' ? valuesText(this.dtype, this.shape, this.data) : `on ${this.device}`;
    const values = this.#present ? shown() : '(disposed)';
    return `Tensor ${heading}${values.includes('\n') ? '\n' : ' '}${values}`;
  }

  /** @internal */
  [inspect.custom](): string {
    return this.toString();
  }
}

export function checkSpec<D extends DType>(
  dtype: D,
  shape: Shape,
  options: TensorOptions,
): TensorSpec<D> & { byteLength: number } {
  const byteLength = byteLengthOf(dtype, shape, 'INVALID_ARGUMENT');
  return { dtype, shape, lod: checkLod(options.lod ?? NO_LOD, 'INVALID_ARGUMENT'), byteLength };
}
