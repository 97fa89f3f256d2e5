import assert from 'node:assert/strict';
import { closeSync, ftruncateSync, openSync, readFileSync, writeSync } from 'node:fs';
import { writeTensors } from 'tensorwire/files';
import { decoded, fails, fileOf, scratch, served, sha256, succeeds } from '../support/commands.js';
import { fixture, fixturePath, test } from '../support/harness.js';
import { rawClient, serverWithClient } from '../support/network.js';
import { CLI, cli, run } from '../support/processes.js';
import { safetensorsBytes } from '../support/safetensors.js';
import { floats } from '../support/samples.js';

const EXPECTED = JSON.parse(fixture('paddle/model.expected.json'));
const MODEL = fixturePath('paddle/model-3.3.pdiparams');

test('encode writes a call for each tensor, which decode explains and a server accepts', async () => {
  const out = scratch('calls.bin');
  await succeeds(['encode', MODEL, '-o', out, '--compression', 'gzip', '--checksum'], /^encoded 26 tensors/);
  const { frames } = await decoded([out]);
  assert.deepEqual(
    Object.fromEntries(frames.map(({ variables: [{ name, shape, sha256 }] }) => [name, { shape, sha256 }])),
    EXPECTED,
  );
  assert.deepEqual(
    frames.map(({ correlationId }) => Number(correlationId)),
    frames.map((_, index) => index + 1),
  );
  const { server, address, errors } = await serverWithClient();
  const peer = await rawClient(address);
  await peer.write(readFileSync(out));
  await peer.frames(26);
  assert.deepEqual([server.store.size, errors], [26, []]);
});

test('encode works in a pipe, and refuses a dtype or a size without touching its output', async () => {
  const { bytes } = await cli(['encode', '-', '-o', '-', '--any-dtype'], {
    input: fixture('paddle/f16.tensor'),
  });
  assert.equal((await decoded([], { input: bytes })).frames[0].variables[0].dtype, 'float16');
  const out = fileOf('old');
  await fails(1, ['encode', fixturePath('paddle/f16.tensor'), '-o', out], /"f16".*--any-dtype/);
  await fails(1, ['encode', MODEL, '-o', out, '--max-body-size', 70], /the limit is 70 \(--max-body-size\)/);
  assert.equal(readFileSync(out, 'utf8'), 'old');
});

test('encode takes a folder and an index', async () => {
  const folder = scratch('model/');
  await writeTensors(folder, { a: floats(8), b: floats(8, 1) }, { maxShardBytes: 8 });
  for (const input of [folder, `${folder}model.safetensors.index.json`]) {
    for (const dialect of ['fluid', 'send-and-recv', 'serving']) {
      const { bytes } = await cli(['encode', input, '-o', '-', '--dialect', dialect]);
      const { frames } = await decoded([], { input: bytes });
      assert.deepEqual(
        frames.flatMap(({ variables }) => variables.map((variable) => [variable.name, variable.sha256])),
        [
          ['a', sha256(floats(8).bytes)],
          ['b', sha256(floats(8, 1).bytes)],
        ],
      );
    }
  }
  const piped = await cli(['encode', '-', '-o', scratch()], { input: '{"weight_map":{}}' });
  assert.match(piped.stderr, /an index must be given by its path/);
});

test('send, get and the demo take every format', async () => {
  const { address } = await served();
  for (const [file, names] of [
    ['rows.tensor', ['rows']],
    ['lod-i64.tensor', ['lod-i64']],
    ['model-2.6.pdiparams', Object.keys(EXPECTED)],
  ]) {
    const out = scratch(file);
    await succeeds(['send', address, fixturePath(`paddle/${file}`)], /^sent/);
    await succeeds(['get', address, ...names, '-o', out], /^fetched/);
    assert.deepEqual(readFileSync(out), fixture(`paddle/${file}`));
  }
  const npy = scratch('w');
  await succeeds(['get', address, 'batch_norm1d_0.w_0', '-o', npy, '--format', 'npy'], /^fetched/);
  assert.equal(sha256(readFileSync(npy).subarray(128)), EXPECTED['batch_norm1d_0.w_0'].sha256);
  for (const path of [npy, MODEL, fixturePath('paddle/rows.tensor')])
    await succeeds(['demo', path], /bit for bit/);
  await fails(1, ['get', address, 'lod-i64', '-o', scratch('x.npy')], /cannot hold "lod-i64": it has a LoD/);
});

test('a model over 2 GiB is sent in a fraction of that memory', async () => {
  const [count, size] = [72, 32 << 20];
  const header = safetensorsBytes(
    Object.fromEntries(
      Array.from({ length: count }, (_, i) => [
        `t${i}`,
        { dtype: 'I32', shape: [size / 4], data_offsets: [i * size, (i + 1) * size] },
      ]),
    ),
  );
  const path = fileOf(header, 'large.safetensors');
  const fd = openSync(path, 'r+');
  ftruncateSync(fd, header.length + count * size);
  writeSync(fd, Int32Array.of(77), 0, 4, header.length + count * size - 4);
  closeSync(fd);
  const { server, address } = await serverWithClient();
  const last = `t${count - 1}`;
  const forget = setInterval(
    () => server.store.names().forEach((name) => name !== last && server.store.delete(name)),
    10,
  );
  const report = 'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))';
  const { code, stdout, stderr } = await run(process.execPath, [
    '--import',
    report,
    CLI,
    'send',
    address,
    path,
  ]).finally(() => clearInterval(forget));
  assert.equal(code, 0, stderr);
  assert.match(stdout, /sent 72 tensors, 2.3 GiB/);
  assert.ok(Number(stderr) < 300 * 1024, `${stderr} KiB at its peak`);
  const tensor = server.store.get(last);
  assert.equal(tensor.data.at(-1), 77);
  tensor.dispose();
});

test.run();
