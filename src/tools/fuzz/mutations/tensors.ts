// Descriptions that do not fit their tensors. A decoder that takes a refused one reads or writes out of bounds, or hands
// on something that will.
import { elementSize } from '../../../core/tensor/dtype.js';
import type { ExpectedTensor, Verdict } from '../case.js';
import type { Choices } from '../choices.js';
import { mutatorsOf, type Call, type Mutator } from '../mutator.js';
import { asRows, rowBytesOf, type Draft } from '../tensors.js';

export const tensorMutator = mutatorsOf('tensor', 'tensor');

/** The victim has two dimensions or more, none of them 0, and at least two rows. */
export type Spoil = (victim: ExpectedTensor, choices: Choices) => Partial<Draft>;
export type Flaw = readonly [name: string, verdict: Verdict, description: string, spoil: Spoil];

/** `callWith` makes a call in which one tensor has been through its argument. */
export function flawMutators(
  flaws: readonly Flaw[],
  callWith: (spoil: (victim: ExpectedTensor) => Draft, choices: Choices) => Call,
): Mutator[] {
  return flaws.map(([name, verdict, description, spoil]) =>
    tensorMutator(name, verdict, description, {
      call: (choices) => callWith((victim) => ({ ...victim, ...spoil(victim, choices) }), choices),
    }),
  );
}

const NOTHING = new Uint8Array(0);
const rowsIn = ({ shape }: ExpectedTensor): number => shape[0] ?? 0;
const withRows = ({ shape }: ExpectedTensor, rows: number | bigint): Partial<Draft> => ({
  shape: [rows, ...shape.slice(1)],
});

/** For every dialect. */
export const SHAPE_FLAWS: readonly Flaw[] = [
  [
    'dims-over-elements',
    'refuse',
    'dims of more elements than there are',
    (victim, choices) => withRows(victim, choices.pick([rowsIn(victim) + 1, 2 ** 20, 2 ** 31 - 1])),
  ],
  [
    'dims-under-elements',
    'refuse',
    'dims of fewer elements than there are',
    (victim, choices) => withRows(victim, choices.below(rowsIn(victim))),
  ],
  [
    'dims-negative',
    'refuse',
    'two negative dims whose product is right',
    ({ shape }) => ({ shape: shape.map((size, axis) => (axis < 2 ? -size : size)) }),
  ],
  [
    'dims-overflow',
    'refuse',
    'dims whose product wraps to 0, with no elements',
    (_, choices) => ({ shape: Array<number>(choices.pick([2, 4])).fill(2 ** 16), bytes: NOTHING }),
  ],
  ['elements-missing', 'refuse', 'dims with no elements at all', () => ({ bytes: NOTHING })],
  [
    'dtype-unknown',
    'refuse',
    'an element type that does not exist',
    (_, choices) => ({ typeCode: choices.pick([99, 17, -1, 2 ** 31 - 1]) }),
  ],
  [
    'rank-huge',
    'either',
    'up to 2,000 more dims of 1',
    ({ shape }, choices) => ({ shape: [...shape, ...Array<number>(choices.pick([8, 63, 2000])).fill(1)] }),
  ],
  [
    'lod-decreasing',
    'refuse',
    'LoD offsets that go down',
    (victim) => ({ lod: [[0, 2, 1, rowsIn(victim)]] }),
  ],
  ['lod-negative', 'refuse', 'a negative LoD offset', (victim) => ({ lod: [[-1, rowsIn(victim)]] })],
  [
    'lod-past-rows',
    'either',
    "a LoD that does not end at the last row, as in Paddle's own test",
    (victim, choices) => ({ lod: [[0, rowsIn(victim) + choices.pick([1, -1, 2 ** 30])]] }),
  ],
];

/** For dialects with 64-bit dims and raw elements. */
export const RAW_FLAWS: readonly Flaw[] = [
  [
    'dims-wrap-32',
    'refuse',
    'a dim that is right once cut to 32 bits',
    (victim) => withRows(victim, 2 ** 32 + rowsIn(victim)),
  ],
  [
    'dims-wrap-64',
    'refuse',
    'dims whose size in bytes is right once cut to 64 bits',
    (victim) => withRows(victim, 2n ** 62n + BigInt(rowsIn(victim))),
  ],
  [
    'elements-ragged',
    'refuse',
    'bytes that end inside the last element',
    ({ bytes, dtype }, choices) => ({
      bytes: bytes.subarray(0, -choices.between(1, elementSize(dtype) - 1)),
    }),
  ],
];

function rowFlaw(spoil: (rows: ExpectedTensor, choices: Choices) => Partial<Draft>): Spoil {
  return (victim, choices) => {
    const sparse = asRows(victim, choices);
    return { ...sparse, ...spoil(sparse, choices) };
  };
}

const withFirstRow = ({ rows = [] }: ExpectedTensor, id: bigint): Partial<Draft> => ({
  rows: rows.with(0, id),
});

/** For Paddle's `VariableMessage`, of Fluid and of 2.x. */
export const VARIABLE_FLAWS: readonly Flaw[] = [
  ...SHAPE_FLAWS,
  ...RAW_FLAWS,
  [
    'dtype-beyond-paddle',
    'either',
    'float16, which Paddle writes and does not read',
    ({ bytes }) => ({ typeCode: 4, shape: [bytes.length / 2] }),
  ],
  [
    'lod-level-over',
    'refuse',
    'a lod_level of more levels than there are',
    (victim, choices) => ({ lod: [[0, rowsIn(victim)]], lodLevel: choices.pick([2, 2 ** 31, 2 ** 40]) }),
  ],
  [
    'lod-level-under',
    'either',
    'a lod_level of fewer levels than there are',
    (victim, choices) => ({ lod: [[0, rowsIn(victim)]], lodLevel: choices.pick([0, -1]) }),
  ],
  [
    'record-past-attachment',
    'refuse',
    'dims and a record length that agree, and promise up to 1 TiB that is not sent',
    ({ dtype }, choices) => {
      const count = choices.pick([2 ** 24, 2 ** 30, 2 ** 37]);
      return { shape: [count / 1024, 1024], recordLength: BigInt(count * elementSize(dtype)) };
    },
  ],
  [
    'record-length-wrong',
    'refuse',
    'a record length that is not that of its elements',
    ({ bytes }, choices) => ({ recordLength: BigInt(bytes.length) + choices.pick([1n, -1n, 2n ** 32n]) }),
  ],
  [
    'record-length-negative',
    'refuse',
    'a record length with its top bit set',
    (_, choices) => ({ recordLength: choices.pick([-1n, -12n, -(2n ** 63n)]) }),
  ],
  [
    'rows-too-few',
    'refuse',
    'fewer row ids than rows',
    rowFlaw(({ rows = [] }, choices) => ({ rows: rows.slice(0, choices.below(rows.length)) })),
  ],
  [
    'rows-too-many',
    'refuse',
    'more row ids than rows',
    rowFlaw(({ rows = [] }) => ({ rows: [...rows, 0n] })),
  ],
  [
    'rows-ragged',
    'refuse',
    'row ids that end inside the last one',
    rowFlaw((sparse, choices) => ({ rowBytes: rowBytesOf(sparse).subarray(0, -choices.between(1, 7)) })),
  ],
  [
    'row-past-height',
    'refuse',
    'a row id that the table does not have',
    rowFlaw((sparse, choices) => withFirstRow(sparse, (sparse.height ?? 0n) + choices.pick([0n, 2n ** 62n]))),
  ],
  [
    'row-negative',
    'refuse',
    'a negative row id',
    rowFlaw((sparse, choices) => withFirstRow(sparse, choices.pick([-1n, -(2n ** 63n)]))),
  ],
  [
    'height-negative',
    'refuse',
    'selected rows of a table with a negative height',
    rowFlaw(() => ({ height: -1n })),
  ],
];

/** For dialects whose attachment the message describes to its last byte. `solid` makes a call that has elements. */
export function attachmentMutators(solid: (choices: Choices) => Call): Mutator[] {
  const editing = (
    edit: (bytes: Uint8Array, choices: Choices) => Uint8Array,
  ): Pick<Mutator, 'call' | 'editCall'> => ({
    call: solid,
    editCall: (call, choices) => void (call.attachment = edit(call.attachment, choices)),
  });
  return [
    tensorMutator(
      'attachment-cut',
      'refuse',
      'an attachment that ends early, in a frame that says so',
      editing((bytes, choices) => bytes.subarray(0, choices.between(1, bytes.length - 1))),
    ),
    tensorMutator(
      'attachment-absent',
      'refuse',
      'tensors with no attachment',
      editing(() => NOTHING),
    ),
    tensorMutator(
      'attachment-trailing',
      'either',
      'a few bytes after the last tensor',
      editing((bytes, choices) => Buffer.concat([bytes, choices.bytes(choices.between(1, 7))])),
    ),
  ];
}
