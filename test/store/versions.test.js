import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { NcclId, Tensor } from 'tensorwire';
import { VariableClient, VariableServer } from 'tensorwire/paddle';
import { root } from '../../scripts/tools.js';
import { defer, failure, kept, test, until } from '../support/harness.js';
import { assertHolds, filled, KiB, MiB, rawLease, storeClient, storePair } from '../support/store.js';

const numbers = async (client) => (await client.list()).map(({ model, version }) => `${model} ${version}`);

test('a push replaces the model, and a merge only what it names', async () => {
  const { client } = await storePair({ keep: 3 });
  const [a, b, c] = [1, 2, 3].map((value) => filled(4, value));
  await client.push('m', { a, b }, { metadata: { x: '1', y: '1' } });
  await client.push('m', { a: c, c }, { metadata: { y: '2' }, merge: true });
  await client.push('m', { b });
  assert.deepEqual((await assertHolds(client, 'm', { b })).metadata, new Map());
  const merged = await assertHolds(client, 'm', { a: c, b, c }, { version: 2 });
  assert.deepEqual(Object.fromEntries(merged.metadata), { x: '1', y: '2' });
  assert.deepEqual([merged.tensorCount, merged.byteLength], [3, 12]);
  await assertHolds(client, 'm', { a, b }, { version: 1 });
});

test('the last N versions are kept, and share what a merge left alone', async () => {
  const { client, server } = await storePair({ keep: 2 });
  await client.push('m', { big: filled(8 * MiB, 1) });
  for (let step = 0; step < 3; step++) await client.push('m', { step: filled(1, step) }, { merge: true });
  assert.deepEqual(await numbers(client), ['m 3', 'm 4']);
  assert.ok(server.storedBytes < 9 * MiB);
  await assert.rejects(client.pull('m', { version: 2 }), failure('NOT_FOUND', /kept are \[3, 4\]/));
  await client.delete('m');
  assert.equal(server.storedBytes, 0);
  await assert.rejects(client.delete('m'), failure('NOT_FOUND'));
});

test('deleting the latest version brings back the one before, and no number is used twice', async () => {
  const { client } = await storePair({ keep: 5 });
  for (const value of [1, 2]) await client.push('m', { w: filled(1, value) });
  await client.delete('m', { version: 2 });
  await assertHolds(client, 'm', { w: filled(1, 1) });
  assert.equal((await client.push('m', {})).version, 3);
  await client.delete('m');
  assert.equal((await client.push('m', {}, { expectedVersion: 0 })).version, 4);
});

test('of pushes that expect one version, exactly one commits', async () => {
  const { client, server } = await storePair({ maxBodySize: 64 * KiB });
  await client.push('m', {});
  const racers = [1, 2, 3].map((value) =>
    client.push('m', { w: filled(MiB, value) }, { expectedVersion: 1 }),
  );
  const outcomes = await Promise.allSettled(racers);
  const lost = outcomes.filter(({ reason }) => reason);
  assert.equal(lost.length, 2);
  for (const { reason } of lost) failure('MISMATCH', /is at version 2/, { value: 1, limit: 2 })(reason);
  await assertHolds(client, 'm', { w: filled(MiB, 1 + outcomes.findIndex(({ value }) => value)) });
  assert.ok(server.storedBytes < 2 * MiB);
});

test('a reader keeps its version through a push and a delete', async () => {
  const { client, server, address } = await storePair({ maxBodySize: 64 * KiB });
  await client.push('m', { w: filled(MiB, 1) });
  const other = storeClient(address);
  let reads = 0;
  const interceptors = [
    async ({ method }, next) => {
      if (method === 'Read' && ++reads === 3) await other.push('m', { w: filled(MiB, 2) });
      if (method === 'Read' && reads === 6) await other.delete('m');
      return next();
    },
  ];
  await assertHolds(storeClient(address, { interceptors }), 'm', { w: filled(MiB, 1) });
  assert.ok(reads > 6);
  assert.equal(server.storedBytes, 0);
});

test('an aborted push leaves the old version, and frees its bytes at once', async () => {
  const { client, server } = await storePair({ maxBodySize: 64 * KiB });
  await client.push('m', { w: filled(4, 1) });
  const { storedBytes } = server;
  const stop = new AbortController();
  const options = { signal: stop.signal, onProgress: (done) => done > MiB && stop.abort() };
  await assert.rejects(client.push('m', { w: filled(4 * MiB, 2) }, options), failure('ABORTED'));
  assert.equal(server.storedBytes, storedBytes);
  await assertHolds(client, 'm', { w: filled(4, 1) });
});

/** Pushes versions whose bytes are all alike, until it is killed. */
const SENDER = `import { Tensor } from 'tensorwire';
  import { StoreClient } from 'tensorwire/store';
  const client = new StoreClient(process.argv[1]);
  for (let value = process.pid; ; value++) {
    const tensors = Array.from({ length: 12 }, (_, n) => ['t' + n, Tensor.wrap(new Uint8Array(n << 16).fill(value))]);
    await client.push('m', tensors, { metadata: { value: String(value & 255) }, onProgress: () => console.log() });
  }`;

test('readers under constant updates and killed senders never see a mixed version', async () => {
  const { client, server, address } = await storePair({ maxBodySize: 256 * KiB, resumeMs: 200 });
  await client.push('m', { t0: filled(1, 0) }, { metadata: { value: '0' } });
  const state = { sending: true };
  const seen = new Set();
  async function read(reader) {
    while (state.sending) {
      const { tensors, metadata, version } = await reader.pull('m');
      const whole = [...tensors.values()].every((tensor) =>
        tensor.equals(filled(tensor.size, metadata.get('value'))),
      );
      for (const tensor of tensors.values()) tensor.dispose();
      assert.ok(whole && tensors.size === (version === 1 ? 1 : 12), `version ${version} is mixed`);
      seen.add(version);
    }
  }
  async function sendAndDie() {
    for (let round = 0; round < 5; round++) {
      const child = spawn(process.execPath, ['--input-type=module', '-e', SENDER, address], { cwd: root });
      defer(() => child.kill('SIGKILL'));
      let ranges = 0;
      child.stdout.on('data', ({ length }) => (ranges += length) > 70 + 7 * round && child.kill('SIGKILL'));
      assert.equal((await once(child, 'close'))[1], 'SIGKILL');
    }
  }
  const senders = Promise.all([sendAndDie(), sendAndDie()]).finally(() => (state.sending = false));
  await Promise.all([senders, read(client), read(storeClient(address, { sharedMemory: false }))]);
  assert.ok(seen.size >= 5, `only ${seen.size} versions were read`);
  await client.delete('m');
  await until(() => server.storedBytes === 0);
});

test("a full store refuses a push before it is sent, can still be read, and takes a dead sender's room", async () => {
  const { client, address } = await storePair({ maxStoreBytes: 10 * MiB });
  const dead = rawLease(address);
  await dead.call('BeginPush', { model: 'm', tensorCount: 1, byteLength: 8 * MiB });
  await dead.call('Declare', { manifest: { tensors: [{ name: 'w', dtype: 'uint8', shape: [8 * MiB] }] } });
  const w = filled(8 * MiB, 1);
  await assert.rejects(
    client.push('m', { w }),
    failure('LIMIT_EXCEEDED', /maxStoreBytes/, { limit: 10 * MiB }),
  );
  assert.ok(client.traffic.sentBytes < 4 * KiB);
  dead.channel.close();
  await until(() => client.push('m', { w }).catch(() => false));
  await assertHolds(client, 'm', { w });
});

test('a variable that is set while a large merge commits is not lost', async () => {
  const { server, client } = await storePair();
  const { store } = new VariableServer({ store: server });
  const none = filled(0, 0);
  await client.push(
    'default',
    Array.from({ length: 60_000 }, (_, n) => [`t${n}`, none]),
  );
  const state = { merging: true, sets: 0 };
  const merge = client
    .push('default', { last: none }, { merge: true })
    .finally(() => (state.merging = false));
  for (; state.merging; await nextTurn()) store.set(`t${state.sets++}`, filled(1, 1));
  await merge;
  const { version, byteLength, tensorCount } = (await client.list())[0];
  assert.deepEqual([version, byteLength, tensorCount], [2 + state.sets, state.sets, 60_001]);
});

test('a push that could never fit ends no other', async () => {
  const { address, server, client } = await storePair({ maxStoreBytes: MiB });
  const gone = rawLease(address);
  await gone.call('BeginPush', { model: 'm', tensorCount: 1, byteLength: 1 });
  await gone.call('Declare', { manifest: { tensors: [{ name: 'w', dtype: 'uint8', shape: [1] }] } });
  gone.channel.close();
  await sleep(400);
  await assert.rejects(client.push('m', { w: filled(2 * MiB, 1) }), failure('LIMIT_EXCEEDED'));
  assert.ok(server.storedBytes > 0);
});

test('merges cannot grow the metadata past what a pull can carry', async () => {
  const { client } = await storePair({ maxBodySize: 64 * KiB });
  const merge = (key) => client.push('m', {}, { merge: true, metadata: { [key]: 'x'.repeat(20 * KiB) } });
  await merge('a');
  await assert.rejects(merge('b'), failure('LIMIT_EXCEEDED', /metadata's size/));
  assert.equal((await client.pull('m')).metadata.size, 1);
});

test('a push that never commits ends, even on a connection that stays open', async () => {
  const { server, address } = await storePair({ maxIdleMs: 200 });
  const { call } = rawLease(address);
  await call('BeginPush', { model: 'm', tensorCount: 1, byteLength: MiB });
  await call('Declare', { manifest: { tensors: [{ name: 'w', dtype: 'uint8', shape: [MiB] }] } });
  await call('Write', { ranges: [{ length: 10 }] }, new Uint8Array(10));
  await until(() => server.storedBytes === 0);
  await assert.rejects(call('Commit'), failure('REMOTE', /no such push/));
});

test('watch gives the latest version, then each new one, and outlasts a restart', async () => {
  const first = await storePair();
  const watcher = storeClient(first.address, { timeoutMs: 200 });
  const versions = watcher.watch('m');
  const next = async () => (await versions.next()).value.version;
  const waiting = next();
  await sleep(400);
  await first.client.push('other', {});
  await first.client.push('m', {});
  assert.equal(await waiting, 1);
  for (let count = 0; count < 2; count++) await first.client.push('m', {});
  assert.equal(await next(), 3);
  const afterRestart = next();
  await first.server.close();
  const second = await storePair({ listen: { address: first.address } });
  await second.client.push('m', {});
  assert.equal(await afterRestart, 1);

  const stop = new AbortController();
  const later = second.client.watch('m', { after: 1, signal: stop.signal }).next();
  setTimeout(() => stop.abort(), 100);
  await assert.rejects(later, failure('ABORTED'));
  const closing = assert.rejects(versions.next(), failure('CLOSED'));
  watcher.close();
  await closing;
  await second.server.close();
  await assert.rejects(storeClient(first.address).watch('m').next(), failure('CONNECTION'));
});

test('a client that exits while it watches is no error of the server', async () => {
  const [calls, errors] = [[], []];
  const interceptors = [(call, next) => (calls.push(call), next())];
  const { server, address } = await storePair({ interceptors, onError: (error) => errors.push(error) });
  const source = `import { StoreClient } from 'tensorwire/store'; await new StoreClient('${address}').watch('m').next();`;
  const worker = spawn(process.execPath, ['--input-type=module', '--eval', source], { cwd: root });
  defer(() => worker.kill());
  await until(() => calls.some(({ message }) => message.waitMs > 0));
  worker.kill();
  await until(() => calls.at(-1).signal.aborted);
  await server.close();
  assert.deepEqual(errors, []);
});

test("the default model's tensors are Fluid's variables", async () => {
  const { server, client, address } = await storePair({ keep: 2 });
  const fluid = new VariableServer({ store: server });
  server.addService(fluid);
  const variables = new VariableClient(address, { anyDtype: true });
  defer(() => variables.close());
  const [a, b, c] = [1, 2, 3].map((value) => filled(64 * KiB, value));
  await client.push('default', { a, b }, { metadata: { format: 'pt' } });
  assert.ok(kept(await variables.get('a')).equals(a));
  const change = client.watch('default', { after: 1 }).next();
  await variables.send('b', c);
  assert.equal((await change).value.version, 2);
  await variables.send('c', c);
  await variables.send('id', new NcclId(new Uint8Array(8)));
  assert.deepEqual(fluid.store.names(), ['a', 'b', 'c', 'id']);
  assert.deepEqual(await numbers(client), ['default 1', 'default 4']);
  assert.equal((await assertHolds(client, 'default', { a, b: c, c })).metadata.get('format'), 'pt');
  await assertHolds(client, 'default', { a, b }, { version: 1 });

  const own = filled(4, 1);
  fluid.store.set('own', own);
  for (const value of [1, 2]) {
    own.data.fill(value);
    await assertHolds(client, 'default', { own }, { names: ['own'], checksum: true });
  }
  await client.push('default', { a: Tensor.zeros('float4e2m1', [2]) });
  await assert.rejects(variables.get('a'), failure('REMOTE', /float4e2m1/, { rpcCode: 1003 }));
  await client.delete('default');
  await assert.rejects(variables.get('a'), failure('NOT_FOUND'));
  assert.equal(server.storedBytes, 0);
});

test.run();
