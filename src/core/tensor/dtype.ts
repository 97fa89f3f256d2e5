import { checkChoice } from '../checks.js';

/** The typed array that holds each dtype. The names are ONNX's, except for Paddle's `size_t`. */
export interface DTypeArrays {
  /** Booleans of one byte each, where 0 is false. */
  bool: Uint8Array;
  /** Signed 8-bit integers. */
  int8: Int8Array;
  /** Unsigned 8-bit integers. */
  uint8: Uint8Array;
  /** Signed 16-bit integers. */
  int16: Int16Array;
  /** Unsigned 16-bit integers. */
  uint16: Uint16Array;
  /** Signed 32-bit integers. */
  int32: Int32Array;
  /** Unsigned 32-bit integers. */
  uint32: Uint32Array;
  /** Signed 64-bit integers. */
  int64: BigInt64Array;
  /** Unsigned 64-bit integers. */
  uint64: BigUint64Array;
  /** Paddle's type for sizes, which is an unsigned 64-bit integer. */
  size_t: BigUint64Array;
  /** 4-bit floats with 2 exponent bits, packed two to a byte with the lowest bits first. */
  float4e2m1: Uint8Array;
  /** 6-bit floats with 2 exponent bits, packed with no gaps and the lowest bits first. */
  float6e2m3: Uint8Array;
  /** 6-bit floats with 3 exponent bits, packed with no gaps and the lowest bits first. */
  float6e3m2: Uint8Array;
  /** The bits of 8-bit floats with 4 exponent bits and no infinity. */
  float8e4m3fn: Uint8Array;
  /** The bits of 8-bit floats with 4 exponent bits, no infinity and no negative zero. */
  float8e4m3fnuz: Uint8Array;
  /** The bits of 8-bit floats with 5 exponent bits. */
  float8e5m2: Uint8Array;
  /** The bits of 8-bit floats with 5 exponent bits, no infinity and no negative zero. */
  float8e5m2fnuz: Uint8Array;
  /** The bits of 8-bit powers of two, which serve as scales. */
  float8e8m0: Uint8Array;
  /** The bits of IEEE half-precision floats. */
  float16: Uint16Array;
  /** The bits of 16-bit floats that are the upper half of a float32. */
  bfloat16: Uint16Array;
  /** IEEE single-precision floats. */
  float32: Float32Array;
  /** IEEE double-precision floats. */
  float64: Float64Array;
  /** Complex numbers, each held as two float32 values with the real part first. */
  complex64: Float32Array;
  /** Complex numbers, each held as two float64 values with the real part first. */
  complex128: Float64Array;
}

/** The type of a tensor's elements, such as `float32`. */
export type DType = keyof DTypeArrays;
/** Any typed array that can hold a tensor's elements. */
export type TypedArray = DTypeArrays[DType];

/** The dtypes that have a typed array of their own. */
type PlainDType = Exclude<
  DType,
  'bool' | 'size_t' | `float${number}e${string}` | `${string}float16` | `complex${string}`
>;

/** The dtype that a typed array is taken to have when none is named. */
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

const BY_NAME = new Map<unknown, DType>(DTYPE_NAMES.map((dtype) => [dtype, dtype]));
const BY_ARRAY = new Map<unknown, DType>([
  ...DTYPE_NAMES.toReversed().map((dtype) => [DTYPES[dtype].array.name, dtype] as const),
  ['Float16Array', 'float16'],
  ['Uint8ClampedArray', 'uint8'],
]);

/** Undefined if there is none. The result is a faster key than a string that was read from the wire. */
export const dtypeNamed = (name: unknown): DType | undefined => BY_NAME.get(name);

export function checkDType(field: string, dtype: unknown): DType {
  return dtypeNamed(dtype) ?? checkChoice(field, dtype, DTYPE_NAMES);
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
  return ArrayBuffer.isView(array) ? BY_ARRAY.get((array as TypedArray)[Symbol.toStringTag]) : undefined;
}
