import assert from 'node:assert/strict';
import { IOBuf, memoryStats, NcclId, SelectedRows, Tensor } from 'tensorwire';
import { decodeVariable, encodeVariable } from 'tensorwire/paddle';
import { detach, failure, fixture, hex, kept, test, unhex } from '../support/harness.js';
import { decode, record } from '../support/oracle.js';
import { parsePieces } from '../support/parse.js';
import { DTYPES, everyKind, floats, pattern, RECORDED } from '../support/samples.js';

function encoded(...args) {
  const result = encodeVariable(...args);
  kept(result.attachment);
  return result;
}

function roundTrip(value, encodeOptions, decodeOptions) {
  const { message, attachment } = encoded('v', value, encodeOptions);
  return kept(decodeVariable(message, attachment, decodeOptions).value);
}

const filled = (shape, value, options) =>
  Tensor.wrap(new Float32Array(shape.reduce((a, b) => a * b)).fill(value), shape, options);

test("the dense case of Paddle's own test has Paddle's bytes, irregular LoD and all", () => {
  const tensor = filled([512, 8, 4, 2], 31.9, { lod: [[1, 3, 8]] });
  const { message, attachment } = encoded('myvar', tensor);
  assert.equal(hex(message), '0a056d79766172180522058004080402280132050a03010308');
  assert.equal(hex(attachment), `080000000000020000000000${'3333ff41'.repeat(32768)}`);
  assert.ok(roundTrip(tensor).equals(tensor));
  assert.throws(
    () => roundTrip(tensor, {}, { strictLod: true }),
    failure('BAD_VARIABLE', /lod\[0\]\[0\] is 1/, { limit: 0 }),
  );
  assert.throws(
    () => roundTrip(tensor, { strictLod: true }),
    failure('INVALID_ARGUMENT', /lod\[0\]\[0\] is 1/),
  );
});

test("the SelectedRows case of Paddle's own test has Paddle's bytes", () => {
  const rows = BigInt64Array.from({ length: 564 }, (_, index) => BigInt(index));
  const selected = new SelectedRows(filled([564, 128], 32.7), rows, 1000);
  const { message, attachment } = encoded('myvar', selected);
  assert.equal(hex(message), '0a056d79766172100118052204b404800138e807');
  assert.equal(
    hex(attachment),
    `080000000068040000000000${'cdcc0242'.repeat(564 * 128)}09000000a011000000000000${hex(rows.buffer)}`,
  );
  assert.ok(roundTrip(selected).equals(selected));
});

for (const [recording, [name, value, options]] of Object.entries(RECORDED)) {
  test(`${recording} decodes to its variable, and we encode the same bytes`, () => {
    const [push, fetch] = parsePieces(fixture(`brpc/${recording}.client.bin`)).frames;
    const [, reply] = parsePieces(fixture(`brpc/${recording}.server.bin`)).frames;
    for (const { message, attachment } of [push, reply]) {
      const decoded = decodeVariable(message, attachment, { strictLod: true });
      assert.ok(decoded.name === name && decoded.value.equals(value));
    }
    const ours = encoded(name, value, options);
    assert.deepEqual([hex(ours.message), hex(ours.attachment)], [hex(push.message), hex(push.attachment)]);
    assert.equal(decodeVariable(push.message, push.attachment).trainerId, options?.trainerId ?? 0);
    assert.equal(decodeVariable(fetch.message).outName, name);
  });
}

test('a barrier is a name with no value', () => {
  const [{ message }] = parsePieces(fixture('brpc/fluid-barrier.client.bin')).frames;
  assert.deepEqual(decodeVariable(message), {
    name: 'BATCH_BARRIER@RECV',
    value: undefined,
    outName: '',
    trainerId: 0,
    tableName: '',
    profile: 0,
  });
  assert.equal(hex(encoded('BATCH_BARRIER@RECV').message), hex(message));
});

test('the other fields are written as protobufjs reads them', () => {
  const fields = { outName: 'o', trainerId: 2 ** 40, tableName: 't', profile: 2 };
  const { message } = encoded('n', undefined, fields);
  assert.deepEqual(decode('VariableMessage', message), {
    varname: 'n',
    out_varname: 'o',
    trainer_id: String(2 ** 40),
    table_name: 't',
    profile: '2',
  });
  assert.deepEqual(decodeVariable(message), { name: 'n', value: undefined, ...fields });
});

test('every kind round-trips, from an attachment in one-byte blocks too', () => {
  for (const [name, value] of everyKind()) {
    const { message, attachment } = encoded(name, value, { anyDtype: true });
    const crumbs = kept(new IOBuf());
    for (const byte of attachment.toBytes()) crumbs.appendRef(Uint8Array.of(byte));
    const decoded = decodeVariable(message, crumbs);
    assert.ok(decoded.name === name && decoded.value.equals(value), name);
    assert.equal(crumbs.length, attachment.length);
  }
  assert.deepEqual(
    [
      hex(encoded('id', new NcclId(unhex('abcd'))).message),
      hex(encoded('id', new NcclId(unhex('abcd'))).attachment),
    ],
    ['0a0269641002', '080000000200000000000000abcd'],
  );
});

test("each dtype has Paddle's code, and those that its reader refuses need anyDtype", () => {
  for (const [dtype, [, code]] of Object.entries(DTYPES)) {
    const tensor = Tensor.zeros(dtype, []);
    assert.equal(
      hex(encoded('v', tensor, { anyDtype: true }).message),
      code ? `0a017618${hex([code])}` : '0a0176',
    );
    if (['bool', 'int32', 'int64', 'float32', 'float64'].includes(dtype))
      assert.ok(roundTrip(tensor).equals(tensor));
    else
      assert.throws(
        () => encoded('v', tensor),
        failure('UNSUPPORTED', /anyDtype/, { field: 'dtype', value: dtype }),
      );
  }
});

test('by default a later change shows; with copy it does not, and nothing is borrowed', async () => {
  const selected = new SelectedRows(filled([1, 1], 1), BigInt64Array.of(3n), 10);
  const [shared, copied] = [encoded('v', selected), encoded('v', selected, { copy: true })];
  selected.values.data[0] = 2;
  selected.rows[0] = 4n;
  const seen = ({ message, attachment }, { value } = decodeVariable(message, attachment)) => [
    value.values.data[0],
    value.rows[0],
  ];
  assert.deepEqual(
    [seen(shared), seen(copied)],
    [
      [2, 4n],
      [1, 3n],
    ],
  );
  await copied.attachment.released();
});

test('records may come in either order, and dims need not be packed', () => {
  const attachment = Buffer.concat([record(9, BigInt64Array.of(4n)), record(8, Float32Array.of(1, 2))]);
  const { value } = decodeVariable(unhex('0a0176 1001 1805 2001 2002 3805'), attachment);
  assert.ok(value.equals(new SelectedRows(Tensor.wrap(Float32Array.of(1, 2), [1, 2]), [4], 5)));
});

test("decoding goes into pooled memory, or into the caller's tensor with its LoD", () => {
  const source = Tensor.wrap(pattern(1 << 16), [1 << 14], { dtype: 'float32', lod: [[0, 1 << 14]] });
  assert.ok(roundTrip(source).equals(source));
  assert.equal(memoryStats().liveBytes >= 1 << 16, true);
  const data = new Float32Array(1 << 14);
  const into = Tensor.wrap(data);
  assert.equal(roundTrip(source, {}, { into }), into);
  assert.deepEqual([hex(data.buffer), into.lod], [hex(source.bytes), source.lod]);
  const plain = { type: 'float32', data: new Float32Array(6), dims: [3, 2] };
  assert.equal(roundTrip(RECORDED['fluid-rows-f32'][1], {}, { into: plain }).values.data, plain.data);
});

test('a destination of another type is refused untouched', () => {
  for (const [into, source] of [
    [filled([3], 7), floats(8)],
    [filled([2, 1], 7), floats(8)],
    [filled([2], 7), Tensor.zeros('int32', [2])],
    [filled([2], 7), new NcclId(pattern(8))],
  ]) {
    assert.throws(() => roundTrip(source, {}, { into }), failure('MISMATCH', /into is "float32/));
    assert.ok(into.data.every((value) => value === 7));
  }
});

test('what cannot be encoded is refused, and holds no memory', () => {
  const changed = new SelectedRows(filled([1], 1), [0], 1);
  changed.rows[0] = 1n;
  const gone = floats(8);
  detach(gone.bytes.buffer);
  assert.throws(() => encodeVariable('', floats(8)), failure('INVALID_ARGUMENT', /needs a name/));
  assert.throws(() => encodeVariable('\ud800', floats(8)), failure('INVALID_ARGUMENT', /name/));
  assert.throws(
    () => encodeVariable('é'.repeat(2049), floats(8)),
    failure('LIMIT_EXCEEDED', /4098/, { limit: 4096 }),
  );
  assert.throws(() => encodeVariable('v', changed), failure('INVALID_ARGUMENT', /rows\[0\] is 1/));
  assert.throws(() => encodeVariable('v', gone), failure('BUFFER_DETACHED'));
  assert.throws(
    () => encodeVariable('v', Tensor.zeros('bool', [2 ** 31, 0])),
    failure('LIMIT_EXCEEDED', /dimension/),
  );
  assert.throws(
    () => encodeVariable('v', floats(8), { trainerId: -1 }),
    failure('INVALID_ARGUMENT', /trainerId/),
  );
  assert.throws(() => encodeVariable('v', null), failure('INVALID_ARGUMENT'));
});

test.run();
