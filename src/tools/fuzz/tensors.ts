// Valid tensors, as plain data that a mutator can then spoil.
import { elementBits, type DType } from '../../core/tensor/dtype.js';
import type { Lod } from '../../core/tensor/lod.js';
import type { Shape } from '../../core/tensor/shape.js';
import type { ExpectedTensor } from './case.js';
import type { Choices } from './choices.js';
import { FLOATS, randomName } from './values.js';

/** What Paddle's readers take. */
export const PADDLE_DTYPES: readonly DType[] = ['float32', 'int64', 'int32', 'float64', 'bool'];

/** One or more of these make a mutation's victim: with any other, a wrong description could still fit the bytes. */
export const WIDE_DTYPES = PADDLE_DTYPES.slice(0, 3);

export const sizeOf = (shape: Shape): number => shape.reduce((product, size) => product * size, 1);

/** Floats come from numbers, since a NaN with other bits need not survive a decoder that reads them one by one. */
export function randomElements(dtype: DType, count: number, choices: Choices): Uint8Array {
  const [bytes, next] = [new Uint8Array((count * elementBits(dtype)) / 8), choices.words()];
  const floats =
    dtype === 'float32'
      ? new Float32Array(bytes.buffer)
      : dtype === 'float64' && new Float64Array(bytes.buffer);
  if (!floats) return bytes.map(dtype === 'bool' ? () => next() & 1 : next);
  for (let index = 0; index < count; index++) {
    const word = next();
    floats[index] = FLOATS[word & 63] ?? (word | 0) / 2 ** 24;
  }
  return bytes;
}

/** Every level starts at 0, rises, and ends at the count of what it divides. */
export function randomLod(rows: number, choices: Choices): Lod {
  let below = rows;
  const levels = choices.list(1, 2, () => {
    const cuts = new Set([0, ...choices.list(0, 3, () => choices.below(below)), below]);
    below = cuts.size - 1;
    return [...cuts].sort((a, b) => a - b);
  });
  return levels.reverse();
}

export interface TensorKinds {
  readonly dtypes: readonly DType[];
  readonly rows: boolean;
}

export function denseTensor(
  name: string,
  dtype: DType,
  shape: Shape,
  lod: Lod,
  choices: Choices,
): ExpectedTensor {
  return { name, dtype, shape, lod, bytes: randomElements(dtype, sizeOf(shape), choices) };
}

export function asRows(tensor: ExpectedTensor, choices: Choices): ExpectedTensor {
  const height = choices.pick([1000, 1, 2 ** 32]);
  const rows = Array.from({ length: tensor.shape[0] ?? 0 }, () => BigInt(choices.below(height)));
  return { ...tensor, lod: [], rows, height: BigInt(height) };
}

/** Scalars, empty tensors, and now and then one that is longer than a socket's first read. */
export function randomTensor(
  { dtypes, rows }: TensorKinds,
  choices: Choices,
  name = randomName(choices),
): ExpectedTensor {
  if (choices.oneIn(512))
    return denseTensor(name, choices.pick(dtypes), [choices.between(16, 20), 1024], [], choices);
  const shape = choices.list(0, 3, () => choices.pick([1, 2, 3, 2, 3, 4, 5, 0]));
  const [count] = shape;
  const lod = count && choices.oneIn(4) ? randomLod(count, choices) : [];
  const dtype = choices.pick(dtypes);
  // Four packed elements of any width fill whole bytes.
  const tensor = denseTensor(name, dtype, elementBits(dtype) < 8 ? [...shape, 4] : shape, lod, choices);
  return rows && count !== undefined && choices.oneIn(4) ? asRows(tensor, choices) : tensor;
}

/** A matrix with elements and no LoD, so that any change to its description makes that wrong. */
export function solidTensor(choices: Choices, name = randomName(choices)): ExpectedTensor {
  return denseTensor(
    name,
    choices.pick(WIDE_DTYPES),
    [choices.between(2, 4), choices.between(1, 4)],
    [],
    choices,
  );
}

/** A tensor on its way into a message. */
export interface Draft extends Omit<ExpectedTensor, 'shape'> {
  readonly shape: readonly (number | bigint)[];
  /** Each of these is what the message says in place of the truth. */
  readonly typeCode?: number;
  readonly kind?: number;
  readonly lodLevel?: number;
  readonly recordLength?: bigint;
  readonly rowBytes?: Uint8Array;
}

export const rowBytesOf = ({ rows = [], rowBytes }: Draft): Uint8Array =>
  rowBytes ?? new Uint8Array(BigInt64Array.from(rows).buffer);

export function int64Bytes(value: bigint): Buffer {
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeBigInt64LE(BigInt.asIntN(64, value));
  return bytes;
}
