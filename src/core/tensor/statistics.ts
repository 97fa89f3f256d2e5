import type { Tensor } from './tensor.js';
import { isComplex, numberReader, numberText } from './values.js';

/** The minimum, maximum and mean of all but the NaNs, and the count of those. Complex numbers count by magnitude. */
export function statisticsText({ dtype, data, size }: Tensor): string {
  if (size === 0) return 'no elements';
  const part = numberReader(dtype, data);
  const complex = isComplex(dtype);
  const read = complex
    ? (index: number): number => Math.hypot(Number(part(2 * index)), Number(part(2 * index + 1)))
    : part;
  let min: number | bigint = Infinity;
  let max: number | bigint = -Infinity;
  let nans = 0;
  // Each term is scaled first, so that large float64s do not overflow the sum.
  let share = 0;
  for (let index = 0; index < size; index++) {
    const value = read(index);
    if (Number.isNaN(value)) {
      nans++;
      continue;
    }
    if (value < min) min = value;
    if (value > max) max = value;
    share += Number(value) / size;
  }
  if (nans === size) return `min NaN, max NaN, mean NaN, NaN count ${nans}`;
  const text = (value: number | bigint): string => numberText(complex ? 'float64' : dtype, value);
  const mean = Number((share * (size / (size - nans))).toPrecision(7));
  return `${complex ? 'magnitude ' : ''}min ${text(min)}, max ${text(max)}, mean ${mean}, NaN count ${nans}`;
}
