// Valid values for seeds.
import { Tensor } from 'tensorwire';

/** From 16 KiB a tensor is a block of the pool, and so is counted if it leaks. */
export const pooled = (kib = 16) => Tensor.wrap(new Float32Array(256 * kib), [4, 64 * kib]);

export const plain = () => Tensor.wrap(BigInt64Array.of(1n, -2n, 3n), [3, 1]);

export const small = () => Tensor.wrap(plain().data, [3, 1], { lod: [[0, 1, 3]] });

export const EVERYTHING = {
  plainText: 'é',
  blob: Uint8Array.of(0, 255),
  i32: -1,
  u32: 7,
  s32: -5,
  i64: 2n ** 60n,
  u64: 2n ** 64n - 1n,
  s64: -9n,
  f32: 3,
  sf64: -4n,
  single: 1.5,
  twice: NaN,
  flag: true,
  colour: -2,
  packedFloats: [0.1, -0],
  packedIds: [1n, -1n],
  looseKeys: [5n],
  children: [{ only: 'x' }, {}],
  byName: new Map([['k', 1n]]),
  byNumber: new Map([[-3, 'v']]),
  nested: { errorCode: 1 },
};

export const TREE = {
  left: { left: { plain: 1e300 } },
  others: [{ maybe: 0 }],
  named: new Map([['n', { words: ['a', ''] }]]),
  byFlag: new Map([[true, Uint8Array.of(1)]]),
  byId: new Map([[2n ** 63n, -Infinity]]),
  flags: [true, false],
  kinds: [1, 9],
  steps: [-1, 1],
  weights: [0.5],
  blobs: [Uint8Array.of(1, 2, 3)],
  when: { seconds: 1n, nanos: 5 },
  span: { seconds: -3n, nanos: -1000 },
  boxed: { value: 4n },
};

/** For the dictionary of a target that reads frames. */
export const FRAME_WORDS = [
  ...[
    'PRPC',
    'STRM',
    '\x1f\x8b\x08',
    '\x78\x9c',
    '\x08\0\0\0',
    '\x09\0\0\0',
    '\xff\xff\xff\xff\xff\xff\xff\xff',
  ],
  ...['float32', 'int64', 'bool', 'complex128', 'cpu', 'cuda:0', '@GRAD', '.trainer_0', '.block0'],
  ...[
    'null',
    'true',
    'NaN',
    '-Infinity',
    '1e999',
    '18446744073709551616',
    '"__proto__"',
    '\\ud800',
    '{}',
    '[]',
  ],
];
