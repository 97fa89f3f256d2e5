import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryStats, Tensor } from 'tensorwire';
import { loadProto, rpcError } from 'tensorwire/rpc';
import { batchOf, PROTO, schema } from '../interop/matrix/service.js';
import { failure, hex, kept, scratchFolder, test, unhex } from '../support/harness.js';
import { matrixPair } from '../support/rpc.js';
import { everyKind, floats } from '../support/samples.js';

const Batch = schema.message('Batch');
const PAIR = Tensor.wrap(Float32Array.of(1, 2));
const slot = (more) => ({ label: 'x', kind: 'FLOAT', dims: [2], start: 0, bytes: 8, ...more });
const withLayout = (layout) => loadProto(PROTO, { layouts: { Action: layout } }).message('Action');

test('the ready-made layout carries every dtype and LoD by reference, each placed aligned', async () => {
  const { Relay } = await matrixPair({ sharedMemory: false });
  const tensors = new Map([...everyKind()].filter(([, { kind }]) => kind === 'dense')).set(
    'large',
    floats(8 << 20),
  );
  const copied = memoryStats().bytesCopied;
  const reply = await Relay({}, { tensors });
  assert.deepEqual([...reply.tensors.keys()], [...tensors.keys()]);
  for (const [name, tensor] of reply.tensors) assert.ok(kept(tensor).equals(tensors.get(name)), name);
  assert.ok(memoryStats().bytesCopied - copied < 256 * 1024);
});

test('the ready-made list is replaced by the tensors that are given, and refused without them', () => {
  const folder = scratchFolder();
  const text =
    'syntax = "proto3"; import "tensorwire.proto"; message Own { repeated tensorwire.TensorInfo my_infos = 1; }';
  writeFileSync(join(folder, 'own.proto'), text);
  const Own = loadProto(join(folder, 'own.proto')).message('Own');
  const stale = [{ name: 'old', dtype: 'int8', shape: [3] }];
  const { message, attachment } = Own.pack({ myInfos: stale }, { tensors: { x: PAIR } });
  assert.deepEqual([...Own.unpack(message, kept(attachment)).tensors], [['x', PAIR]]);
  for (const key of ['myInfos', 'my_infos'])
    assert.throws(() => Own.pack({ [key]: stale }), failure('MISMATCH', /tensors\["old"\]/));
  const many = Array.from({ length: 65537 }, () => PAIR);
  assert.throws(() => Own.pack({}, { tensors: many }), failure('LIMIT_EXCEEDED', /65537/));
  assert.throws(() => Own.unpack(Own.encode({}), PAIR.bytes), failure('BAD_VARIABLE', /attachment_size/));
  assert.throws(
    () => Own.unpack(Own.encode({}), undefined, { into: { x: PAIR } }),
    failure('MISMATCH', /into/),
  );
});

test("a reply fills the caller's tensors, and a wrong or unused destination is a mismatch", async () => {
  const { Scale } = await matrixPair();
  const tensors = new Map([['x', PAIR]]);
  const x = Tensor.zeros('float32', [2]);
  assert.equal((await Scale(batchOf(tensors), { tensors, into: { x } })).tensors.get('x'), x);
  assert.deepEqual([...x.data], [2, 4]);
  await assert.rejects(
    Scale(batchOf(tensors), { tensors, into: { x: Tensor.zeros('int32', [2]) } }),
    failure('MISMATCH', /into\["x"\]/),
  );
  await assert.rejects(
    Scale(batchOf(tensors), { tensors, into: { y: x } }),
    failure('MISMATCH', /no such tensor/),
  );
});

test('what a message claims is checked before anything is placed, and fails that call alone', async () => {
  const { channel, Act } = await matrixPair();
  const cases = [
    [[slot({ dims: [-2] })], /tensor "x": shape\[0\] is -2/],
    [[slot({ dims: Array(3).fill(2 ** 31 - 1) })], /overflows/],
    [[slot({ bytes: 9 })], /byteLength is 9; float32 \[2\] takes 8 bytes/],
    [
      [slot({ dims: [2 ** 30], bytes: 2 ** 32 })],
      /attachment_size is 8; the message describes 4294967296 bytes/,
    ],
    [[slot({ kind: 9 })], /dtype is undefined/],
    [[slot({ start: 2n ** 64n - 1n })], /offset is 18446744073709551615/],
    [[slot(), slot({ label: 'y', start: 4 })], /offset is 4; it must be an integer of 8 or more/],
    [[slot(), slot({ start: 8 })], /it comes twice/],
    [[], /attachment_size is 8; the message describes 0 bytes/],
  ];
  for (const [slots, text] of cases) {
    await assert.rejects(
      channel.call('Matrix', 'Scale', Batch.encode({ slots }), { attachment: PAIR.bytes }),
      failure('REMOTE', text, { rpcCode: 1003 }),
    );
  }
  await Act({});
});

test('a sender whose tensors differ from its message is refused', () => {
  const cases = [
    [{}, /tensors\["x"\] is undefined; the message describes float32 \[2\]/, 'MISMATCH'],
    [{ x: Tensor.zeros('float32', [1, 2]) }, /is "float32 \[1, 2\]"/, 'MISMATCH'],
    [{ x: Tensor.wrap(PAIR.data, [2], { lod: [[0, 2]] }) }, /lod.*would be lost/, 'MISMATCH'],
    [{ x: PAIR, y: PAIR }, /tensors is "y"/, 'INVALID_ARGUMENT'],
  ];
  for (const [tensors, text, code] of cases)
    assert.throws(() => Batch.pack({ slots: [slot()] }, { tensors }), failure(code, text));
  assert.throws(
    () => schema.message('Action').pack({}, { tensors: [PAIR] }),
    failure('INVALID_ARGUMENT', /no layout/),
  );
});

test('length prefixes and padding are written, and checked or skipped', () => {
  const Action = withLayout(function* () {
    yield { dtype: 'float32', shape: [2], lengthPrefix: 'u64le' };
    yield { padding: 3 };
    yield { dtype: 'uint8', shape: [1], lengthPrefix: 'u32be' };
  });
  const wire = '0800000000000000 0000803f00000040 000000 00000001 07';
  const { message, attachment } = Action.pack({}, { tensors: [PAIR, Tensor.wrap(Uint8Array.of(7))] });
  assert.equal(hex(kept(attachment)), hex(unhex(wire)));
  assert.deepEqual(
    [...Action.unpack(message, attachment).tensors].map(([name, { data }]) => [name, ...data]),
    [
      ['0', 1, 2],
      ['1', 7],
    ],
  );
  assert.throws(
    () => Action.unpack(message, unhex(wire.replace('00000001', '00000100'))),
    failure('BAD_VARIABLE', /the length before tensor "1" is 256/),
  );
});

test('a layout that throws, or never ends, refuses the message', () => {
  const endless = function* () {
    for (;;) yield { padding: 0 };
  };
  assert.throws(
    () => withLayout(({ no }) => no.such).unpack(unhex('')),
    failure('BAD_VARIABLE', /the layout: /),
  );
  assert.throws(() => withLayout(endless).unpack(unhex('')), failure('LIMIT_EXCEEDED'));
  assert.throws(
    () => loadProto(PROTO, { layouts: { Bach: endless } }),
    failure('NOT_FOUND', /did you mean "matrix.Batch"/),
  );
});

test("a bug in a layout is marked as the layout's, and keeps its cause", () => {
  const cause = new RangeError('a secret');
  const fail = () => {
    throw cause;
  };
  const late = function* () {
    yield { dtype: 'uint8', shape: [0] };
    fail();
  };
  const inGetter = () => [Object.defineProperty({ name: 'x', shape: [0] }, 'dtype', { get: fail })];
  const marked = (code) => failure(code, /a secret/, { field: 'layout', cause });
  for (const layout of [fail, late, inGetter]) {
    assert.throws(() => withLayout(layout).unpack(unhex('')), marked('BAD_VARIABLE'));
    assert.throws(() => withLayout(layout).pack({}), marked('INVALID_ARGUMENT'));
  }
  assert.throws(
    () => withLayout({ describe: () => [], annotate: fail }).pack({}, { tensors: [PAIR] }),
    marked('INVALID_ARGUMENT'),
  );
  const refuse = () => {
    throw rpcError(4000, 'no such model');
  };
  assert.throws(
    () => withLayout(refuse).unpack(unhex('')),
    (error) => error.field !== 'layout' && error.errorText === 'no such model',
  );
});

test.run();
