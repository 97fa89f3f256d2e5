import { fieldError, limitError, type ErrorCode } from '../errors.js';
import { show } from '../text.js';
import { elementBits, type DType } from './dtype.js';

/** The size of each of a tensor's dimensions, outermost first. `[]` is a scalar. */
export type Shape = readonly number[];

/** NumPy's limit, and far above Paddle's 9. */
export const MAX_RANK = 64;

/**
 * The bytes that a tensor of this shape takes. Throws `code` unless every dimension is a non-negative integer
 * and the size is exact. Dimensions beside a zero count too: a reader that multiplies in order would overflow.
 * Packed elements must fill whole bytes, as in safetensors.
 */
export function byteLengthOf(dtype: DType, shape: unknown, code: ErrorCode, field = 'shape'): number {
  if (!Array.isArray(shape)) throw fieldError(code, field, shape, 'it must be an array of dimensions');
  if (shape.length > MAX_RANK) throw limitError(`${field}.length`, shape.length, MAX_RANK);
  let count = 1;
  let empty = false;
  for (let axis = 0; axis < shape.length; axis++) {
    const size: unknown = shape[axis];
    if (typeof size !== 'number' || !Number.isSafeInteger(size) || size < 0) {
      throw fieldError(code, `${field}[${axis}]`, size, 'a dimension must be an integer of 0 or more', 0);
    }
    if (size === 0) empty = true;
    else count *= size;
  }
  const bits = elementBits(dtype);
  const bytes = count * (bits / 8);
  if (bytes > Number.MAX_SAFE_INTEGER || count > Number.MAX_SAFE_INTEGER) {
    const rule = `as ${dtype} that overflows the limit of ${Number.MAX_SAFE_INTEGER} bytes`;
    throw fieldError(code, field, shape, rule, Number.MAX_SAFE_INTEGER);
  }
  if (empty) return 0;
  if (bits < 8 && ((count % 8) * bits) % 8 !== 0)
    throw fieldError(
      code,
      field,
      shape,
      `as ${dtype} that is ${count * bits} bits; it must be whole bytes`,
      8,
    );
  return bytes;
}

/** The bytes of one row, for work that moves rows apart. Throws `code` if packed rows would share a byte. */
export function rowBytesOf(dtype: DType, shape: Shape, code: ErrorCode): number {
  return byteLengthOf(dtype, shape.slice(1), code, 'the shape of a row');
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis]);
}

/** As in `float32 [2, 3]`. */
export function typeText(dtype: DType, shape: Shape): string {
  return `${dtype} ${show(shape)}`;
}
