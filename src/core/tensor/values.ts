// A tensor's elements as JavaScript values.
import { elementBits, type DType, type TypedArray } from './dtype.js';
import { isSmallFloat, rounderTo, valueTable } from './small-float.js';

/** The names of the dtypes that `Tensor.convert` can produce. */
export const FLOAT_TARGETS = ['float16', 'bfloat16', 'float32', 'float64'] as const;
/** A dtype that `Tensor.convert` can produce. */
export type FloatDType = (typeof FLOAT_TARGETS)[number];

export function isFloat(dtype: DType): boolean {
  return dtype.includes('float');
}

export function isComplex(dtype: DType): boolean {
  return dtype.startsWith('complex');
}

/** A function from an index into `data` to the number there, with narrow floats unpacked and widened. */
export function numberReader(dtype: DType, data: TypedArray): (index: number) => number | bigint {
  if (!isSmallFloat(dtype)) return (index) => data[index] ?? NaN;
  const table = valueTable(dtype);
  const bits = elementBits(dtype);
  if (bits >= 8) return (index) => table[data[index] as number] ?? NaN;
  const bytes = data as Uint8Array;
  return (index) => {
    const at = Math.floor((index * bits) / 8);
    const pair = (bytes[at] ?? 0) | ((bytes[at + 1] ?? 0) << 8);
    return table[(pair >> ((index * bits) % 8)) & (table.length - 1)] ?? NaN;
  };
}

/** Fills `target` from `source`, both of float dtypes and of one length. */
export function convertFloats(from: DType, source: TypedArray, to: FloatDType, target: TypedArray): void {
  const read = numberReader(from, source) as (index: number) => number;
  const round = to === 'float16' || to === 'bfloat16' ? rounderTo(to) : (value: number): number => value;
  for (let index = 0; index < target.length; index++) target[index] = round(read(index));
}

const POWERS_OF_TEN = Array.from({ length: 23 }, (_, power) => Number(`1e${power}`));

/** The shortest decimal that reads back as the same float32, so that 0.1 does not print as 0.10000000149. */
export function shortFloat32(value: number): number {
  if (value === 0) return value;
  const exponent = Math.floor(Math.log10(Math.abs(value)));
  for (let digits = 1; digits <= 9; digits++) {
    // Dividing by an exact power of ten rounds as reading the decimal would, in a tenth of the time.
    const scale = POWERS_OF_TEN[digits - 1 - exponent];
    const short = scale ? Math.round(value * scale) / scale : Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return Number(value.toPrecision(9));
}

export function numberText(dtype: DType, value: number | bigint): string {
  if (dtype === 'bool') return String(value !== 0);
  if (Object.is(value, -0)) return '-0';
  const narrow = dtype === 'complex64' || (isFloat(dtype) && dtype !== 'float64');
  return String(narrow && Number.isFinite(value) ? shortFloat32(value as number) : value);
}

/** A function from an element's index to its text. */
export function textReader(dtype: DType, data: TypedArray): (index: number) => string {
  const read = numberReader(dtype, data);
  const text = (index: number): string => numberText(dtype, read(index));
  if (!isComplex(dtype)) return text;
  return (index) => `${text(2 * index)}${text(2 * index + 1).replace(/^(?!-)/, '+')}i`;
}
