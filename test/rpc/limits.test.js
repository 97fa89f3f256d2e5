// The limits of docs/limits.md that span a server or a message. A frame's own are in server.test.js.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { GCProfiler } from 'node:v8';
import { Tensor } from 'tensorwire';
import { decodeVariable, encodeVariable, VariableServer } from 'tensorwire/paddle';
import { root } from '../../scripts/tools.js';
import { defer, failure, kept, test, until } from '../support/harness.js';
import { clientOf, rawClient, serverWithClient } from '../support/network.js';
import { call, frame, pushFrame, variable } from '../support/oracle.js';
import { CLI, peakResident, startServer } from '../support/processes.js';
import { matrixClient, matrixPair } from '../support/rpc.js';
import { floats } from '../support/samples.js';

const MiB = 1 << 20;
const PAIR = Float32Array.of(1, 2);
const refused = (text) => failure('REMOTE', text, { rpcCode: 1003 });
const ones = (rank) => Tensor.wrap(Float32Array.of(1), Array(rank).fill(1));
const withOffsets = (count) => Tensor.wrap(PAIR, [2], { lod: [Array(count).fill(0)] });

test('rank and LoD offsets pass at their limits and not above, in a server, a client and the codec', async () => {
  const limits = { maxRank: 3, maxLodOffsets: 5 };
  const { server, client } = await serverWithClient(limits, limits);
  for (const [make, option] of [
    [ones, 'maxRank'],
    [withOffsets, 'maxLodOffsets'],
  ]) {
    const limit = limits[option];
    const details = { value: limit + 1, limit };
    await client.send('w', make(limit));
    assert.ok(kept(await client.get('w')).equals(make(limit)));
    await assert.rejects(client.send('w', make(limit + 1)), refused(new RegExp(option)));
    server.store.set('w', make(limit + 1));
    await assert.rejects(client.get('w'), failure('LIMIT_EXCEEDED', new RegExp(option), details));
    const { message, attachment } = encodeVariable('w', make(limit + 1));
    assert.throws(
      () => decodeVariable(message, kept(attachment), limits),
      failure('LIMIT_EXCEEDED', new RegExp(option), details),
    );
  }
  assert.throws(
    () => new VariableServer({ maxRank: 65 }),
    failure('INVALID_ARGUMENT', /maxRank/, { value: 65, limit: 64 }),
  );
});

test('tensors a message, nesting and streams pass at their limits and not above', async () => {
  const { Relay, Echo, Act } = await matrixPair({ maxTensors: 2, maxNesting: 0, maxStreams: 2 });
  const tensors = (count) => new Map(Array.from({ length: count }, (_, index) => [`t${index}`, ones(1)]));
  await Echo({});
  await assert.rejects(Echo({ children: [{}] }), refused(/maxNesting/));
  await assert.rejects(Act({}, { streams: 3 }), failure('REMOTE', /maxStreams/));
  const { streams } = await Act({}, { streams: 2 });
  await assert.rejects(Act({}, { streams: 1 }), failure('REMOTE', /maxStreams/));
  await Promise.all(streams.map((stream) => stream.close()));
  await assert.rejects(Relay({}, { tensors: tensors(1) }), refused(/maxNesting/));
  const nesting = await matrixPair({ maxTensors: 2 });
  assert.equal((await nesting.Relay({}, { tensors: tensors(2) })).tensors.size, 2);
  await assert.rejects(nesting.Relay({}, { tensors: tensors(3) }), refused(/maxTensors/));
});

test('a connection over maxConnections is closed, and its place is free once another has gone', async () => {
  const { address, client, errors } = await serverWithClient({ maxConnections: 2 });
  await client.notify('w');
  // One that has yet to say a word counts too.
  const silent = await rawClient(address);
  assert.equal((await (await rawClient(address)).rest()).length, 0);
  await until(() => errors.length > 0);
  failure('LIMIT_EXCEEDED', /maxConnections/, { value: 3, limit: 2 })(errors[0]);
  await client.notify('w');
  silent.socket.destroy();
  await clientOf(address, { repeatable: true }).notify('w');
});

test('a full store refuses a push and keeps what it has; replacing and deleting make room', async () => {
  const { server, client } = await serverWithClient({ maxStoreBytes: 2.5 * MiB });
  const [first, second] = [floats(MiB, 1), floats(MiB, 2)];
  await client.send('a', first);
  await client.send('b', first);
  await assert.rejects(client.send('c', first), refused(/store is full.*maxStoreBytes/));
  await assert.rejects(client.send('a', floats(4 * MiB)), refused(/maxStoreBytes/));
  assert.ok(kept(await client.get('a')).equals(first));
  await client.send('a', second);
  server.store.delete('b');
  await client.send('c', first);
  assert.deepEqual(server.store.names(), ['a', 'c']);
});

test('over maxReceivingBytes, honest pushes from many connections all arrive whole', async () => {
  const { server, address, errors } = await serverWithClient({ maxReceivingBytes: MiB });
  const tensors = Array.from({ length: 12 }, (_, seed) => floats(2 * MiB, seed + 1));
  await Promise.all(tensors.map((tensor, index) => clientOf(address).send(`w${index}`, tensor)));
  assert.ok(tensors.every((tensor, index) => kept(server.store.get(`w${index}`)).equals(tensor)));
  assert.deepEqual(errors, []);
});

/** A server in a process of its own with a heap of 128 MiB, and the most that it has had resident. */
async function cappedServer(...flags) {
  const args = ['--max-old-space-size=128', CLI, 'serve', '--port', '0', ...flags];
  const { address, child, stop } = await startServer(process.execPath, args);
  defer(() => stop());
  const client = clientOf(address, { timeoutMs: 30_000 });
  await client.notify('w');
  const idle = peakResident(child.pid);
  return { address, client, stop, growth: () => peakResident(child.pid) - idle };
}

async function assertServed(client) {
  const tensor = floats(4 * MiB);
  await client.send('w', tensor);
  assert.ok(kept(await client.get('w')).equals(tensor));
}

test('thirty small gzip calls that each hold 13 MiB of text do not end a server with a 256 MiB heap', async () => {
  const program = `import { Server } from 'tensorwire/rpc';
    import { Matrix } from './test/interop/matrix/service.js';
    const held = [];
    const server = new Server().addService(Matrix, {
      Echo: ({ message }) => new Promise((resolve) => held.push(() => resolve({ message: { i32: message.plainText.length } }))),
      Act: () => (held.splice(0).forEach((answer) => answer()), { message: {} }),
    });
    console.log('listening on', (await server.listen()).address);`;
  const args = ['--max-old-space-size=256', '--input-type=module', '--eval', program];
  const { address, stop } = await startServer(process.execPath, args, { cwd: root });
  defer(() => stop());
  const { Echo, Act } = matrixClient(address, { maxRetries: 0, timeoutMs: 60_000 });
  const plainText = 'a'.repeat(13 * MiB);
  const outcomes = [];
  const call = () =>
    Echo({ plainText }, { compression: 'gzip' }).then(
      ({ message }) => outcomes.push(message.i32),
      ({ rpcCode }) => outcomes.push(rpcCode),
    );
  const calls = Array.from({ length: 30 }, call);
  while (outcomes.length < 20) await sleep(20);
  // A small call is let in while the large ones hold all that they may.
  while (outcomes.length < 30) await Promise.all([Act({}), sleep(20)]);
  await Promise.all(calls);
  assert.deepEqual(new Set(outcomes), new Set([2004, plainText.length]));
});

const ALMOST_64_MIB = pushFrame(1, 'big', new Float32Array(16 * MiB - 64));

test('a thousand peers that announce 64 MiB and stall, and one that never reads, starve nobody', async () => {
  const { address, client, growth } = await cappedServer();
  await assertServed(client);
  for (let count = 0; count < 1000; count++)
    await (await rawClient(address)).write(ALMOST_64_MIB.subarray(0, 1000));
  const fetch = frame(call('GetVariable', 1), variable({ varname: 'w' }));
  void (await rawClient(address)).write(...Array(100_000).fill(fetch));
  for (let count = 0; count < 3; count++) await assertServed(client);
  assert.ok(growth() < 160 * MiB, `it grew by ${growth() / MiB} MiB`);
});

test('announcing a large frame does not buy a full garbage collection, and an honest one still arrives', async () => {
  const { address, client } = await serverWithClient();
  const peers = [];
  while (peers.length < 900) peers.push(await rawClient(address));
  const profiler = new GCProfiler();
  profiler.start();
  await Promise.all(peers.map((peer) => peer.write(ALMOST_64_MIB.subarray(0, 1000))));
  await client.notify('after them');
  const full = profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact');
  assert.ok(full.length < 15, `${full.length} full collections`);
  const tensor = floats(40 * MiB);
  await clientOf(address).send('w', tensor);
  assert.ok(kept(await client.get('w')).equals(tensor));
});

test('peers that deliver most of 64 MiB and stall are held to the budget, and make way for a good one', async () => {
  const { address, client, growth, stop } = await cappedServer('--max-receiving-size', '32MiB');
  const peers = await Promise.all(Array.from({ length: 12 }, () => rawClient(address)));
  for (const { socket } of peers) socket.write(ALMOST_64_MIB.subarray(0, 60 * MiB));
  await until(() => peers.some((peer) => peer.read().closed), 'a stalled peer to be closed');
  await client.notify('w');
  await assertServed(client);
  // The budget, one frame over it, the idle pool, and room for the engine. Unbounded, they would hold 720 MiB.
  assert.ok(growth() < (32 + 64 + 256 + 96) * MiB, `it grew by ${growth() / MiB} MiB`);
  assert.match((await stop()).stderr, /has stalled with \d+ bytes unfinished.*maxReceivingBytes/);
});

test.run();
