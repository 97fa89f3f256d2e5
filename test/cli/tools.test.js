import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Server } from 'tensorwire/rpc';
import { installed, root } from '../../scripts/tools.js';
import { PROTO } from '../interop/matrix/service.js';
import { certificates, NO_OPENSSL } from '../support/certificates.js';
import { decoded, fails, fileOf, scratch, served, succeeds } from '../support/commands.js';
import { fixture, fixturePath, hex, scratchFolder, test, testUnless } from '../support/harness.js';
import { recorder, serverWithClient } from '../support/network.js';
import { cli, run } from '../support/processes.js';
import { listening, matrixServer } from '../support/rpc.js';
import { loadSafetensors, saveSafetensors } from '../support/safetensors.js';

const SCHEMA = ['--proto', fileURLToPath(PROTO)];
const LAYOUTS = ['--layouts', join(root, 'test/interop/matrix/service.js')];
const floatBytes = (...values) => Buffer.from(Float32Array.from(values).buffer);

test("call takes brpc's JSON for maps, and sends nothing that lacks a required field or is not UTF-8", async () => {
  const sent = [];
  const server = new Server().setCatchAll(
    ({ message }) => (sent.push(hex(message)), { message: Buffer.of() }),
  );
  const proto = `syntax = "proto2";
    message Weight { required string key = 1; required int32 value = 2; }
    message Request { repeated Weight weights = 1; map<string, int32> limits = 2; }
    service Ranker { rpc Rank(Request) returns (Request); }`;
  const call = ['call', await listening(server), 'Ranker.Rank', '--proto', fileOf(proto, 'rank.proto'), '-d'];
  await succeeds([...call, '{"weights": {"age": 3}, "limits": [{"key": "top", "value": 9}]}'], /{}/);
  await fails(1, [...call, '{"weights": [{"key": "age"}]}'], /weights\[0\].value is required/);
  const latin1 = fileOf(Buffer.from('{"weights": {"Zoë": 3}}', 'latin1'));
  await fails(1, [...call, `@${latin1}`], /it is not UTF-8/);
  assert.deepEqual(sent, ['0a070a03616765100312070a03746f701009']);
});

test('call takes and prints JSON with exact integers, and carries attachments and fields', async () => {
  const { address } = await matrixServer();
  const out = scratch('reply.bin');
  const data = '{"i64": 9007199254740993, "plain_text": "\\u001b[2J\\u009b", "packedFloats": [1.5]}';
  const args = [
    'call',
    address,
    'matrix.Matrix/Echo',
    ...SCHEMA,
    '-d',
    '@-',
    '--attachment',
    fileOf('raw\0'),
    '-o',
    out,
    '--field',
    'a=b=c',
    '--content-type',
    'json',
  ];
  const { code, stdout, stderr } = await cli(args, { input: data });
  assert.deepEqual(
    [code, JSON.parse(stdout)],
    [0, { i64: '9007199254740993', plainText: '\x1b[2J\x9b', packedFloats: [1.5] }],
  );
  assert.deepEqual(
    [readFileSync(out, 'utf8'), stderr, /[^\P{Cc}\n]/u.test(stdout)],
    ['raw\0', 'tensorwire: user field "a": "b=c"\n', false],
  );
  await succeeds(
    ['call', address, 'Matrix.Act', ...SCHEMA, '--log-id', '18446744073709551615'],
    /"logId": "18446744073709551615"/,
  );
  await fails(
    1,
    ['call', address, 'Matrix.Act', ...SCHEMA, '-d', '{"errorCode": 1002}'],
    /Act to 127.*error 1002 \(ENOMETHOD\)/,
  );
  await fails(1, ['call', address, 'Matrix.Akt', ...SCHEMA], /did you mean "Act"/);
  await fails(1, ['call', address, 'Matrix.Act', ...SCHEMA, '-d', '{"sleep": 1}'], /--data: .*sleep/);
  await fails(2, ['call', address, 'Act'], /it must be Service.Method/);
});

test('call sends and saves tensor files, and decode --proto explains that traffic', async () => {
  const { address, relayed } = await recorder((await matrixServer()).address);
  const [input, out] = [saveSafetensors(scratch(), { x: ['F32', [2], floatBytes(1, 2)] }), scratch()];
  const data = JSON.stringify({ slots: [{ label: 'x', kind: 'FLOAT', dims: [2], start: 0, bytes: 8 }] });
  await succeeds(
    ['call', address, 'Matrix.Scale', ...SCHEMA, ...LAYOUTS, '-d', data, '--tensors', input, '-o', out],
    /"label": "x"/,
  );
  assert.deepEqual(loadSafetensors(out), { x: ['F32', [2], floatBytes(2, 4)] });
  await fails(
    1,
    ['call', address, 'Matrix.Scale', ...SCHEMA, '-d', data, '--tensors', input],
    /: matrix.Batch has no layout to describe tensors; pass --layouts$/m,
  );
  const { client, server } = await relayed;
  const args = [fileOf(client), '--replies', fileOf(server), ...SCHEMA, ...LAYOUTS];
  const { frames } = await decoded(args);
  assert.deepEqual(
    frames.map(({ message, variables }) => [message.slots[0].bytes, variables[0].shape]),
    [
      ['8', [2]],
      ['8', [2]],
    ],
  );
  await succeeds(['decode', ...args], /"kind":"FLOAT"[^]*\[1, 2\][^]*\[2, 4\]/);
  await succeeds(
    ['call', (await matrixServer()).address, 'Matrix.Relay', ...SCHEMA, '--tensors', input, '-o', out],
    /"dtype": "float32"/,
  );
  assert.deepEqual(loadSafetensors(out), loadSafetensors(input));
  const folder = scratch('model/');
  await succeeds(
    [
      'call',
      (await matrixServer()).address,
      'Matrix.Relay',
      ...SCHEMA,
      '--tensors',
      dirname(input),
      '-o',
      folder,
    ],
    /"dtype": "float32"/,
  );
  assert.deepEqual(loadSafetensors(`${folder}model.safetensors`), loadSafetensors(input));
});

test('press is bounded by count, time and rate, and reports percentiles and errors', async () => {
  let [calls, running, most] = [0, 0, 0];
  const interceptors = [
    (_, next) => (calls++, (most = Math.max(most, ++running)), next().finally(() => running--)),
  ];
  const { address } = await matrixServer({ interceptors });
  const press = (data, ...flags) =>
    cli(['press', address, 'Matrix.Act', ...SCHEMA, '--json', '-d', data, ...flags]);
  const counted = JSON.parse((await press('{"sleepMs": 20}', '--count', 30, '--concurrency', 3)).stdout);
  assert.deepEqual([counted.calls, counted.failed, calls, most], [30, 0, 30, 3]);
  assert.ok(counted.latencyMs.p50 > 18 && counted.latencyMs.max >= counted.latencyMs.p99);
  const { calls: paced } = JSON.parse((await press('{}', '--duration', '500ms', '--qps', 20)).stdout);
  assert.ok(paced > 0 && paced <= 10);
  const failing = await press('{"errorCode": 2004}', '--count', 5);
  assert.deepEqual(
    [failing.code, JSON.parse(failing.stdout).errors.map(({ code, count }) => [code, count])],
    [1, [['2004 (ELIMIT)', 5]]],
  );
  await succeeds(
    ['press', address, 'Matrix.Act', ...SCHEMA, '--count', 10],
    /^10 calls in .*\nlatency in ms: mean .*p99 /,
  );
  await fails(2, ['press', address, 'Matrix.Act', ...SCHEMA, '--duration', 0], /bound the load/);
});

test('press sends the requests of a file in turn, however they are separated', async () => {
  const seen = [];
  const { address } = await matrixServer({
    interceptors: [({ message }, next) => (seen.push(message.only), next())],
  });
  const press = (data) => [
    'press',
    address,
    'Matrix.Act',
    ...SCHEMA,
    '--count',
    5,
    '--concurrency',
    1,
    '-d',
    data,
  ];
  const names = ['a', '}\\"{;#', 'c'];
  const [a, b, c] = names.map((only, index) => JSON.stringify({ only }, null, index));
  const files = [`${a}${b};\n${c};`, `\ufeff# it's a "list\r\n[${a},\r\n// {}\r\n${b}]\r\n[${c}]\r\n`];
  for (const text of files) {
    await succeeds(press(`@${fileOf(text)}`), /^5 calls in .* 0 failed/);
    assert.deepEqual(seen.splice(0), [...names, ...names.slice(0, 2)]);
  }
  await Promise.all([
    fails(1, press(`${a}\n\n{"only": 1}`), /value 2 of --data, on line 3: .*only/),
    fails(1, press(`${a}\n{"only": "x`), /value 2 of --data, on line 2: .*ends inside a string/),
    fails(1, press(`[${a}`), /--data: .*ends inside an array/),
    fails(2, press('[]'), /--data has no request/),
    fails(2, press('input.json'), /put @ before its name/),
  ]);
  assert.deepEqual(seen, []);
});

test('replay sends a capture or a folder of dumps, without its credentials', async () => {
  const credentials = [];
  const { address, server } = await serverWithClient({
    authenticate: (given) => credentials.push(String(given)),
  });
  await succeeds(['replay', address, fixturePath('captures/cooked2-ipv6.pcap')], /^2 calls .* 0 failed/);
  assert.deepEqual(server.store.names(), ['emb@GRAD']);
  const folder = dirname(fileOf(fixture('brpc/requests.dump')));
  const { code, stdout, stderr } = await cli([
    'replay',
    address,
    fixturePath('brpc/auth-ok.client.bin'),
    folder,
    fixturePath('brpc/stream.client.bin'),
  ]);
  assert.deepEqual([code, server.store.names(), credentials], [1, ['emb@GRAD', 'w'], ['', '']]);
  assert.match(stdout + stderr, /^7 calls .* 5 failed[^]*it opens a stream\n.*5 with 1002/);
});

testUnless(NO_OPENSSL)(
  'serve, its clients and the demo take TLS, a credential and a Unix socket',
  async () => {
    const { ca, server, client } = certificates();
    const own = ({ cert, key }) => ['--cert', cert, '--key', key, '--ca', ca];
    const { address } = await served(
      ...own(server),
      '--credential-file',
      fileOf('sesame \r\n\r\n'),
      '--listen',
      `unix:${scratch('socket')}`,
    );
    const file = fixturePath('paddle/f32.tensor');
    const flags = [...own(client), '--credential', 'sesame'];
    await succeeds(['send', address, file, ...flags], /^sent/);
    await succeeds(['get', address, 'f32', '-o', scratch(), ...flags], /^fetched/);
    await succeeds(['replay', address, fixturePath('brpc/fluid-bool.client.bin'), ...flags], /0 failed/);
    await succeeds(
      ['call', address, 'SendRecvService.GetVariable', '--proto', join(root, 'proto/fluid.proto'), ...flags],
      /^\{\}/,
    );
    await fails(1, ['send', address, file, ...own(client)], /1004/);
    await fails(1, ['send', address, file, '--tls'], /certificate/);
    await fails(2, ['serve', '--ca', ca], /TLS needs --cert and --key/);
    await succeeds(['demo', file, ...own(server), '--credential', 'x'], /bit for bit/);
  },
);

test('declarations from types make right programs compile, and wrong ones not', async () => {
  const cwd = scratchFolder();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(root, join(cwd, 'node_modules/tensorwire'));
  symlinkSync(join(root, 'node_modules/@types'), join(cwd, 'node_modules/@types'));
  await succeeds(['types', fileURLToPath(PROTO), '-o', join(cwd, 'matrix.d.mts')], /^$/);
  await succeeds(['types', join(root, 'test/support/ticker.proto'), '-o', join(cwd, 'ticker.d.mts')], /^$/);
  writeFileSync(
    join(cwd, 'use.mts'),
    `import { Channel, loadProto, Server } from 'tensorwire/rpc';
    import { VariableClient } from 'tensorwire/paddle';
    import { readTensors } from 'tensorwire/files';
    import { FrameParser } from 'tensorwire/wire';
    import type { Types } from './matrix.mjs';
    import type { Types as TickerTypes } from './ticker.mjs';
    const schema = loadProto<Types>('matrix.proto', {
      layouts: { 'matrix.Batch': ({ slots }) => slots.map(({ label, dims }) => ({ name: label, dtype: 'float32', shape: dims })) },
    });
    const service = schema.service('matrix.Matrix');
    const channel = new Channel('a:1');
    const client = channel.client(service);
    const { message } = await client.Echo({ i64: 1, packedIds: [1n], byName: { a: 1n }, colour: 'RED' });
    const typed: [bigint | undefined, Float32Array, Map<number, string>] = [message.u64, message.packedFloats, message.byNumber];
    new Server().addService(service, { Act: async (call) => ({ message: { timeoutMs: call.message.sleepMs } }) }).setCatchAll((call) => channel.forward(call));
    await channel.client(loadProto('any.proto').service('S')).Method({ anything: typed, VariableClient, readTensors, FrameParser });
    new Server().addService(loadProto<TickerTypes>('ticker.proto').service('test.Ticker'), {
      async *Chat({ requests }) { for await (const { message } of requests) yield { message: { n: message.n } }; },
      // @ts-expect-error: a stream of requests has no one message
      Sum: ({ message }) => ({ message: { n: message.n } }),
    });
    // @ts-expect-error: no such service
    schema.service('matrix.Other');
    // @ts-expect-error: no such method
    await client.Other({});
    // @ts-expect-error: a string for an integer
    await client.Echo({ i32: '1' });
    // @ts-expect-error: a required field is missing
    await client.Scale({ slots: [{ label: 'x' }] });
    // @ts-expect-error: the wrong reply
    new Server().addService(service, { Act: () => ({ message: { server: 1 } }) });`,
  );
  const { code, stdout } = await run(
    installed('tsc'),
    '--strict --noEmit --module nodenext --target es2023 --lib es2023,esnext.disposable --types node use.mts'.split(
      ' ',
    ),
    { cwd },
  );
  assert.deepEqual([code, stdout], [0, '']);
});

test.run();
