import type { DType, TypedArray } from './dtype.js';
import type { Lod } from './lod.js';
import { typeText, type Shape } from './shape.js';
import { textReader } from './values.js';

const EDGE = 3;
/** Bounds the text at any rank: six items an axis is otherwise exponential. */
const MAX_ELEMENTS = 216;

/** The texts of `count` items in brackets, with the middle of a long run left out. */
export function listText(count: number, item: (index: number) => string, separator = ', '): string {
  const ends = [0, 1, 2, -1, count - 3, count - 2, count - 1];
  const indexes = count > 2 * EDGE ? ends : Array.from({ length: count }, (_, index) => index);
  return `[${indexes.map((index) => (index < 0 ? '...' : item(index))).join(separator)}]`;
}

export function lodText(lod: Lod): string {
  const levelText = (offsets: readonly number[]): string =>
    listText(offsets.length, (i) => String(offsets[i]));
  return listText(lod.length, (level) => levelText(lod[level] ?? []));
}

/** As in `float32 [2, 3] lod [[0, 2]]`. */
export function specText({ dtype, shape, lod }: { dtype: DType; shape: Shape; lod: Lod }): string {
  return `${typeText(dtype, shape)}${lod.length > 0 ? ` lod ${lodText(lod)}` : ''}`;
}

/** The elements as nested lists, a row a line. */
export function valuesText(dtype: DType, shape: Shape, data: TypedArray): string {
  if (data.length === 0) return '[]';
  const element = textReader(dtype, data);
  let budget = MAX_ELEMENTS;
  const nested = (axis: number, prefix: number): string => {
    const size = shape[axis];
    if (size === undefined) {
      budget--;
      return element(prefix);
    }
    if (budget <= 0) return '...';
    const separator = axis === shape.length - 1 ? ', ' : `,\n${' '.repeat(axis + 1)}`;
    return listText(size, (index) => nested(axis + 1, prefix * size + index), separator);
  };
  return nested(0, 0);
}
