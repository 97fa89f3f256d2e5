import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { NcclId, SelectedRows, Tensor } from 'tensorwire';
import { detach, failure, kept, test } from '../support/harness.js';
import { DTYPES, RECORDED } from '../support/samples.js';

const counting = (shape) =>
  Tensor.wrap(
    Int32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => i),
    shape,
  );

test('wrap shares the array and takes its dtype', () => {
  const data = new Float32Array(8).subarray(2);
  const tensor = Tensor.wrap(data, [2, 3]);
  assert.equal(tensor.data, data);
  assert.deepEqual(
    [tensor.dtype, tensor.shape, tensor.size, tensor.byteLength, tensor.device, tensor.lod],
    ['float32', [2, 3], 6, 24, 'cpu', []],
  );
  assert.deepEqual([tensor.bytes.buffer, tensor.bytes.byteOffset], [data.buffer, 8]);
  const arrays = [
    new BigUint64Array(2),
    new Int16Array(2),
    Buffer.alloc(2),
    new Uint8ClampedArray(2),
    runInNewContext('new Float64Array(2)'),
  ];
  assert.deepEqual(
    arrays.map((array) => `${Tensor.wrap(array).dtype}${Tensor.wrap(array).shape}`),
    ['uint642', 'int162', 'uint82', 'uint82', 'float642'],
  );
});

test('every dtype has its size, as a matrix, a scalar and an empty tensor', () => {
  for (const [dtype, [size]] of Object.entries(DTYPES)) {
    const sizes = [[2, 3], [], [0, 4]].map((shape) => Tensor.zeros(dtype, shape).data.byteLength);
    assert.deepEqual(sizes, [6 * size, size, 0], dtype);
  }
});

test('{ type, data, dims } goes in and out with no copy, getters included', () => {
  const data = Uint16Array.of(0x3c00, 0xc000);
  class Foreign {
    get type() {
      return 'float16';
    }
    get data() {
      return data;
    }
    get dims() {
      return [1, 2];
    }
  }
  const tensor = Tensor.from(new Foreign());
  assert.deepEqual([tensor.type, tensor.dims, tensor.location], ['float16', [1, 2], 'cpu']);
  assert.equal(tensor.data, data);
  assert.equal(Tensor.from(tensor), tensor);
  assert.equal(Tensor.zeros('size_t', [1]).type, 'uint64');
  assert.throws(
    () => Tensor.from({ type: 'string', data: ['a'], dims: [1] }),
    failure('INVALID_ARGUMENT', /type is "string"/),
  );
  assert.throws(() => Tensor.from(data), failure('INVALID_ARGUMENT', /Tensor.wrap takes an array/));
});

test("changing the caller's shape or LoD afterwards changes nothing", () => {
  const [shape, lod] = [[2], [[0, 2]]];
  const tensor = Tensor.wrap(new Float32Array(2), shape, { lod });
  shape[0] = lod[0][1] = 9;
  assert.deepEqual([tensor.shape, tensor.lod], [[2], [[0, 2]]]);
  assert.throws(() => (tensor.shape[0] = 9), TypeError);
});

test('bad descriptions name the field, the value and the limit', () => {
  const six = new Float32Array(6);
  const refused = (action, pattern, details) =>
    assert.throws(action, failure('INVALID_ARGUMENT', pattern, details));
  refused(() => Tensor.wrap(six, [2, 2]), /float32 \[2, 2\] takes 16 bytes/, { value: 24, limit: 16 });
  refused(() => Tensor.wrap(six, [-2, -3]), /shape\[0\] is -2/);
  refused(() => Tensor.wrap(six, [1.5, 4]), /shape\[0\] is 1.5/);
  refused(() => Tensor.wrap(six, 6), /array of dimensions/);
  refused(() => Tensor.wrap([1, 2]), /typed array/);
  refused(() => Tensor.wrap(six, [6], { dtype: 'int32' }), /Int32Array/);
  refused(() => Tensor.wrap(new Uint8Array(9).subarray(1), [2], { dtype: 'float32' }), /byteOffset is 1/);
  refused(() => Tensor.wrap(six, [6], { lod: [0, 6] }), /lod\[0\] is 0/);
  refused(() => Tensor.wrap(six, [6], { lod: [[0, 4, 3]] }), /lod\[0\]\[2\] is 3/, { limit: 4 });
  refused(() => Tensor.zeros('float', [1]), /dtype is "float"/);
  refused(() => Tensor.zeros('float32', [2 ** 40, 2 ** 40, 0]), /overflows/);
  refused(() => new Tensor('float32', six, [6]), /Tensor.wrap/);
  assert.throws(
    () => Tensor.zeros('float32', Array(65).fill(1)),
    failure('LIMIT_EXCEEDED', /65/, { limit: 64 }),
  );
  assert.throws(
    () => Tensor.zeros('float32', [2 ** 50]),
    ({ code }) => ['LIMIT_EXCEEDED', 'OUT_OF_MEMORY'].includes(code),
  );
  assert.throws(() => Tensor.zeros('float32', [1], { device: 'cuda:99' }), failure('DEVICE', /"cuda:99"/));
});

test('a disposed or transferred tensor says so, and a wrapped array is left alone', () => {
  const data = Float32Array.of(1, 2);
  const [disposed, transferred] = [Tensor.wrap(data), Tensor.wrap(data)];
  disposed[Symbol.dispose]();
  assert.deepEqual([...data], [1, 2]);
  detach(data.buffer);
  for (const tensor of [disposed, transferred]) {
    assert.throws(() => tensor.data, failure('BUFFER_DETACHED', /float32 \[2\]/));
    assert.equal(String(tensor), 'Tensor float32 [2] (disposed)');
  }
});

test('equals compares bits, type and LoD; clone copies', () => {
  const of = (values, ...rest) => Tensor.wrap(Float32Array.from(values), ...rest);
  const tensor = of([NaN, 0], [2], { lod: [[0, 2]] });
  const copy = kept(tensor.clone());
  assert.ok(copy.equals(tensor) && copy.data.buffer !== tensor.data.buffer);
  for (const other of [
    of([NaN, -0], [2], tensor),
    of([NaN, 0], [2, 1], tensor),
    of([NaN, 0]),
    of([NaN, 0], [2], { lod: [[0, 1]] }),
    null,
  ]) {
    assert.equal(tensor.equals(other), false);
  }
});

test('selected rows are checked against their values and height', () => {
  const values = counting([2, 2]);
  const rows = BigInt64Array.of(2n ** 60n, 0n);
  assert.equal(new SelectedRows(values, rows, 2n ** 61n).rows, rows);
  assert.throws(
    () => new SelectedRows(values, [1], 5),
    failure('INVALID_ARGUMENT', /rows.length is 1/, { limit: 2 }),
  );
  assert.throws(
    () => new SelectedRows(values, [1, 5], 5),
    failure('INVALID_ARGUMENT', /rows\[1\] is 5/, { limit: 5n }),
  );
  assert.throws(() => new SelectedRows(values, [1, 2n ** 64n], 5), failure('INVALID_ARGUMENT', /rows\[1\]/));
  assert.throws(() => new SelectedRows(values, [0, 0], -1), failure('INVALID_ARGUMENT', /height/));
  assert.throws(
    () => new SelectedRows(Tensor.zeros('bool', []), [], 1),
    failure('INVALID_ARGUMENT', /scalar/),
  );
  assert.equal(new SelectedRows(values, [0, 1], 5).equals(new SelectedRows(values, [1, 0], 5)), false);
  assert.equal(new SelectedRows(values, [0, 1], 5).equals(new SelectedRows(values, [0, 1], 6)), false);
});

test('printing is readable and bounded', () => {
  const printed = [
    [
      Tensor.wrap(Float32Array.of(0.1, -0, NaN, 1e20)),
      'Tensor float32 [4] [0.1, -0, NaN, 100000000000000000000]',
    ],
    [Tensor.wrap(Float64Array.of(3.5), []), 'Tensor float64 [] 3.5'],
    [
      Tensor.wrap(Uint16Array.of(0x3800, 0x7bff), [2], { dtype: 'float16' }),
      'Tensor float16 [2] [0.5, 65504]',
    ],
    [
      Tensor.wrap(Float32Array.of(1, -2, 3, 4), [2], { dtype: 'complex64' }),
      'Tensor complex64 [2] [1-2i, 3+4i]',
    ],
    [
      Tensor.wrap(BigInt64Array.of(2n ** 62n), [1], { lod: [[0, 1]] }),
      'Tensor int64 [1] lod [[0, 1]] [4611686018427387904]',
    ],
    [RECORDED['fluid-bool'][1], 'Tensor bool [4] [true, false, false, true]'],
    [RECORDED['fluid-empty-f32'][1], 'Tensor float32 [0, 4] []'],
    [
      counting([2, 100]),
      'Tensor int32 [2, 100]\n[[0, 1, 2, ..., 97, 98, 99],\n [100, 101, 102, ..., 197, 198, 199]]',
    ],
    [new SelectedRows(counting([1, 2]), [7], 10), 'SelectedRows [7] of 10: Tensor int32 [1, 2] [[0, 1]]'],
    [new NcclId(Uint8Array.of(1, 255)), 'NcclId(2 bytes) <01ff>'],
  ];
  for (const [variable, text] of printed) assert.equal(inspect(variable), text);
  assert.ok(String(kept(Tensor.zeros('uint8', Array(22).fill(2)))).length < 10_000);
});

test.run();
