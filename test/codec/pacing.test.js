// Every reader that a socket feeds pauses in a long message, and charges what the result holds. Nothing here is timed:
// the clock is made to end each time slice at once, and the pauses are counted.
import assert from 'node:assert/strict';
import { performance } from 'node:perf_hooks';
import { Channel, Server } from 'tensorwire/rpc';
import { Filling } from '../../dist/schema/payload/filling.js';
import { fluidReader, voidReader } from '../../dist/services/paddle/codec/fluid-decode.js';
import { MESSAGE_LIMITS } from '../../dist/schema/payload/limits.js';
import { multiVariableReader } from '../../dist/services/paddle/codec/multi-variable.js';
import { psDataReader } from '../../dist/services/paddle/codec/ps-command.js';
import { rawReader } from '../../dist/schema/payload/raw.js';
import { servingReplyReader, servingRequestReader } from '../../dist/services/paddle/codec/serving.js';
import { faultFrom } from '../../dist/services/transfer/faults.js';
import { readIncarnation } from '../../dist/services/transfer/rendezvous/remote.js';
import { fileOf } from '../support/commands.js';
import { defer, failure, test, unhex } from '../support/harness.js';
import { pipePair } from '../support/pipes.js';
import { runModule } from '../support/processes.js';
import { listening } from '../support/rpc.js';
import { schemaOf } from '../support/schemas.js';

const SOURCE = `syntax = "proto3"; import "tensorwire.proto";
  service S { rpc Echo(M) returns (M); }
  message Row { int32 n = 1; string name = 2; repeated int32 ids = 3; }
  message M {
    string text = 1; bytes blob = 2; repeated Row rows = 3; repeated int64 ids = 4; repeated float floats = 5;
    repeated bool flags = 6; repeated string words = 7; map<int32, bytes> table = 8;
  }
  message Batch { repeated tensorwire.TensorInfo tensors = 1; }`;
const [N, MIB] = [100_000, 1 << 20];

const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >> 7)]);
const times = (count, bytes) => Buffer.alloc(count * bytes.length, bytes);
const listOf = (count, make) => Array.from({ length: count }, (_, index) => make(index));

function field(id, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([...varint(8 * id + 2), ...varint(body.length)]), body]);
}

/** For the time slice alone, the clock jumps whenever it is read. */
const clock = { reads: 0, now: performance.now.bind(performance) };
performance.now = () => (new Error().stack.includes('time-slice') ? 1000 * ++clock.reads : clock.now());

/** Runs a reader as a connection does, with no attachment. */
async function receive(reader, bytes, { onPause, charge } = {}) {
  const cost = { pauses: 0, bytes: 0, heapBytes: 0 };
  const account = {
    charge(size, heapBytes) {
      charge?.(cost);
      cost.bytes += size;
      cost.heapBytes += heapBytes;
    },
  };
  const filling = new Filling(reader, bytes, 0, { limits: MESSAGE_LIMITS, warmBytes: 0, account });
  for (let next; (next = filling.next()); cost.pauses++) {
    onPause?.();
    await next;
  }
  return { value: filling.take(), ...cost };
}

const MESSAGES = {
  text: () => ({ text: 'a'.repeat(8 * MIB) }),
  'wide text': () => ({ text: `${'a'.repeat(4 * MIB)}€` }),
  blob: () => ({ blob: new Uint8Array(8 * MIB) }),
  rows: () => ({ rows: listOf(N / 2, (n) => ({ n, name: `row ${n}` })) }),
  ids: () => ({ ids: new BigInt64Array(3 * N).fill(1n) }),
  flags: () => ({ flags: Array(3 * N).fill(true) }),
  words: () => ({ words: listOf(N, (n) => `word ${n}`) }),
  table: () => ({ table: new Map(listOf(N / 4, (n) => [n, Uint8Array.of(n)])) }),
};

/** An async function keeps what it has passed as an argument alive, so the message is made in one that ends. */
const encodedAside = (M, make) => M.encode(make());

function memoryInUse() {
  globalThis.gc();
  globalThis.gc();
  return process.memoryUsage();
}

for (const [name, make] of Object.entries(MESSAGES)) {
  test(`${name}: pauses in every content type, and gives what decode does`, async () => {
    const M = schemaOf({ 'a.proto': SOURCE }).message('M');
    const message = M.decode(M.encode(make()));
    for (const [number, contentType] of ['protobuf', 'json', 'proto-json'].entries()) {
      const { value, pauses } = await receive(M.reader(number), M.encode(message, contentType));
      assert.ok(pauses >= 8, `${contentType}: ${pauses} pauses`);
      assert.ok(Buffer.compare(M.encode(value.message), M.encode(message)) === 0, contentType);
    }
  });

  test(`${name}: is charged about what it holds`, async () => {
    const M = schemaOf({ 'a.proto': SOURCE }).message('M');
    const encoded = encodedAside(M, make);
    const before = memoryInUse();
    const { value, bytes, heapBytes } = await receive(M.reader(0), encoded);
    const after = memoryInUse();
    const heap = after.heapUsed - before.heapUsed;
    const all = heap + after.arrayBuffers - before.arrayBuffers;
    assert.ok(value.message && encoded);
    for (const [charged, held] of [
      [heapBytes, heap],
      [bytes, all],
    ])
      assert.ok(
        charged > 0.8 * held - MIB / 2 && charged < 2.5 * held + MIB,
        `${charged} charged for ${held}`,
      );
  });
}

test(
  "layouts and Paddle's codecs pause, and charge for what they keep",
  async () => {
    const schema = schemaOf({ 'a.proto': SOURCE });
    const [M, Batch] = ['M', 'Batch'].map((name) => schema.message(name).reader(0));
    const unknown = times(N, unhex('f80700'));
    const offsets = field(1, Buffer.alloc(N));
    const info = (name, ...more) => field(1, field(1, name), field(2, 'uint8'), field(3, [0]), ...more);
    const strings = field(1, times(N, field(9, 'ab')), unhex('5014'), field(11, varint(N)));
    const integers = field(1, field(1, Buffer.alloc(N)), field(11, varint(N)));
    const cases = {
      'unknown fields': [M, unknown, 3 * N],
      'an unknown group': [M, Buffer.concat([unhex('7b'), unknown, unhex('7c')]), 3 * N],
      'many tensors': [Batch, Buffer.concat(listOf(5000, (n) => info(`t${n}`))), 5000 * 600],
      'a LoD': [Batch, info('x', field(4, offsets)), 8 * N],
      raw: [rawReader, Buffer.alloc(8 * MIB), 8 * MIB],
      void: [voidReader, unknown, 0],
      Fluid: [fluidReader(false), unknown, 0],
      'many names': [
        multiVariableReader(),
        Buffer.concat([field(1, 'm'), times(60_000, field(3, 'w'))]),
        MIB,
      ],
      'a command': [psDataReader, Buffer.concat([unhex('0800'), field(3, Buffer.alloc(8 * MIB))]), 8 * MIB],
      "Serving's strings": [servingRequestReader, strings, 8 * N],
      "Serving's integers": [servingReplyReader(), field(1, integers), 8 * N],
    };
    for (const [name, [reader, message, least]] of Object.entries(cases)) {
      const { value, pauses, bytes } = await receive(reader, message);
      for (const tensor of value?.tensors?.values() ?? []) tensor.dispose?.();
      assert.ok(pauses >= 5 && bytes >= least, `${name}: ${pauses} pauses, ${bytes} bytes`);
    }
  },
  { leavesGarbage: true },
);

test("a short message outlasts the reuse of the socket's buffer during a pause", async () => {
  const M = schemaOf({ 'a.proto': SOURCE }).message('M');
  for (const [number, contentType] of ['protobuf', 'json'].entries()) {
    const message = { rows: listOf(number ? 2500 : 6000, (n) => ({ n, name: 'r' })), text: 'end' };
    const bytes = M.encode(message, contentType);
    const expected = M.decode(bytes, contentType);
    const { value, pauses } = await receive(M.reader(number), bytes, { onPause: () => bytes.fill(0xff) });
    assert.ok(bytes.length <= 65536 && pauses > 0);
    assert.deepEqual(value.message, expected);
  }
});

test('an account with no room stops a message early', async () => {
  const M = schemaOf({ 'a.proto': SOURCE }).message('M');
  const charge = ({ bytes }) => assert.ok(bytes < MIB, `full at ${Math.floor(bytes / MIB)} MiB`);
  for (const make of [MESSAGES.text, MESSAGES.rows])
    await assert.rejects(receive(M.reader(0), M.encode(make()), { charge }), /full at 1 MiB/);
});

test('a list that could not grow without stopping the loop is refused from a socket only', async () => {
  const M = schemaOf({ 'a.proto': SOURCE }).message('M');
  const bytes = field(6, Buffer.alloc(4 * MIB + 1));
  await assert.rejects(
    receive(M.reader(0), bytes),
    failure('LIMIT_EXCEEDED', /M.flags.*list/, { limit: 4 * MIB }),
  );
  assert.equal(M.decode(bytes).flags.length, 4 * MIB + 1);
});

test('one message takes at most a quarter of the heap', async () => {
  const program = `
    import { loadProto } from 'tensorwire/rpc';
    const M = loadProto(${JSON.stringify(fileOf(SOURCE, 'a.proto'))}).message('M');
    for (const rows of [1e4, 1e7]) {
      try { console.log(M.decode(Buffer.alloc(2 * rows, '1a00', 'hex')).rows.length); }
      catch ({ message }) { console.log(message); }
    }`;
  const { stdout, stderr } = await runModule(program, ['--max-old-space-size=64']);
  assert.match(stdout, /^10000\nM.rows.*a quarter of the heap/, stderr);
});

test("a server answers others while it reads one client's long message", async () => {
  const service = schemaOf({ 'a.proto': SOURCE }).service('S');
  const order = [];
  const Echo = ({ message }) => (order.push(message.text), { message: { text: `${message.rows.length}` } });
  const address = await listening(new Server().addService(service, { Echo }));
  const [slow, quick] = [0, 1].map(() => new Channel(address, { timeoutMs: 60_000 }));
  for (const channel of [slow, quick]) defer(() => channel.close());
  await quick.client(service).Echo({ text: 'first' });
  const { reads } = clock;
  const long = slow.call('S', 'Echo', Buffer.concat([field(1, 'long'), times(3 * N, field(3))]));
  while (clock.reads < reads + 10) await new Promise(setImmediate);
  await quick.client(service).Echo({ text: 'short' });
  assert.deepEqual(Buffer.from((await long).message), field(1, `${3 * N}`));
  assert.deepEqual(order, ['first', 'short', 'long']);
});

test('a pipe pauses in a long descriptor', async () => {
  const [client, server] = await pipePair();
  const { reads } = clock;
  const payloads = listOf(40_000, (n) => ({ data: new Uint8Array(0), metadata: `p${n}` }));
  const [, descriptor] = await Promise.all([client.write({ payloads }), server.readDescriptor()]);
  assert.ok(clock.reads >= reads + 10, `${clock.reads - reads} reads of the clock`);
  assert.equal(descriptor.payloads.at(-1).metadata, 'p39999');
});

test("a rendezvous's texts, which are read with no pause, are short", () => {
  const long = `{"code": "IO", "more": [${'{},'.repeat(N)}{}]}`;
  assert.throws(() => faultFrom(long), failure('LIMIT_EXCEEDED', /metadata/, { value: long.length }));
  assert.throws(() => readIncarnation(times(N, unhex('0801'))), failure('LIMIT_EXCEEDED', /status/));
});

test.run();
