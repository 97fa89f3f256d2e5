import { checkChoice } from '../checks.js';

/**
 * The array that holds each dtype. Names are ONNX's, but for Paddle's `size_t`. Floats that JavaScript has no
 * array for are held as their bits, and a complex number as two floats.
 */
export interface DTypeArrays {
  bool: Uint8Array;
  int8: Int8Array;
  uint8: Uint8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  int32: Int32Array;
  uint32: Uint32Array;
  int64: BigInt64Array;
  uint64: BigUint64Array;
  size_t: BigUint64Array;
  float8e4m3fn: Uint8Array;
  float8e5m2: Uint8Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  float32: Float32Array;
  float64: Float64Array;
  complex64: Float32Array;
  complex128: Float64Array;
}

export type DType = keyof DTypeArrays;
export type TypedArray = DTypeArrays[DType];

type PlainDType = Exclude<
  DType,
  'bool' | 'size_t' | `float8${string}` | `${string}float16` | `complex${string}`
>;

/** The dtype that an array has when none is named. */
export type DTypeOf<A> = A extends TypedArray
  ? { [D in PlainDType]: A extends DTypeArrays[D] ? D : never }[PlainDType]
  : DType;

interface ArrayClass<A> {
  readonly name: string;
  readonly BYTES_PER_ELEMENT: number;
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): A;
}

const DTYPES: {
  readonly [D in DType]: { readonly size: number; readonly array: ArrayClass<DTypeArrays[D]> };
} = {
  // A dtype comes before any other that borrows its array.
  int8: { size: 1, array: Int8Array },
  uint8: { size: 1, array: Uint8Array },
  int16: { size: 2, array: Int16Array },
  uint16: { size: 2, array: Uint16Array },
  int32: { size: 4, array: Int32Array },
  uint32: { size: 4, array: Uint32Array },
  int64: { size: 8, array: BigInt64Array },
  uint64: { size: 8, array: BigUint64Array },
  float32: { size: 4, array: Float32Array },
  float64: { size: 8, array: Float64Array },
  bool: { size: 1, array: Uint8Array },
  size_t: { size: 8, array: BigUint64Array },
  float8e4m3fn: { size: 1, array: Uint8Array },
  float8e5m2: { size: 1, array: Uint8Array },
  float16: { size: 2, array: Uint16Array },
  bfloat16: { size: 2, array: Uint16Array },
  complex64: { size: 8, array: Float32Array },
  complex128: { size: 16, array: Float64Array },
};

export const DTYPE_NAMES = Object.keys(DTYPES) as readonly DType[];

export function checkDType(field: string, dtype: unknown): DType {
  return checkChoice(field, dtype, DTYPE_NAMES);
}

/** Bytes an element. */
export function elementSize(dtype: DType): number {
  return DTYPES[dtype].size;
}

export function arrayClass<D extends DType>(dtype: D): ArrayClass<DTypeArrays[D]> {
  return DTYPES[dtype].array;
}

/** The dtype of a typed array, found by name so that arrays from another realm count; else undefined. */
export function dtypeOfArray(array: unknown): DType | undefined {
  if (!ArrayBuffer.isView(array)) return undefined;
  const name: unknown = Reflect.get(array, Symbol.toStringTag);
  if (name === 'Float16Array') return 'float16';
  if (name === 'Uint8ClampedArray') return 'uint8';
  return DTYPE_NAMES.find((dtype) => DTYPES[dtype].array.name === name);
}
