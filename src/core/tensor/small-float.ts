// Floats narrower than JavaScript's, to and from their bits.
import { elementBits, type DType } from './dtype.js';

interface Format {
  readonly exponentBits: number;
  readonly mantissaBits: number;
  /**
   * How it departs from IEEE 754. In each, the top exponent holds ordinary numbers and there is no infinity. NaN is the
   * all-ones pattern in `fn`, takes the place of -0 in `fnuz`, whose bias is one more, and is lacking in `numbers`.
   */
  readonly variant?: 'fn' | 'fnuz' | 'numbers';
}

const FORMATS = {
  float16: { exponentBits: 5, mantissaBits: 10 },
  bfloat16: { exponentBits: 8, mantissaBits: 7 },
  float8e5m2: { exponentBits: 5, mantissaBits: 2 },
  float8e5m2fnuz: { exponentBits: 5, mantissaBits: 2, variant: 'fnuz' },
  float8e4m3fn: { exponentBits: 4, mantissaBits: 3, variant: 'fn' },
  float8e4m3fnuz: { exponentBits: 4, mantissaBits: 3, variant: 'fnuz' },
  float8e8m0: { exponentBits: 8, mantissaBits: 0, variant: 'fn' },
  float6e3m2: { exponentBits: 3, mantissaBits: 2, variant: 'numbers' },
  float6e2m3: { exponentBits: 2, mantissaBits: 3, variant: 'numbers' },
  float4e2m1: { exponentBits: 2, mantissaBits: 1, variant: 'numbers' },
} satisfies Partial<Record<DType, Format>>;

type SmallFloat = keyof typeof FORMATS;

export function isSmallFloat(dtype: DType): dtype is SmallFloat {
  return dtype in FORMATS;
}

const leastExponent = (format: Format): number =>
  (format.variant === 'fnuz' ? 1 : 2) - 2 ** (format.exponentBits - 1);

function valueOf(format: Format, bits: number): number {
  const unit = 2 ** format.mantissaBits;
  const top = 2 ** format.exponentBits - 1;
  const mantissa = bits % unit;
  const exponent = (bits >> format.mantissaBits) & top;
  const sign = bits >= unit * (top + 1) ? -1 : 1;
  const { variant } = format;
  if (exponent === top && variant === undefined) return mantissa === 0 ? sign * Infinity : NaN;
  if (variant === 'fn' && exponent === top && mantissa === unit - 1) return NaN;
  if (variant === 'fnuz' && bits === unit * (top + 1)) return NaN;
  // With no mantissa there are no subnormals, and so no zero.
  if (unit === 1) return 2 ** (leastExponent(format) + exponent - 1);
  const significand = exponent === 0 ? mantissa : unit + mantissa;
  return (sign * significand * 2 ** (leastExponent(format) + Math.max(0, exponent - 1))) / unit;
}

const tables: Partial<Record<SmallFloat, Float32Array>> = {};

/** The value of every bit pattern. float32 holds each exactly. */
export function valueTable(dtype: SmallFloat): Float32Array {
  const format: Format = FORMATS[dtype];
  const length = 2 ** elementBits(dtype);
  return (tables[dtype] ??= Float32Array.from({ length }, (_, bits) => valueOf(format, bits)));
}

/** A function that gives the bits of the nearest value, ties to even. It rounds once, straight from a double. */
export function rounderTo(dtype: 'float16' | 'bfloat16'): (value: number) => number {
  const format = FORMATS[dtype];
  const { exponentBits, mantissaBits } = format;
  const least = leastExponent(format);
  const infinity = (2 ** exponentBits - 1) << mantissaBits;
  const scales = Float64Array.from(
    { length: 2 ** exponentBits - 2 },
    (_, step) => 2 ** (mantissaBits - least - step),
  );
  const double = new DataView(new ArrayBuffer(8));
  return (value) => {
    double.setFloat64(0, value);
    const high = double.getUint16(0);
    const sign = high & 0x8000;
    if (Number.isNaN(value)) return infinity | (1 << (mantissaBits - 1));
    const step = Math.max(0, ((high & 0x7ff0) >> 4) - 1023 - least);
    const scale = scales[step];
    if (scale === undefined) return sign | infinity;
    // Adding 2^52 leaves no room for a fraction, so the hardware does the rounding. A carry out of the
    // mantissa lands in the exponent, which is the right answer, up to and including infinity.
    return sign | ((step << mantissaBits) + (Math.abs(value) * scale + 2 ** 52 - 2 ** 52));
  };
}
