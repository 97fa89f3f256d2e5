import { fieldError, limitError, type ErrorCode } from '../errors.js';
import type { Shape } from './shape.js';

/**
 * Paddle's level of detail, which divides a tensor's rows into sequences. Each level, outermost first, lists the
 * offsets at which its sequences start and end: the last level in rows, and each other in sequences of the next.
 */
export type Lod = readonly (readonly number[])[];

export const NO_LOD: Lod = Object.freeze([]);

const MAX_LOD_LEVELS = 64;
/** An offset can be one byte on the wire and is eight in memory; this bounds a LoD at 32 MiB. */
export const MAX_LOD_OFFSETS = 4 * 1024 * 1024;

export function offsetCount(lod: readonly ArrayLike<unknown>[]): number {
  return lod.reduce((sum, level) => sum + level.length, 0);
}

/** The limits on a LoD that is read; what is written keeps to them too, so that it can be read back. */
export function checkLodSize(levels: number, offsets: number): void {
  if (levels > MAX_LOD_LEVELS) throw limitError('the number of LoD levels', levels, MAX_LOD_LEVELS);
  if (offsets > MAX_LOD_OFFSETS) throw limitError('the number of LoD offsets', offsets, MAX_LOD_OFFSETS);
}

/** Throws `code` unless this can follow the offset `least`. */
export function checkOffset(
  offset: unknown,
  least: number,
  level: number,
  index: number,
  code: ErrorCode,
): number {
  if (typeof offset === 'number' && Number.isSafeInteger(offset) && offset >= least) return offset;
  const rule = `offsets are integers that never decrease, so it must be at least ${least}`;
  throw fieldError(code, `lod[${level}][${index}]`, offset, rule, least);
}

/** A frozen copy. Throws `code` for what no LoD can hold: offsets that are negative, inexact or decreasing. */
export function checkLod(lod: unknown, code: ErrorCode): Lod {
  if (!Array.isArray(lod)) throw fieldError(code, 'lod', lod, 'it must be an array of arrays of offsets');
  if (lod.length === 0) return NO_LOD;
  const levels = Array.from(lod, (offsets: unknown, level) => {
    if (!Array.isArray(offsets))
      throw fieldError(code, `lod[${level}]`, offsets, 'it must be an array of offsets');
    let least = 0;
    const checked = Array.from(
      offsets,
      (offset: unknown, index) => (least = checkOffset(offset, least, level, index, code)),
    );
    return Object.freeze(checked);
  });
  return Object.freeze(levels);
}

/** Throws `code` unless every level starts at 0 and ends at the count of what lies below it. */
export function checkRegularLod(lod: Lod, shape: Shape, code: ErrorCode): void {
  let below = shape[0];
  for (let level = lod.length - 1; level >= 0; level--) {
    const offsets = lod[level] ?? [];
    const last = offsets.length - 1;
    if (below === undefined) throw fieldError(code, 'lod', lod, 'a scalar has no rows for a LoD to divide');
    if (offsets[0] !== 0)
      throw fieldError(code, `lod[${level}][0]`, offsets[0], 'a strict LoD starts at 0', 0);
    if (offsets[last] !== below) {
      const counted = level === lod.length - 1 ? 'rows' : 'sequences in the next level';
      const rule = `a strict LoD ends at ${below}, the number of ${counted}`;
      throw fieldError(code, `lod[${level}][${last}]`, offsets[last], rule, below);
    }
    below = last;
  }
}
