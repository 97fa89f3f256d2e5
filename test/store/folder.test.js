import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import {
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { SelectedRows, Tensor } from 'tensorwire';
import { openTensorFile } from 'tensorwire/files';
import { VariableServer } from 'tensorwire/paddle';
import { StoreServer } from 'tensorwire/store';
import { writeFolder } from '../../dist/files/folder.js';
import { served } from '../support/commands.js';
import {
  defer,
  failure,
  fixturePath,
  kept,
  scratchFolder,
  test,
  testUnless,
  until,
} from '../support/harness.js';
import { clientOf } from '../support/network.js';
import { CLI, startServer } from '../support/processes.js';
import { loadSafetensors } from '../support/safetensors.js';
import { assertHolds, filled, MiB, random, storeClient, storePair } from '../support/store.js';

const tree = (dir) => readdirSync(dir, { recursive: true }).sort();
const ODD = {
  z: filled(2, 1),
  words: Tensor.wrap(Int32Array.of(1, 2, 3), [3], { lod: [[0, 1, 3]] }),
  rows: new SelectedRows(Tensor.wrap(Float32Array.of(1, 2), [2, 1]), [7, 0], 9),
  wide: Tensor.wrap(Float64Array.of(1, 2), [1], { dtype: 'complex128' }),
  a: Tensor.wrap(Float64Array.of(3)),
};

test('a version is plain safetensors on disk when its push returns, and is served after kill -9', async () => {
  const dir = scratchFolder();
  const first = await served('--dir', dir, '--keep', '2');
  const client = storeClient(first.address);
  const models = [1, 2, 3].map(() => ({ w: random(MiB) }));
  for (const model of models) await client.push('m', model, { metadata: { format: 'pt' } });
  await clientOf(first.address).send('v', Tensor.wrap(Float32Array.of(5)));
  const listed = await client.list();
  await first.stop('SIGKILL');
  assert.deepEqual(readdirSync(join(dir, 'm')), ['2', '3']);
  assert.ok(loadSafetensors(join(dir, 'm/3/model.safetensors')).w[2].equals(models[2].w.bytes));

  const { address } = await served('--dir', dir);
  const again = storeClient(address);
  assert.deepEqual(await again.list(), listed);
  assert.equal((await assertHolds(again, 'm', models[2])).metadata.get('format'), 'pt');
  await assertHolds(again, 'm', models[1], { version: 2 });
  assert.deepEqual(kept(await clientOf(address).get('v')).data, Float32Array.of(5));
  assert.equal((await again.push('m', {})).version, 4);
  await again.delete('m');
  assert.deepEqual(readdirSync(dir), ['default']);
});

test('where files ignore case, a name that differs from another only in that is refused', async () => {
  const dir = scratchFolder();
  const { client } = await storePair({ dir, onError() {} });
  await client.push('Bert', { w: filled(4, 1) });
  const platform = Object.getOwnPropertyDescriptor(process, 'platform');
  Object.defineProperty(process, 'platform', { value: 'darwin' });
  defer(() => Object.defineProperty(process, 'platform', platform));
  await assert.rejects(client.push('bert', { w: filled(4, 2) }), failure('UNSUPPORTED', /"bert".*"Bert"/));
  assert.equal((await client.push('Bert', { w: filled(4, 3) })).version, 2);
  const twins = new Map([
    ['W', filled(4, 1)],
    ['w', filled(4, 2)],
  ]);
  await assert.rejects(writeFolder(join(dir, 'saved'), twins), failure('UNSUPPORTED', /"w".*"W"/));
  assert.deepEqual(readdirSync(dir), ['Bert']);
});

test('a server that is killed while it saves comes back with the old version, and no leftovers', async () => {
  const dir = scratchFolder();
  const first = await served('--dir', dir);
  const client = storeClient(first.address, { maxRetries: 0 });
  await client.push('m', { w: filled(4, 1) });
  const pushing = assert.rejects(client.push('m', { w: filled(300 * MiB, 2) }), failure('CONNECTION'));
  await until(() => readdirSync(dir).length > 1);
  await first.stop('SIGKILL');
  await pushing;
  await assertHolds((await storePair({ dir })).client, 'm', { w: filled(4, 1) });
  assert.deepEqual(tree(dir), ['m', 'm/1', 'm/1/model.safetensors', 'm/1/tensorwire.json']);
});

test('what safetensors cannot hold, and the order of the tensors, survive a restart', async () => {
  const dir = scratchFolder();
  const first = await storePair({ dir });
  await first.client.push('m', ODD, { checksum: true });
  await first.client.push('empty', {}, { metadata: { k: 'v' } });
  await first.server.close();
  const { client } = await storePair({ dir });
  await assertHolds(client, 'm', ODD, { checksum: true });
  assert.equal((await assertHolds(client, 'empty', {})).metadata.get('k'), 'v');
});

test('a folder of format 1 opens', async () => {
  const dir = scratchFolder();
  cpSync(fixturePath('store-1'), dir, { recursive: true });
  const { client } = await storePair({ dir });
  const { version, metadata } = await assertHolds(client, 'org/model', ODD, { checksum: true });
  assert.deepEqual([version, [...metadata]], [1, [['format', 'pt']]]);
});

test('no name reaches outside the folder, or meets another', async () => {
  const outer = scratchFolder();
  const dir = join(outer, 'store');
  const names = [
    '..',
    '.',
    '../x',
    '/etc/x',
    'a/b',
    'a%2Fb',
    '.unfinished-1',
    'lost+found',
    '-r',
    '\0',
    '\n模型',
  ];
  names.push(...['a', 'b'].map((last) => '长'.repeat(1000) + last));
  const first = await storePair({ dir });
  for (const [index, name] of names.entries()) await first.client.push(name, { [name]: filled(1, index) });
  await first.server.close();
  assert.deepEqual(readdirSync(outer), ['store']);
  assert.equal(readdirSync(dir).length, names.length);
  const { client } = await storePair({ dir });
  for (const [index, name] of names.entries()) await assertHolds(client, name, { [name]: filled(1, index) });
});

test('a merge links the shards that it leaves alone, and versions share them again after a restart', async () => {
  const dir = scratchFolder();
  const first = await storePair({ dir, keep: 2 });
  const model = { a: random(20 * MiB), b: random(20 * MiB), c: random(20 * MiB) };
  await first.client.push('m', model);
  for (let step = 0; step < 6; step++) {
    Object.assign(model, { c: random(8), [`step${step}`]: random(8) });
    await first.client.push(
      'm',
      { c: model.c, [`step${step}`]: model[`step${step}`] },
      { merge: true, metadata: { step: `${step}` } },
    );
  }
  await first.client.push('m', {}, { merge: true, metadata: { step: 'last' } });
  await first.server.close();
  const latest = join(dir, 'm/8');
  const file = await openTensorFile(latest, { onWarning: assert.fail });
  await file.close();
  assert.deepEqual([...file.metadata], [['step', 'last']]);
  const { weight_map: shards } = JSON.parse(readFileSync(join(latest, 'model.safetensors.index.json')));
  assert.ok(readdirSync(latest).length <= 6);
  assert.equal(statSync(join(latest, shards.a)).nlink, 2);
  for (const [name, tensor] of Object.entries(model))
    assert.ok(loadSafetensors(join(latest, shards[name]))[name][2].equals(tensor.bytes), name);
  const { client, server } = await storePair({ dir });
  await assertHolds(client, 'm', model);
  assert.ok(server.storedBytes < 41 * MiB);
});

test('a byte that changed on disk, or a lost record, stops the start', async () => {
  const dir = scratchFolder();
  const first = await storePair({ dir });
  await first.client.push('m', { w: filled(100, 1) });
  await first.server.close();
  const path = join(dir, 'm/1/model.safetensors');
  writeFileSync(path, readFileSync(path).fill(2, statSync(path).size - 1));
  await assert.rejects(
    StoreServer.open(dir),
    failure('BAD_CHECKSUM', /model.safetensors: tensor "w" is damaged/),
  );
  rmSync(join(dir, 'm/1/tensorwire.json'));
  await assert.rejects(StoreServer.open(dir), failure('IO', /m\/1\/tensorwire.json/));
});

test('variables push no version out, even after a restart', async () => {
  const dir = scratchFolder();
  for (const pushes of [true, false]) {
    const { server, client, address } = await storePair({ dir, keep: 2 });
    server.addService(new VariableServer({ store: server }));
    if (pushes) await client.push('default', {});
    await clientOf(address).send('v', Tensor.wrap(Float32Array.of(1)));
    await server.close();
  }
  assert.deepEqual(readdirSync(join(dir, 'default')), ['1', '3']);
});

test('a sender learns that its push committed while the server closed, or that it may have', async () => {
  const dir = scratchFolder();
  const { server, client } = await storePair({ dir });
  const w = filled(100 * MiB, 1);
  const saving = () => until(() => readdirSync(dir).some((name) => name.startsWith('.')));
  const stop = new AbortController();
  const aborted = assert.rejects(
    client.push('a', { w }, { signal: stop.signal }),
    failure('ABORTED', /may have committed/),
  );
  await saving();
  stop.abort();
  await aborted;
  await until(async () => (await client.list()).length === 1);
  const pushing = client.push('b', { w });
  await saving();
  await server.close({ graceMs: 60_000 });
  assert.equal((await pushing).version, 1);
});

test("a file over the process's size limit fails that push alone", async () => {
  const script = 'ulimit -f 2048; exec "$0" "$1" serve --port 0 --dir "$2"';
  const server = await startServer('sh', ['-c', script, process.execPath, CLI, scratchFolder()]);
  defer(() => server.stop());
  const client = storeClient(server.address);
  await assert.rejects(client.push('m', { w: filled(4 * MiB, 1) }), failure('IO', /./, { value: 'EFBIG' }));
  assert.equal((await client.push('m', { w: filled(4, 1) })).version, 1);
});

test('a damaged or newer folder stops the start by name, and other files are left alone', async () => {
  const dir = scratchFolder();
  mkdirSync(join(dir, 'notes/old'), { recursive: true });
  writeFileSync(join(dir, 'README'), 'mine');
  const first = await storePair({ dir });
  await first.client.push('m', { v: filled(MiB, 1), w: filled(MiB, 1) });
  await assert.rejects(StoreServer.open(dir), failure('IO', /another store is using it/));
  const fluid = new VariableServer({ store: first.server });
  assert.throws(() => fluid.store.set('w', filled(1, 1)), failure('UNSUPPORTED', /only through a client/));
  await first.server.close();
  const before = tree(dir);
  await assert.rejects(StoreServer.open(dir, { maxStoreBytes: 1.5 * MiB }), failure('LIMIT_EXCEEDED'));
  const record = join(dir, 'm/1/tensorwire.json');
  const good = readFileSync(record, 'utf8');
  for (const [text, code, pattern] of [
    [good.replace('"format":1', '"format":2'), 'UNSUPPORTED', /tensorwire.json: format is 2/],
    [good.replace('model.safe', '../model.safe'), 'BAD_FILE', /tensors is/],
    [good.replace('"m"', '"n"'), 'BAD_FILE', /belongs in/],
    [good.slice(0, 20), 'BAD_FILE', /not JSON/],
  ]) {
    writeFileSync(record, text);
    await assert.rejects(StoreServer.open(dir), failure(code, pattern));
  }
  writeFileSync(record, good);
  truncateSync(join(dir, 'm/1/model.safetensors'), MiB);
  await assert.rejects(StoreServer.open(dir), failure('BAD_FILE', /m\/1\/model.safetensors/));
  assert.deepEqual(tree(dir), before);
});

const canMount = spawnSync('unshare', ['--mount', 'mount', '-t', 'tmpfs', 'none', '/mnt']).status === 0;

testUnless(!canMount && 'it needs to mount a small tmpfs')('a full disk fails that push alone', async () => {
  const dir = scratchFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=8m', 'none', dir]);
  defer(() => execFileSync('umount', [dir]));
  const { client, server } = await storePair({ dir });
  await client.push('m', { w: filled(MiB, 1) });
  const [before, { storedBytes }] = [tree(dir), server];
  for (const model of ['m', 'new'])
    await assert.rejects(client.push(model, { w: filled(9 * MiB, 2) }), (error) => {
      assert.ok(!error.message.includes(dir));
      return failure('IO', /cannot save/, { value: 'ENOSPC' })(error);
    });
  assert.deepEqual([tree(dir), server.storedBytes], [before, storedBytes]);
  await assertHolds(client, 'm', { w: filled(MiB, 1) });
  assert.equal((await client.push('m', { w: filled(2 * MiB, 3) })).version, 2);
});

test.run();
