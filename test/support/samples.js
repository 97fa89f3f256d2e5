import { NcclId, SelectedRows, Tensor } from 'tensorwire';

/** Bytes an element and Paddle's code, by dtype: written out here so that tests do not read them from the source. */
export const DTYPES = {
  bool: [1, 0],
  int16: [2, 1],
  int32: [4, 2],
  int64: [8, 3],
  float16: [2, 4],
  float32: [4, 5],
  float64: [8, 6],
  size_t: [8, 19],
  uint8: [1, 20],
  int8: [1, 21],
  bfloat16: [2, 22],
  complex64: [8, 23],
  complex128: [16, 24],
  float8e4m3fn: [1, 32],
  float8e5m2: [1, 33],
  uint16: [2, 36],
  uint32: [4, 37],
  uint64: [8, 38],
};

/** Bits an element and safetensors' code, for the dtypes that Paddle lacks. */
export const NARROW_FLOATS = {
  float4e2m1: [4, 'F4'],
  float6e2m3: [6, 'F6_E2M3'],
  float6e3m2: [6, 'F6_E3M2'],
  float8e8m0: [8, 'F8_E8M0'],
  float8e4m3fnuz: [8, 'F8_E4M3FNUZ'],
  float8e5m2fnuz: [8, 'F8_E5M2FNUZ'],
};

/** Bytes that differ all along, so that a shifted or repeated run shows. */
export function pattern(byteLength, seed = 0) {
  const bytes = new Uint8Array(byteLength);
  for (let index = 0; index < byteLength; index++)
    bytes[index] = index * 7 + (index >> 8) + (index >> 16) * 3 + seed;
  return bytes;
}

export const floats = (byteLength, seed) =>
  Tensor.wrap(pattern(byteLength, seed), undefined, { dtype: 'float32' });

/** The variables of the recordings in fixtures/brpc, by recording. */
export const RECORDED = {
  'fluid-dense-f32': ['w', Tensor.wrap(Float32Array.of(0, 1.5, 3, 4.5, 6, 7.5), [2, 3])],
  'fluid-lod-i64': [
    'ids',
    Tensor.wrap(
      BigInt64Array.from({ length: 5 }, (_, i) => 9007199254740991n + BigInt(i)),
      [5, 1],
      {
        lod: [
          [0, 2, 3],
          [0, 1, 3, 5],
        ],
      },
    ),
    { trainerId: 2 },
  ],
  'fluid-rows-f32': [
    'emb@GRAD',
    new SelectedRows(Tensor.wrap(Float32Array.of(-1, -0.5, 0, 0.5, 1, 1.5), [3, 2]), [7, 999, 7], 1000),
  ],
  'fluid-bool': ['mask', Tensor.wrap(Uint8Array.of(1, 0, 0, 1), [4], { dtype: 'bool' })],
  'fluid-empty-f32': ['boxes', Tensor.wrap(new Float32Array(0), [0, 4])],
};

/** One variable of every dtype, kind and odd shape. */
export function everyKind() {
  return new Map([
    ...Object.entries(DTYPES).map(([dtype, [size]]) => [
      dtype,
      Tensor.wrap(pattern(6 * size), [2, 3], { dtype }),
    ]),
    ...Object.values(RECORDED).map(([name, value]) => [name, value]),
    ['scalar', Tensor.wrap(Float64Array.of(3.5), [])],
    ['bool scalar', Tensor.wrap(Uint8Array.of(1), [], { dtype: 'bool' })],
    ['no rows', new SelectedRows(Tensor.wrap(new Float32Array(0), [0, 4]), [], 2n ** 62n)],
    ['nccl', new NcclId(pattern(128))],
    ['权重/\u{1f9ee}', floats(8)],
  ]);
}
