// The dtypes that Paddle lacks. Three of them take less than a byte an element.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { encodeVariable } from 'tensorwire/codec';
import { readTensors, writeTensors } from 'tensorwire/files';
import { fuzzVariables } from 'tensorwire/fuzz';
import { shardOf } from 'tensorwire/paddle';
import { failure, hex, kept, scratchFolder, test, unhex } from '../support/harness.js';
import { loadSafetensors } from '../support/safetensors.js';
import { NARROW_FLOATS, pattern } from '../support/samples.js';
import { typeIn } from '../support/schemas.js';

const fours = (bytes, shape) => Tensor.wrap(unhex(bytes), shape, { dtype: 'float4e2m1' });
const everyDType = () =>
  Object.fromEntries(
    Object.entries(NARROW_FLOATS).map(([dtype, [bits]]) => [
      dtype,
      Tensor.wrap(pattern(bits), [2, 4], { dtype }),
    ]),
  );
const SOURCE = `syntax = "proto3"; import "tensorwire.proto";
  message Listed { repeated tensorwire.TensorInfo tensors = 1; }
  message M { bytes data = 1; }`;

function assertTrip(type, tensors) {
  const { message, attachment } = type.pack({}, { tensors });
  const received = type.unpack(message, kept(attachment)).tensors;
  assert.deepEqual([...received.keys()], Object.keys(tensors));
  for (const [name, tensor] of received) assert.ok(kept(tensor).equals(tensors[name]), name);
  return hex(attachment);
}

test('a shape counts elements, and they must fill whole bytes', () => {
  const tensor = fours('2143f7', [2, 3]);
  assert.deepEqual([tensor.size, tensor.byteLength, tensor.data.length], [6, 3, 3]);
  assert.equal(String(tensor), 'Tensor float4e2m1 [2, 3]\n[[0.5, 1, 1.5],\n [2, 6, -6]]');
  assert.deepEqual(fours('2143f7').shape, [6]);
  assert.equal(Tensor.zeros('float6e2m3', [2, 6]).byteLength, 9);
  assert.equal(Tensor.zeros('float6e2m3', [0, 3]).byteLength, 0);
  for (const [dtype, shape, text] of [
    ['float4e2m1', [], /4 bits; it must be whole bytes/],
    ['float6e3m2', [2, 3], /36 bits; it must be whole bytes/],
    ['float4e2m1', [2 ** 27, 2 ** 26], /overflows/],
  ])
    assert.throws(() => Tensor.zeros(dtype, shape), failure('INVALID_ARGUMENT', text));
});

test('safetensors holds them all, and the other formats refuse them by name', async () => {
  const [folder, tensors] = [scratchFolder(), everyDType()];
  const path = join(folder, 'all.safetensors');
  await writeTensors(path, tensors);
  const [stored, read] = [loadSafetensors(path), await readTensors(path)];
  for (const [dtype, [bits, code]] of Object.entries(NARROW_FLOATS)) {
    assert.deepEqual(stored[dtype], [code, [2, 4], Buffer.from(pattern(bits))]);
    assert.ok(read.get(dtype).equals(tensors[dtype]), dtype);
    for (const name of ['w.npy', 'w.tensor', 'w.pdiparams']) {
      const refusal = failure('UNSUPPORTED', new RegExp(`cannot hold "w": it is ${dtype}`));
      await assert.rejects(writeTensors(join(folder, name), { w: tensors[dtype] }), refusal);
    }
  }
});

test("Paddle's codecs refuse them, and rows that share a byte are not split", () => {
  for (const tensor of Object.values(everyDType()))
    for (const anyDtype of [false, true])
      assert.throws(
        () => encodeVariable('w', tensor, { anyDtype }),
        failure('UNSUPPORTED', /no code for it/),
      );
  const placement = { w: [1, 0].map((server) => ({ server, rows: 1 })) };
  assert.equal(hex(shardOf(placement, 0, { w: fours('2143', [2, 2]) }).get('w.block1').bytes), '43');
  assert.throws(() => shardOf(placement, 0, { w: fours('2143f7', [2, 3]) }), failure('UNSUPPORTED', /a row/));
});

test('layouts carry them, in the attachment and in a field', () => {
  assertTrip(typeIn(SOURCE, 'Listed'), { ...everyDType(), odd: fours('2143f7', [2, 3]) });
  const describe = () => [{ name: 'w', dtype: 'float4e2m1', shape: [null, 2], field: 'data' }];
  assertTrip(typeIn(SOURCE, 'M', { layouts: { M: { fields: ['data'], describe } } }), {
    w: fours('2143f7', [3, 2]),
  });
});

test('interleaved and open rows must be whole bytes', () => {
  const records = (shape) =>
    typeIn(SOURCE, 'M', {
      layouts: { M: () => [{ interleave: [{ name: 'w', dtype: 'float4e2m1', shape }, { padding: 1 }] }] },
    });
  assert.equal(assertTrip(records([2, 2]), { w: fours('2143', [2, 2]) }), '21004300');
  for (const shape of [
    [2, 3],
    [null, 3],
  ]) {
    const tensors = { w: fours('2143f7', [2, 3]) };
    assert.throws(() => records(shape).pack({}, { tensors }), failure('INVALID_ARGUMENT', /12 bits/));
    assert.throws(() => records(shape).unpack(unhex(''), pattern(5)), failure('BAD_VARIABLE', /12 bits/));
  }
});

test('the fuzzer makes valid variables of them', () => {
  const dtypes = Object.keys(NARROW_FLOATS);
  const made = Array.from(
    fuzzVariables({ dtypes, seed: 1, count: 300 }),
    ([, value]) => (value.values ?? value).dtype,
  );
  assert.deepEqual(new Set(made), new Set(dtypes));
});

test.run();
