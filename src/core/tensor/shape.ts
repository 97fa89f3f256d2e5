import { fieldError, limitError, type ErrorCode } from '../errors.js';
import { show } from '../text.js';
import { elementSize, type DType } from './dtype.js';

export type Shape = readonly number[];

/** NumPy's limit, and far above Paddle's 9. */
export const MAX_RANK = 64;

/**
 * The bytes that a tensor of this shape takes. Throws `code` unless every dimension is a non-negative integer
 * and the size is exact. Dimensions beside a zero count too: a reader that multiplies in order would overflow.
 */
export function byteLengthOf(dtype: DType, shape: unknown, code: ErrorCode, field = 'shape'): number {
  if (!Array.isArray(shape)) throw fieldError(code, field, shape, 'it must be an array of dimensions');
  if (shape.length > MAX_RANK) throw limitError(`${field}.length`, shape.length, MAX_RANK);
  let bytes = elementSize(dtype);
  let empty = false;
  for (let axis = 0; axis < shape.length; axis++) {
    const size: unknown = shape[axis];
    if (typeof size !== 'number' || !Number.isSafeInteger(size) || size < 0) {
      throw fieldError(code, `${field}[${axis}]`, size, 'a dimension must be an integer of 0 or more', 0);
    }
    if (size === 0) empty = true;
    else bytes *= size;
  }
  if (bytes > Number.MAX_SAFE_INTEGER) {
    const rule = `as ${dtype} that overflows the limit of ${Number.MAX_SAFE_INTEGER} bytes`;
    throw fieldError(code, field, shape, rule, Number.MAX_SAFE_INTEGER);
  }
  return empty ? 0 : bytes;
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((size, axis) => size === b[axis]);
}

/** As in `float32 [2, 3]`. */
export function typeText(dtype: DType, shape: Shape): string {
  return `${dtype} ${show(shape)}`;
}
