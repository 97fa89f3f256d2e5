import assert from 'node:assert/strict';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCommand, root } from '../../scripts/tools.js';
import { fails, scratch, served, succeeds } from '../support/commands.js';
import { failure, test, testUnless } from '../support/harness.js';
import { clientOf, rawClient, rawServer, serverWithClient } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { cli, CLI, run, startServer } from '../support/processes.js';
import { loadSafetensors, saveSafetensors } from '../support/safetensors.js';
import { pattern, RECORDED } from '../support/samples.js';
import { storePair } from '../support/store.js';

const MiB = 1 << 20;
const bytes = (length) => Buffer.from(pattern(length));
const MODEL = {
  'fc.weight': ['F32', [512, 512], bytes(MiB)],
  steps: ['I64', [], bytes(8)],
  none: ['F32', [0], bytes(0)],
};
const HALF = { first: ['F32', [1], bytes(4)], half: ['F16', [3], bytes(6)] };

const saved = (tensors) => saveSafetensors(scratch('my model.safetensors'), tensors);

test('serve, send and get move a file bit for bit', async () => {
  const { address } = await served();
  const out = scratch();
  assert.match(address, /^127\.0\.0\.1:\d+$/);
  await succeeds(
    ['send', address, saved(MODEL), '--compression', 'snappy', '--checksum', '--timeout=30s'],
    /^sent 3 tensors, 1.0 MiB/,
  );
  await succeeds(
    ['get', address, ...Object.keys(MODEL), 'steps', '-o', out, '--compression=gzip'],
    /^fetched 3 tensors/,
  );
  assert.deepEqual(loadSafetensors(out), MODEL);
  const piped = await run('sh', [
    '-c',
    `"$0" "$1" get ${address} fc.weight steps none -o /dev/stdout | cat`,
    process.execPath,
    CLI,
  ]);
  assert.ok(piped.bytes.equals(readFileSync(out)));
});

test('float16 needs --any-dtype, and without it nothing at all is sent', async () => {
  const { address, server } = await serverWithClient();
  const out = scratch();
  await fails(1, ['send', address, saved(HALF)], /variable "half": dtype is "float16".*--any-dtype/);
  assert.equal(server.store.size, 0);
  await succeeds(['send', '--any-dtype', address, saved(HALF)], /sent 2/);
  for (const flags of [[], ['--any-dtype']]) {
    await succeeds(['get', address, 'first', 'half', '-o', out, ...flags], /fetched 2/);
    assert.deepEqual(loadSafetensors(out), HALF);
  }
});

test('for a server with no store, the body limit is named with its flag, and can be raised', async () => {
  const large = saved({ large: ['I32', [17 * MiB], Buffer.alloc(68 * MiB, 1)] });
  const { address } = await serverWithClient({ maxBodySize: 128 * MiB });
  await fails(1, ['send', address, large], /"large".*71303168; the limit is 67108864 \(--max-body-size\)/);
  await succeeds(['send', address, large, '--max-body-size', 128 * MiB], /68.0 MiB/);
  await fails(1, ['get', address, 'large', '-o', scratch()], /--max-body-size/);
  await succeeds(['get', address, 'large', '-o', scratch(), '--max-body-size', '0.5GiB'], /68.0 MiB/);
});

test('a failed get leaves the old file as it was', async () => {
  const { address, server } = await serverWithClient();
  const out = scratch();
  writeFileSync(out, 'old');
  for (const [name, value] of Object.values(RECORDED)) server.store.set(name, value);
  await fails(1, ['get', address, 'w', 'nope\x1b[2J', '-o', out], /no variable "nope\\u001b\[2J"/);
  await fails(1, ['get', address, 'w', 'ids', '-o', out], /cannot hold "ids": it has a LoD/);
  assert.equal(readFileSync(out, 'utf8'), 'old');
});

test('failures exit 1 with one line', async () => {
  const silent = await rawServer();
  const gone = await served();
  await gone.stop();
  await fails(1, ['send', gone.address, saved(MODEL)], /ECONNREFUSED/);
  await fails(
    1,
    ['send', silent.address, saved(MODEL), '--timeout', '100'],
    /no reply within 100 ms \(--timeout\)/,
  );
  await fails(1, ['send', silent.address, scratch('absent')], /absent: cannot open it: no such file/);
  await fails(1, ['serve', '--port', silent.address.split(':')[1]], /EADDRINUSE/);
  await fails(1, ['demo', '--port', silent.address.split(':')[1]], /EADDRINUSE/);
});

const MISUSES = [
  [[], /no command given/],
  [['frob'], /unknown command "frob"/],
  [['send', '127.0.0.1:1'], /missing FILE/],
  [['send', 'nowhere', 'f'], /HOST:PORT/],
  [['send', '127.0.0.1:1', 'f', 'g'], /unexpected argument "g"/],
  [['send', '127.0.0.1:1', 'f', '--compression', 'lz4'], /--compression is "lz4"/],
  [['send', '127.0.0.1:1', 'f', '--timeout', '--checksum'], /--timeout needs a value/],
  [['send', '127.0.0.1:1', 'f', '--any-dtype=no'], /takes no value/],
  [['get', '127.0.0.1:1', 'w'], /-o\) is required/],
  [['rm', '127.0.0.1:1'], /--model is required/],
  [['ls', '127.0.0.1:1', '--model='], /--model is empty/],
  [['serve', '--port', '70000'], /--port is "70000"; it must be from 0 to 65535/],
  [['serve', '--max-body-size', '2GiB'], /from 1 to 2147483647/],
  [['serve', '--constructor'], /unknown option "--constructor"/],
];

test('wrong usage exits 2 with one line', async () => {
  for (const [args, text] of MISUSES) await fails(2, args, text);
});

test('there is help for the whole and for each command', async () => {
  await succeeds(['--help'], /serve[^]*send ADDRESS FILE[^]*get ADDRESS \[NAME\]\.\.\./);
  await succeeds(
    ['send', '--help'],
    /--any-dtype[^]*--timeout MS[^]*--max-body-size BYTES[^]*--compression[^]*--tls/,
  );
  await succeeds(['help', 'get'], /-o, --output FILE/);
  await succeeds(['--version'], /^\d+\.\d+\.\d+\n$/);
});

test('serve logs what it refuses as plain text, and stops cleanly on a signal', async () => {
  const server = await served();
  const peer = await rawClient(server.address);
  await peer.write(frame({ request: { service_name: 'a\x1b]0;b\x07\nc', method_name: 'm' } }));
  await peer.frames(1);
  const { code, stderr } = await server.stop('SIGINT');
  assert.equal(code, 0);
  assert.match(
    stderr,
    /^tensorwire: refused a call from 127.0.0.1:\d+: there is no service "a\\u001b\]0;b\\u0007\\u000ac"; choose "tensorwire.TensorStore" or "sendrecv.SendRecvService"\n$/,
  );
});

test('serve outlasts running out of descriptors', async () => {
  const server = await startServer('sh', [
    '-c',
    'ulimit -n 256 && exec "$0" "$1" serve --port 0',
    process.execPath,
    CLI,
  ]);
  const peers = [];
  for (let count = 0; count < 300; count++) peers.push(await rawClient(server.address));
  await sleep(100);
  for (const { socket } of peers) socket.destroy();
  await assert.rejects(clientOf(server.address).get('w'), failure('NOT_FOUND'));
  assert.match((await server.stop()).stderr, /EMFILE/);
});

testUnless(!(hasCommand('script') && existsSync('/proc')) && "it needs util-linux's script")(
  'a long send shows progress on a terminal',
  async () => {
    let writes = 0;
    const interceptors = [
      ({ method }, next) => (method === 'Write' && writes++ ? sleep(2000).then(next) : next()),
    ];
    const stalled = await storePair({ interceptors });
    const command = `"${process.execPath}" "${CLI}" send ${stalled.address} "${saved({ w: ['I32', [8 * MiB], Buffer.alloc(32 * MiB)] })}" --timeout 1s`;
    const { stdout } = await run('script', ['-qec', command, '/dev/null']);
    assert.match(stdout, /sending [\d.]+ [KM]iB of 32.0 MiB \(\d+%\)/);
  },
);

test('the demo checks its own tensors, or a file', async () => {
  await succeeds(
    ['demo'],
    /lod \[\[[^]*selected rows[^]*[GM]B\/s, +\d+ bytes copied[^]*all 3 tensors, 36.0 MiB, came back bit for bit/,
  );
  await succeeds(['demo', saved(HALF)], /all 2 tensors, 10 B, came back bit for bit/);
  await succeeds(['demo', '--protocol', 'grpc'], /all 3 tensors, 36.0 MiB, came back bit for bit/);
});

test('npm start carries a float16 model with a tensor over the default limit, from where it was typed', async () => {
  const path = saved({ ...HALF, embedding: ['F16', [34, MiB], Buffer.alloc(68 * MiB, 'tensorwire')] });
  // As npm runs it, but without the build, which would replace files under the other tests.
  const env = { ...process.env, npm_lifecycle_event: 'start', INIT_CWD: dirname(path) };
  const { code, stdout, stderr } = await cli(['demo', basename(path)], { cwd: root, env });
  assert.equal(code, 0, stderr);
  assert.match(stdout, /all 3 tensors, 68.0 MiB, came back bit for bit/);
});

test.run();
