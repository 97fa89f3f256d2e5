import { checkChoice } from '../checks.js';

/**
 * The array that holds each dtype. Names are ONNX's, but for Paddle's `size_t`. Floats that JavaScript has no
 * array for are held as their bits, and a complex number as two floats. Those under 8 bits are packed, lowest bits first.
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
  float4e2m1: Uint8Array;
  float6e2m3: Uint8Array;
  float6e3m2: Uint8Array;
  float8e4m3fn: Uint8Array;
  float8e4m3fnuz: Uint8Array;
  float8e5m2: Uint8Array;
  float8e5m2fnuz: Uint8Array;
  float8e8m0: Uint8Array;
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
  'bool' | 'size_t' | `float${number}e${string}` | `${string}float16` | `complex${string}`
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
  readonly [D in DType]: { readonly bits: number; readonly array: ArrayClass<DTypeArrays[D]> };
} = {
  // A dtype comes before any other that borrows its array.
  int8: { bits: 8, array: Int8Array },
  uint8: { bits: 8, array: Uint8Array },
  int16: { bits: 16, array: Int16Array },
  uint16: { bits: 16, array: Uint16Array },
  int32: { bits: 32, array: Int32Array },
  uint32: { bits: 32, array: Uint32Array },
  int64: { bits: 64, array: BigInt64Array },
  uint64: { bits: 64, array: BigUint64Array },
  float32: { bits: 32, array: Float32Array },
  float64: { bits: 64, array: Float64Array },
  bool: { bits: 8, array: Uint8Array },
  size_t: { bits: 64, array: BigUint64Array },
  float8e4m3fn: { bits: 8, array: Uint8Array },
  float8e5m2: { bits: 8, array: Uint8Array },
  float16: { bits: 16, array: Uint16Array },
  bfloat16: { bits: 16, array: Uint16Array },
  complex64: { bits: 64, array: Float32Array },
  complex128: { bits: 128, array: Float64Array },
  float8e4m3fnuz: { bits: 8, array: Uint8Array },
  float8e5m2fnuz: { bits: 8, array: Uint8Array },
  float8e8m0: { bits: 8, array: Uint8Array },
  float6e2m3: { bits: 6, array: Uint8Array },
  float6e3m2: { bits: 6, array: Uint8Array },
  float4e2m1: { bits: 4, array: Uint8Array },
};

export const DTYPE_NAMES = Object.keys(DTYPES) as readonly DType[];

export function checkDType(field: string, dtype: unknown): DType {
  return checkChoice(field, dtype, DTYPE_NAMES);
}

/** Not always whole bytes, so take sizes from `byteLengthOf`. */
export function elementBits(dtype: DType): number {
  return DTYPES[dtype].bits;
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
