import { invalid } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { SelectedRows } from '../../../core/tensor/selected-rows.js';
import { sameShape, typeText } from '../../../core/tensor/shape.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import type { Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';

/** The gradient of a parameter: dense, or only some rows, as for an embedding. */
export type Gradient = Tensor | SelectedRows;

/** What an `Optimize` function gets for one block of a parameter. */
export interface Update {
  /** The name of the parameter's block, such as `w.block0`. */
  readonly name: string;
  /** The block itself, which the optimizer changes in place. */
  readonly parameter: Tensor;
  /**
   * The block's gradient, on its device, which is disposed of after the update. In sync mode it is the sum of the
   * step's gradients divided by the number of trainers, and has no row twice.
   */
  readonly gradient: Gradient;
  /** The number of the step, counted from 0. In async mode each gradient is a step. */
  readonly step: number;
}

/** Applies a gradient to a block of a parameter, in place. `sgd` makes one. */
export type Optimize = (update: Update) => void | Promise<void>;

const floatsIn = (tensor: Tensor): Float32Array | Float64Array => tensor.data as Float32Array;

export function checkGradient(name: string, gradient: Variable, parameter: Tensor): Gradient {
  const { dtype, shape } = parameter;
  if (dtype !== 'float32' && dtype !== 'float64')
    throw fieldError(
      'UNSUPPORTED',
      `the dtype of ${show(name)}`,
      dtype,
      'only float32 and float64 are trained',
    );
  if (gradient.kind === 'nccl-id')
    throw fieldError('MISMATCH', `the gradient of ${show(name)}`, gradient.kind, 'it must be a tensor');
  const { dtype: given, shape: sizes } = gradient.kind === 'dense' ? gradient : gradient.values;
  const whole = gradient.kind === 'dense' ? sizes : [Number(gradient.height), ...sizes.slice(1)];
  if (given === dtype && sameShape(whole, shape)) return gradient;
  throw fieldError(
    'MISMATCH',
    `the gradient of ${show(name)}`,
    typeText(given, whole),
    `the parameter is ${typeText(dtype, shape)}`,
    typeText(dtype, shape),
  );
}

/** Adds `scale` times the gradient to `target`. `rowOf` says which of its rows a selected row's id stands for. */
function addScaled(
  target: Tensor,
  gradient: Gradient,
  scale: number,
  rowOf: (id: bigint) => number = Number,
): void {
  const to = floatsIn(target);
  const from = floatsIn(gradient.kind === 'dense' ? gradient : gradient.values);
  const starts = gradient.kind === 'dense' ? [0] : Array.from(gradient.rows, rowOf);
  const width = from.length / starts.length;
  for (const [index, row] of starts.entries()) {
    for (let column = 0, at = row * width; column < width; column++, at++)
      to[at] = (to[at] ?? 0) + scale * (from[index * width + column] ?? 0);
  }
}

/** Their sum over `count`, in new memory. It is sparse if they all are. */
export function meanOf(gradients: readonly Gradient[], count: number, { dtype, shape }: Tensor): Gradient {
  const sparse = gradients.every((gradient) => gradient.kind === 'selected-rows');
  const rows = new Map<bigint, number>();
  if (sparse)
    for (const gradient of gradients)
      for (const id of gradient.rows) if (!rows.has(id)) rows.set(id, rows.size);
  const mean = Tensor.zeros(dtype, sparse ? [rows.size, ...shape.slice(1)] : shape);
  for (const gradient of gradients)
    addScaled(mean, gradient, 1 / count, sparse ? (id) => rows.get(id) ?? 0 : Number);
  return sparse ? new SelectedRows(mean, BigInt64Array.from(rows.keys()), shape[0] ?? 0) : mean;
}

/** Makes a plain SGD optimizer, for dense and sparse gradients. It runs on the CPU, and refuses a parameter on a GPU. */
export function sgd(learningRate: number): Optimize {
  if (!Number.isFinite(learningRate)) throw invalid('learningRate', learningRate, 'it must be a number');
  return ({ parameter, gradient }) => {
    addScaled(parameter, gradient, -learningRate);
  };
}
