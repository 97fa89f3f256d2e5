// Descriptions that do not fit their tensors. A decoder that takes a refused one reads or writes out of bounds, or hands
// on something that will.
import { elementBits } from '../../../core/tensor/dtype.js';
import type { ExpectedTensor, Verdict } from '../case.js';
import type { Choices } from '../choices.js';
import { family, mutatorsOf, type Call, type Mutator } from '../mutator.js';
import { asRows, rowBytesOf, type Draft } from '../tensors.js';

export const tensorMutator = mutatorsOf('tensor', 'tensor');

/** The victim has two dimensions or more, none of them 0, and at least two rows. */
export type Spoil = (victim: ExpectedTensor, choices: Choices) => Partial<Draft>;
/** Makes a call in which one tensor has been through `spoil`. */
type CallWith = (spoil: (victim: ExpectedTensor) => Draft, choices: Choices) => Call;
/** A mutator for any dialect that can make such a call. */
export type Flaw = (callWith: CallWith) => Mutator;

export function flaw(name: string, verdict: Verdict, description: string, spoil: Spoil): Flaw {
  return (callWith) =>
    tensorMutator(name, verdict, description, {
      call: (choices) => callWith((victim) => ({ ...victim, ...spoil(victim, choices) }), choices),
    });
}

export const flawMutators = (flaws: readonly Flaw[], callWith: CallWith): Mutator[] =>
  flaws.map((make) => make(callWith));

const NOTHING = new Uint8Array(0);
const rowsIn = ({ shape }: ExpectedTensor): number => shape[0] ?? 0;
const withRows = ({ shape }: ExpectedTensor, rows: number | bigint): Partial<Draft> => ({
  shape: [rows, ...shape.slice(1)],
});

/** For every dialect. */
export const SHAPE_FLAWS: readonly Flaw[] = [
  flaw('dims-over-elements', 'refuse', 'dims of more elements than there are', (victim, choices) =>
    withRows(victim, choices.pick([rowsIn(victim) + 1, 2 ** 20, 2 ** 31 - 1])),
  ),
  flaw('dims-under-elements', 'refuse', 'dims of fewer elements than there are', (victim, choices) =>
    withRows(victim, choices.below(rowsIn(victim))),
  ),
  flaw('dims-negative', 'refuse', 'two negative dims whose product is right', ({ shape }) => ({
    shape: shape.map((size, axis) => (axis < 2 ? -size : size)),
  })),
  flaw('dims-overflow', 'refuse', 'dims whose product wraps to 0, with no elements', (_, choices) => ({
    shape: Array<number>(choices.pick([2, 4])).fill(2 ** 16),
    bytes: NOTHING,
  })),
  flaw('elements-missing', 'refuse', 'dims with no elements at all', () => ({ bytes: NOTHING })),
  flaw('dtype-unknown', 'refuse', 'an element type that does not exist', (_, choices) => ({
    typeCode: choices.pick([99, 17, -1, 2 ** 31 - 1]),
  })),
  flaw('rank-huge', 'either', 'up to 2,000 more dims of 1', ({ shape }, choices) => ({
    shape: [...shape, ...Array<number>(choices.pick([8, 63, 2000])).fill(1)],
  })),
  flaw('lod-decreasing', 'refuse', 'LoD offsets that go down', (victim) => ({
    lod: [[0, 2, 1, rowsIn(victim)]],
  })),
  flaw('lod-negative', 'refuse', 'a negative LoD offset', (victim) => ({ lod: [[-1, rowsIn(victim)]] })),
  flaw(
    'lod-past-rows',
    'either',
    "a LoD that does not end at the last row, as in Paddle's own test",
    (victim, choices) => ({ lod: [[0, rowsIn(victim) + choices.pick([1, -1, 2 ** 30])]] }),
  ),
];

/** For dialects with 64-bit dims and raw elements. */
export const RAW_FLAWS: readonly Flaw[] = [
  flaw('dims-wrap-32', 'refuse', 'a dim that is right once cut to 32 bits', (victim) =>
    withRows(victim, 2 ** 32 + rowsIn(victim)),
  ),
  flaw('dims-wrap-64', 'refuse', 'dims whose size in bytes is right once cut to 64 bits', (victim) =>
    withRows(victim, 2n ** 62n + BigInt(rowsIn(victim))),
  ),
  flaw(
    'elements-ragged',
    'refuse',
    'bytes that end inside the last element',
    ({ bytes, dtype }, choices) => ({
      bytes: bytes.subarray(0, -choices.between(1, elementBits(dtype) / 8 - 1)),
    }),
  ),
];

function rowFlaw(name: string, verdict: Verdict, description: string, spoil: Spoil): Flaw {
  return flaw(name, verdict, description, (victim, choices) => {
    const sparse = asRows(victim, choices);
    return { ...sparse, ...spoil(sparse, choices) };
  });
}

const withFirstRow = ({ rows = [] }: ExpectedTensor, id: bigint): Partial<Draft> => ({
  rows: rows.with(0, id),
});

/** For Paddle's `VariableMessage`, of Fluid and of 2.x. */
export const VARIABLE_FLAWS: readonly Flaw[] = [
  ...SHAPE_FLAWS,
  ...RAW_FLAWS,
  flaw('dtype-beyond-paddle', 'either', 'float16, which Paddle writes and does not read', ({ bytes }) => ({
    typeCode: 4,
    shape: [bytes.length / 2],
  })),
  flaw('lod-level-over', 'refuse', 'a lod_level of more levels than there are', (victim, choices) => ({
    lod: [[0, rowsIn(victim)]],
    lodLevel: choices.pick([2, 2 ** 31, 2 ** 40]),
  })),
  flaw('lod-level-under', 'either', 'a lod_level of fewer levels than there are', (victim, choices) => ({
    lod: [[0, rowsIn(victim)]],
    lodLevel: choices.pick([0, -1]),
  })),
  flaw(
    'record-past-attachment',
    'refuse',
    'dims and a record length that agree, and promise up to 1 TiB that is not sent',
    ({ dtype }, choices) => {
      const count = choices.pick([2 ** 24, 2 ** 30, 2 ** 37]);
      return { shape: [count / 1024, 1024], recordLength: BigInt((count * elementBits(dtype)) / 8) };
    },
  ),
  flaw(
    'record-length-wrong',
    'refuse',
    'a record length that is not that of its elements',
    ({ bytes }, choices) => ({ recordLength: BigInt(bytes.length) + choices.pick([1n, -1n, 2n ** 32n]) }),
  ),
  flaw('record-length-negative', 'refuse', 'a record length with its top bit set', (_, choices) => ({
    recordLength: choices.pick([-1n, -12n, -(2n ** 63n)]),
  })),
  rowFlaw('rows-too-few', 'refuse', 'fewer row ids than rows', ({ rows = [] }, choices) => ({
    rows: rows.slice(0, choices.below(rows.length)),
  })),
  rowFlaw('rows-too-many', 'refuse', 'more row ids than rows', ({ rows = [] }) => ({ rows: [...rows, 0n] })),
  rowFlaw('rows-ragged', 'refuse', 'row ids that end inside the last one', (sparse, choices) => ({
    rowBytes: rowBytesOf(sparse).subarray(0, -choices.between(1, 7)),
  })),
  rowFlaw('row-past-height', 'refuse', 'a row id that the table does not have', (sparse, choices) =>
    withFirstRow(sparse, (sparse.height ?? 0n) + choices.pick([0n, 2n ** 62n])),
  ),
  rowFlaw('row-negative', 'refuse', 'a negative row id', (sparse, choices) =>
    withFirstRow(sparse, choices.pick([-1n, -(2n ** 63n)])),
  ),
  rowFlaw('height-negative', 'refuse', 'selected rows of a table with a negative height', () => ({
    height: -1n,
  })),
];

/** For dialects whose attachment the message describes to its last byte. `solid` makes a call that has elements. */
export function attachmentMutators(solid: (choices: Choices) => Call): Mutator[] {
  const editing = family(tensorMutator, (edit: (bytes: Uint8Array, choices: Choices) => Uint8Array) => ({
    call: solid,
    editCall: (call, choices) => void (call.attachment = edit(call.attachment, choices)),
  }));
  return [
    editing(
      'attachment-cut',
      'refuse',
      'an attachment that ends early, in a frame that says so',
      (bytes, choices) => bytes.subarray(0, choices.between(1, bytes.length - 1)),
    ),
    editing('attachment-absent', 'refuse', 'tensors with no attachment', () => NOTHING),
    editing('attachment-trailing', 'either', 'a few bytes after the last tensor', (bytes, choices) =>
      Buffer.concat([bytes, choices.bytes(choices.between(1, 7))]),
    ),
  ];
}
