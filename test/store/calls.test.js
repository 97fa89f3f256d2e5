import assert from 'node:assert/strict';
import { readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { memoryStats, NcclId, SelectedRows, Tensor } from 'tensorwire';
import { writeTensors } from 'tensorwire/files';
import { Channel, Server } from 'tensorwire/rpc';
import { StoreServer } from 'tensorwire/store';
import { DTYPE_NAMES } from '../../dist/core/tensor/dtype.js';
import { scratch } from '../support/commands.js';
import { failure, kept, test } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { assertHolds, filled, KiB, MiB, pulled, random, storeClient, storePair } from '../support/store.js';
import { shmAddress } from '../support/transports.js';

test('every dtype and kind of tensor comes back, in order, with the metadata', async () => {
  const { client } = await storePair();
  const tensors = Object.fromEntries(DTYPE_NAMES.map((dtype) => [dtype, Tensor.zeros(dtype, [3, 8])]));
  for (const { bytes } of Object.values(tensors)) bytes.set(random(bytes.length).bytes);
  Object.assign(tensors, {
    scalar: Tensor.wrap(Float64Array.of(-0), []),
    empty: Tensor.zeros('float32', [4, 0]),
    '': filled(1, 1),
    '层/../\x1b': filled(2, 2),
    words: Tensor.wrap(Int32Array.of(1, 2, 3), [3], { lod: [[0, 1, 3]] }),
    rows: new SelectedRows(Tensor.wrap(Float32Array.of(1, 2), [2, 1]), [2n ** 60n, 0n], 2n ** 61n),
  });
  const metadata = new Map([
    ['z', 'first'],
    ['1', ''],
    ['__proto__', '\u{1f600}'],
  ]);
  await client.push('m', tensors, { metadata, checksum: true });
  const model = await assertHolds(client, 'm', tensors, { checksum: true });
  assert.deepEqual([...model.metadata], [...metadata]);
  assert.equal(model.tensorCount, Object.keys(tensors).length);
  await assertHolds(client, 'm', tensors, { into: (await pulled(client, 'm')).tensors });
});

test('a tensor over the frame limit needs no option, and is not copied on a socket', async () => {
  const { client } = await storePair({}, { sharedMemory: false });
  const big = random(150 * MiB + 3);
  const before = memoryStats().bytesCopied;
  await client.push('m', { big });
  await assertHolds(client, 'm', { big });
  assert.ok(memoryStats().bytesCopied - before < 3 * MiB);
});

test("ranges keep under whichever end's limit is lower", async () => {
  const tensors = Object.fromEntries(Array.from({ length: 300 }, (_, n) => [`layer.${n}`, random(n * 7)]));
  tensors.big = random(100 * KiB);
  for (const limits of [
    [{ maxBodySize: 2 * KiB }, {}],
    [{}, { maxBodySize: 2 * KiB }],
  ]) {
    const { client } = await storePair(...limits);
    await client.push('m', tensors, { checksum: true });
    await assertHolds(client, 'm', tensors, { checksum: true });
    for (let n = 0; n < 100; n++) await client.push(`model ${n}`, {});
    assert.equal((await client.list()).length, 101);
  }
});

test('150,000 small tensors go in a few hundred calls', async () => {
  let calls = 0;
  const { client } = await storePair({ interceptors: [(_, next) => (calls++, next())] });
  const values = Int32Array.from({ length: 150_000 }, (_, n) => n);
  const tensors = Array.from(values, (n) => [
    `model.experts.${n}.weight`,
    Tensor.wrap(values.subarray(n, n + 1)),
  ]);
  await client.push('m', tensors);
  assert.ok(calls < 400, `${calls} calls`);
  await assertHolds(client, 'm', Object.fromEntries(tensors));
});

test('a small call waits behind one range at most, however many transfers there are', async () => {
  const log = [];
  const interceptors = [({ method }, next) => (log.push(method), next())];
  const { client } = await storePair({ interceptors, maxBodySize: MiB }, { sharedMemory: false });
  const w = random(24 * MiB);
  await client.push('a', { w });
  const state = { busy: true };
  const transfers = [
    client.push('b', { w }),
    client.push('c', { w }),
    pulled(client, 'a'),
    pulled(client, 'a'),
  ];
  const all = Promise.all(transfers).finally(() => (state.busy = false));
  const overtakers = [];
  while (state.busy) {
    const from = log.length;
    await client.list();
    const ahead = log.slice(from, log.indexOf('ListModels', from));
    overtakers.push(ahead.filter((method) => method === 'Write' || method === 'Read').length);
  }
  await all;
  assert.equal(Math.max(...overtakers), 1);
});

test('a pull takes names and patterns, and each must match', async () => {
  const { client } = await storePair();
  const names = ['h.0.w', 'h.0.b', 'h.10.w', 'out', 'a*', 'ab'];
  await client.push('m', Object.fromEntries(names.map((name, n) => [name, filled(4, n)])));
  const selected = async (...selectors) => [
    ...(await pulled(client, 'm', { names: selectors })).tensors.keys(),
  ];
  assert.deepEqual(await selected('out', 'h.0.b', 'out'), ['out', 'h.0.b']);
  assert.deepEqual(await selected('h.*.w'), ['h.0.w', 'h.10.w']);
  assert.deepEqual(await selected(/^h\.0/g, '*t'), ['h.0.w', 'h.0.b', 'out']);
  assert.deepEqual(await selected('a*'), ['a*']);
  assert.deepEqual(await selected(), []);
  for (const name of ['nope', 'out*t', /x/])
    await assert.rejects(selected('out', name), failure('NOT_FOUND', /has no tensor/, { value: name }));
  await assert.rejects(client.pull('other'), failure('NOT_FOUND', /no model "other"/, { field: 'model' }));
  const { tensors } = await client.describe('m', { names: ['out'] });
  assert.deepEqual(tensors, [{ name: 'out', dtype: 'uint8', shape: [4], lod: [], byteLength: 4 }]);
});

test('`into` is filled in place, and is checked before any of it is written', async () => {
  const { client, server } = await storePair({ maxBodySize: 64 * KiB });
  const words = Tensor.wrap(Int32Array.of(1, 2), [2], { lod: [[0, 2]] });
  const tensors = { a: random(MiB), words, b: random(8) };
  await client.push('m', tensors);
  const { storedBytes } = server;
  const into = { a: filled(MiB, 0), words: Tensor.zeros('int32', [2]) };
  for (const [wrong, text] of [
    [{ b: filled(9, 0) }, /into\["b"\] is "uint8 \[9\]"/],
    [{ c: filled(1, 0) }, /into is "c"/],
  ])
    await assert.rejects(client.pull('m', { into: { ...into, ...wrong } }), failure('MISMATCH', text));
  assert.ok(into.a.equals(filled(MiB, 0)));
  const model = await pulled(client, 'm', { into });
  assert.equal(model.tensors.get('a'), into.a);
  for (const [name, tensor] of model.tensors) assert.ok(tensor.equals(tensors[name]), name);
  assert.equal(server.storedBytes, storedBytes);
});

test('tensors may be disposed of as soon as push returns its promise', async () => {
  const { client } = await storePair();
  const w = Tensor.zeros('uint8', [40 * MiB]);
  w.data.fill(7);
  const pushing = client.push('m', { w });
  w.dispose();
  await pushing;
  await assertHolds(client, 'm', { w: filled(40 * MiB, 7) });
});

test('at a shm:// address neither end can change the other afterwards', async () => {
  const { client } = await storePair({ listen: { address: shmAddress() } });
  const w = kept(Tensor.zeros('uint8', [MiB], { shared: true }));
  await client.push('m', { w });
  w.data.fill(1);
  (await pulled(client, 'm')).tensors.get('w').data.fill(2);
  await assertHolds(client, 'm', { w: filled(MiB, 0) });
});

test('a file goes there and back byte for byte, with progress', async () => {
  const { client } = await storePair({ maxBodySize: 64 * KiB });
  const [path, out] = [scratch(), scratch()];
  const tensors = { z: Tensor.wrap(Float64Array.of(1)), a: random(MiB), none: filled(0, 0) };
  await writeTensors(path, tensors, { metadata: { format: 'pt' } });
  for (const move of [client.pushFile.bind(client, 'm', path), client.pullFile.bind(client, 'm', out)]) {
    const seen = [];
    await move({ checksum: true, onProgress: (...progress) => seen.push(progress) });
    assert.ok(seen.length > 16);
    assert.deepEqual(seen.at(-1), [MiB + 8, MiB + 8]);
  }
  assert.ok(readFileSync(out).equals(readFileSync(path)));
});

test('a file that is saved over during its push commits nothing', async () => {
  const { client } = await storePair({ maxBodySize: 64 * KiB });
  const path = scratch();
  await writeTensors(path, { a: filled(MiB, 1), b: filled(MiB, 1) });
  utimesSync(path, 0, 0);
  const next = readFileSync(path).fill(2, KiB);
  const onProgress = () => writeFileSync(path, next, { flag: 'r+' });
  await assert.rejects(
    client.pushFile('m', path, { onProgress }),
    failure('IO', /has changed since it was opened/),
  );
  assert.deepEqual(await client.list(), []);
});

test('it can share a server and a channel, whose interceptors see its calls', async () => {
  const seen = new Set();
  const address = await listening(new Server().addService(new StoreServer()));
  const channel = new Channel(address, { interceptors: [({ method }, next) => (seen.add(method), next())] });
  const client = storeClient(channel);
  await client.push('m', { w: filled(MiB, 1) });
  await assertHolds(client, 'm', { w: filled(MiB, 1) });
  channel.close();
  assert.ok(seen.has('Write') && seen.has('Read'));
});

test('wrong arguments are refused by name', async () => {
  const { client, server } = await storePair();
  for (const [field, attempt] of [
    ['model', () => client.push('', {})],
    ['model', () => client.pull(7)],
    ['tensors', () => client.push('m', { id: new NcclId(new Uint8Array(4)) })],
    ['metadata["n"]', () => client.push('m', { w: filled(MiB, 0) }, { metadata: { n: 1 } })],
    ['expectedVersion', () => client.push('m', {}, { expectedVersion: -1 })],
    ['names', () => client.pull('m', { names: 'w' })],
    ['version', () => client.pull('m', { version: 0 })],
    ['version', () => client.delete('m', { version: 0 })],
    ['dir', async () => new StoreServer({ dir: 'models' })],
    ['keep', async () => new StoreServer({ keep: 0 })],
  ])
    await assert.rejects(attempt, failure('INVALID_ARGUMENT', /./, { field }));
  assert.equal(server.storedBytes, 0);
});

test.run();
