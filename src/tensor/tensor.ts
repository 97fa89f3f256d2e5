import { inspect } from 'node:util';
import { checkChoice, checkObject, invalid } from '../base/checks.js';
import { fieldError } from '../base/errors.js';
import { asBuffer, asBytes, detachedError } from '../buffer/bytes.js';
import { allocate, free, type Contents } from '../buffer/pool.js';
import { checkDevice, type Device } from './device.js';
import { arrayClass, checkDType, dtypeOfArray, elementSize } from './dtype.js';
import type { DType, DTypeArrays, DTypeOf } from './dtype.js';
import { checkLod, NO_LOD, type Lod } from './lod.js';
import { lodText, valuesText, withValues } from './print.js';
import { byteLengthOf, sameShape, typeText, type Shape } from './shape.js';
import { convertFloats, FLOAT_TARGETS, isFloat, type FloatDType } from './values.js';

/** A tensor as onnxruntime-node and transformers.js shape it. A `Tensor` is one too. */
export interface TensorLike {
  readonly type: string;
  /** A typed array. Those libraries declare wider types, so it is checked when used. */
  readonly data: unknown;
  readonly dims: readonly number[];
}

export interface TensorOptions {
  readonly lod?: Lod;
  readonly device?: Device;
}

/** What a tensor is, apart from its elements. */
export interface TensorSpec<D extends DType = DType> {
  readonly dtype: D;
  readonly shape: Shape;
  readonly lod: Lod;
}

/** A dense, row-major tensor, with Paddle's level of detail if it holds sequences. */
export class Tensor<D extends DType = DType> implements TensorLike {
  readonly kind = 'dense';
  readonly dtype: D;
  readonly shape: Shape;
  readonly device: Device = 'cpu';
  readonly byteLength: number;
  #lod: Lod;
  #bytes: Uint8Array | undefined;
  #data: DTypeArrays[D] | undefined;
  readonly #owned: boolean;

  private constructor(spec: TensorSpec<D>, bytes: Uint8Array, owned: boolean) {
    if (!(bytes instanceof Uint8Array)) {
      throw invalid('new Tensor()', spec, 'tensors are made by Tensor.wrap, Tensor.from and Tensor.zeros');
    }
    this.dtype = spec.dtype;
    this.shape = Object.freeze(spec.shape.slice());
    this.byteLength = bytes.length;
    this.#lod = spec.lod;
    this.#bytes = bytes;
    this.#owned = owned;
  }

  /**
   * Shares `data`, with no copy. The shape defaults to a vector; `[]` is a scalar. The dtype defaults to the
   * array's; name another when the array holds its bits (a Uint16Array of float16) or its raw bytes.
   */
  static wrap<D extends DType>(
    data: ArrayBufferView,
    shape: Shape | undefined,
    options: TensorOptions & { readonly dtype: D },
  ): Tensor<D>;
  static wrap<A extends ArrayBufferView>(data: A, shape?: Shape, options?: TensorOptions): Tensor<DTypeOf<A>>;
  static wrap(data: ArrayBufferView, shape?: Shape, options: TensorOptions & { dtype?: DType } = {}): Tensor {
    checkObject('options', options);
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
    const spec = checkSpec(dtype, shape ?? [Math.floor(length / elementSize(dtype))], options);
    if (spec.byteLength !== length) {
      const rule = `${typeText(dtype, spec.shape)} takes ${spec.byteLength} bytes`;
      throw invalid('data.byteLength', length, rule, spec.byteLength);
    }
    // A view of our own has a fixed length even if the caller's follows a resizable buffer.
    const tensor = new Tensor(spec, new Uint8Array(buffer, byteOffset, length), false);
    if (data instanceof array) tensor.#data = data;
    return tensor;
  }

  /** Shares the data of a `{ type, data, dims }`, with no copy. A `Tensor` is returned as it is. */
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

  /** New memory, zeroed. From 16 KiB up it is pooled and aligned to 64 bytes. */
  static zeros<D extends DType>(dtype: D, shape: Shape, options: TensorOptions = {}): Tensor<D> {
    checkDType('dtype', dtype);
    checkObject('options', options);
    const spec = checkSpec(dtype, shape, options);
    return Tensor.allocate(spec, spec.byteLength, 'zero');
  }

  /** @internal New memory for a spec that has been checked. See `Contents` for who may see it. */
  static allocate<D extends DType>(spec: TensorSpec<D>, byteLength: number, contents: Contents): Tensor<D> {
    return new Tensor(spec, allocate(byteLength, contents), true);
  }

  /** Empty for a tensor that holds no sequences. Receiving into a tensor replaces it. */
  get lod(): Lod {
    return this.#lod;
  }

  /** @internal */
  setLod(lod: Lod): void {
    this.#lod = lod;
  }

  /** The number of elements. */
  get size(): number {
    return this.byteLength / elementSize(this.dtype);
  }

  /** The elements, shared. Throws `BUFFER_DETACHED` once the memory has been disposed or transferred. */
  get data(): DTypeArrays[D] {
    const { buffer, byteOffset, length } = this.bytes;
    const array = arrayClass(this.dtype);
    return (this.#data ??= new array(buffer, byteOffset, length / array.BYTES_PER_ELEMENT));
  }

  /** The same memory as little-endian bytes. */
  get bytes(): Uint8Array {
    if (this.#bytes?.length !== this.byteLength)
      throw detachedError(`tensor ${typeText(this.dtype, this.shape)}`);
    return this.#bytes;
  }

  /** The dtype as ONNX names it. */
  get type(): Exclude<D, 'size_t'> | (D extends 'size_t' ? 'uint64' : never) {
    return (this.dtype === 'size_t' ? 'uint64' : this.dtype) as Exclude<D, 'size_t'>;
  }

  /** The shape, under ONNX's name. */
  get dims(): Shape {
    return this.shape;
  }

  /** A copy in new memory. */
  clone(): Tensor<D> {
    const source = this.bytes;
    const copy = Tensor.allocate<D>(this, this.byteLength, 'any');
    copy.bytes.set(source);
    return copy;
  }

  /** A copy of a float tensor as another float dtype, rounded to the nearest value, ties to even. */
  convert<To extends FloatDType>(dtype: To): Tensor<To> {
    checkChoice('dtype', dtype, FLOAT_TARGETS);
    if (!isFloat(this.dtype)) throw fieldError('UNSUPPORTED', 'dtype', this.dtype, 'only floats convert');
    const source = this.data;
    const result = Tensor.allocate(
      { dtype, shape: this.shape, lod: this.lod },
      this.size * elementSize(dtype),
      'any',
    );
    convertFloats(this.dtype, source, dtype, result.data);
    return result;
  }

  /** Whether dtype, shape, LoD and every bit are the same; so a NaN equals itself, and 0 differs from -0. */
  equals(other: unknown): boolean {
    if (!(other instanceof Tensor) || other.dtype !== this.dtype || !sameShape(other.shape, this.shape))
      return false;
    const sameLod =
      other.lod.length === this.lod.length &&
      other.lod.every((level, i) => sameShape(level, this.lod[i] ?? []));
    return sameLod && asBuffer(this.bytes).equals(other.bytes);
  }

  /**
   * Ends this tensor. Pool memory is detached from every view, and is reused once sends in
   * flight have let go of it. A wrapped array and a small tensor's are left alone. Not disposing is slower, never wrong.
   */
  dispose(): void {
    if (this.#owned && this.#bytes) free(this.#bytes);
    this.#bytes = this.#data = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  /** The type and the values, with the middle of long axes left out. */
  toString(): string {
    const lod = this.lod.length > 0 ? ` lod ${lodText(this.lod)}` : '';
    const present = this.#bytes?.length === this.byteLength;
    const values = present ? valuesText(this.dtype, this.shape, this.data) : '(disposed)';
    return withValues(`Tensor ${typeText(this.dtype, this.shape)}${lod}`, values);
  }

  [inspect.custom](): string {
    return this.toString();
  }
}

function checkSpec<D extends DType>(
  dtype: D,
  shape: Shape,
  options: TensorOptions,
): TensorSpec<D> & { byteLength: number } {
  checkDevice(options.device);
  const byteLength = byteLengthOf(dtype, shape, 'INVALID_ARGUMENT');
  return { dtype, shape, lod: checkLod(options.lod ?? NO_LOD, 'INVALID_ARGUMENT'), byteLength };
}
