// Our client against a test double: a plain socket that answers as each test needs.
import assert from 'node:assert/strict';
import { getEventListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { memoryStats, Tensor } from 'tensorwire';
import { VariableClient } from 'tensorwire/paddle';
import { BAD_VARIABLES } from '../support/bad-variables.js';
import { detach, failure, kept, test, until } from '../support/harness.js';
import { clientOf, rawServer } from '../support/network.js';
import { decode, fetchReply, frame, header } from '../support/oracle.js';
import { runModule } from '../support/processes.js';
import { floats } from '../support/samples.js';

const MiB = 1 << 20;
const ok = (id) => frame({ correlation_id: id });
const namesIn = (frames) => frames.map(({ message }) => decode('VariableMessage', message).varname);

async function withDouble(options) {
  const server = await rawServer();
  return { server, client: clientOf(server.address, options) };
}

test('replies are matched by id in any order, and strangers and repeats are dropped', async () => {
  const { server, client } = await withDouble();
  const calls = [client.get('a'), client.get('b'), client.get('c')];
  const peer = await server.accepted();
  const ids = (await peer.frames(3)).map(({ meta }) => meta.correlationId);
  const reply = (id, value) => fetchReply(id, Float32Array.of(value));
  await peer.write(
    reply(ids[0] + 2n ** 53n, 9),
    reply(ids[2], 2),
    reply(ids[2], 9),
    reply(ids[0], 0),
    reply(-1, 9),
    reply(ids[1], 1),
  );
  assert.deepEqual(
    (await Promise.all(calls)).map(({ data }) => data[0]),
    [0, 1, 2],
  );
});

test("a server's error keeps its number, and its text cannot drive a terminal", async () => {
  const { server, client } = await withDouble();
  const call = client.get('w');
  await (
    await server.accepted()
  ).write(frame({ correlation_id: 1, response: { error_code: 4242, error_text: 'no\x1b[2J\nway' } }));
  await assert.rejects(
    call,
    failure('REMOTE', /^GetVariable to .*4242: no\\u001b\[2J\\u000away$/, {
      rpcCode: 4242,
      endpoint: server.address,
    }),
  );
});

test('every bad variable in a reply fails its own call', async () => {
  const { server, client } = await withDouble();
  const cases = Object.values(BAD_VARIABLES);
  const checks = cases.map(([, , text, details, code = 'BAD_VARIABLE']) =>
    assert.rejects(client.get('w'), failure(code, text, { ...details, rpcCode: 2002 })),
  );
  const last = client.get('w');
  const replies = cases.map(([message, attachment], index) =>
    frame({ correlation_id: index + 1 }, message, attachment),
  );
  await (await server.accepted()).write(...replies, fetchReply(cases.length + 1, Float32Array.of(5)));
  await Promise.all(checks);
  assert.equal((await last).data[0], 5);
});

test('each call has its own deadline, and a timeout leaves the connection open', async () => {
  const { server, client } = await withDouble({ timeoutMs: 150 });
  const order = [];
  const patient = client.notify('patient', { timeoutMs: 2 ** 40 });
  const timed = (limit, options) =>
    assert
      .rejects(client.notify('n', options), failure('TIMEOUT', /timeoutMs/, { limit, rpcCode: 1008 }))
      .then(() => order.push(limit));
  await Promise.all([timed(150), timed(20, { timeoutMs: 20 }), timed(300, { timeoutMs: 300 })]);
  assert.deepEqual(order, [20, 150, 300]);
  await (await server.accepted()).write(ok(2), ok(1));
  await patient;
  assert.equal(server.peers.length, 1);
});

test('one signal aborts many calls through one listener, and an aborted one sends nothing', async () => {
  const { server, client } = await withDouble();
  const controller = new AbortController();
  const { signal } = controller;
  const aborted = failure('ABORTED', /aborted/, { cause: 'enough' });
  const calls = Array.from({ length: 50 }, () => assert.rejects(client.get('w', { signal }), aborted));
  const peer = await server.accepted();
  await peer.frames(50);
  assert.equal(getEventListeners(signal, 'abort').length, 1);
  controller.abort('enough');
  await Promise.all([...calls, assert.rejects(client.send('w', floats(8), { signal }), aborted)]);
  assert.equal(getEventListeners(signal, 'abort').length, 0);
  client.close();
  await peer.rest();
  assert.equal((await peer.frames(50)).length, 50);
});

for (const how of ['aborted', 'detached']) {
  test(`when a fetch is ${how} half-way, nothing more reaches its destination and the connection carries on`, async () => {
    const { server, client } = await withDouble();
    const controller = new AbortController();
    let data = new Float32Array(MiB);
    const failed = assert.rejects(
      client.get('w', { into: Tensor.wrap(data), signal: controller.signal }),
      failure(how === 'aborted' ? 'ABORTED' : 'BUFFER_DETACHED'),
    );
    const next = client.notify('next');
    const reply = fetchReply(1, new Float32Array(MiB).fill(1));
    const peer = await server.accepted();
    await peer.write(reply.subarray(0, -2 * MiB));
    await until(() => data[MiB / 2 - 1] === 1);
    if (how === 'aborted') controller.abort();
    else data = new Float32Array(detach(data.buffer));
    await peer.write(reply.subarray(-2 * MiB), ok(2));
    await Promise.all([failed, next]);
    assert.equal(data.lastIndexOf(1), MiB / 2 - 1);
  });
}

test('a fetch that times out half-way frees its memory', async () => {
  const { server, client } = await withDouble({ timeoutMs: 500 });
  const failed = assert.rejects(client.get('w'), failure('TIMEOUT'));
  await (await server.accepted()).write(fetchReply(1, new Float32Array(MiB)).subarray(0, MiB));
  await until(() => memoryStats().liveBytes >= 4 * MiB);
  await failed;
  assert.equal(memoryStats().liveBytes, 0);
});

test('calls queue by reference behind a stalled server, and one that fails there is never sent', async () => {
  const { server, client } = await withDouble();
  const big = Tensor.wrap(new Float32Array(8 * MiB));
  const gone = floats(MiB);
  const calls = [
    client.send('first', big),
    assert.rejects(client.send('gone', gone), failure('BUFFER_DETACHED')),
  ];
  const released = new Promise((onRelease) =>
    calls.push(assert.rejects(client.send('late', big, { timeoutMs: 100, onRelease }), failure('TIMEOUT'))),
  );
  calls.push(client.send('last', big));
  const drained = client.drained();
  await released;
  detach(gone.bytes.buffer);
  assert.equal(await Promise.race([drained, sleep(20, 'queued')]), 'queued');
  assert.ok(client.traffic.queuedBytes > 32 * MiB && memoryStats().liveBytes < MiB);
  const peer = await server.accepted();
  assert.deepEqual(namesIn(await peer.frames(2)), ['first', 'last']);
  await drained;
  await peer.write(ok(1), ok(4));
  await Promise.all(calls);
  assert.deepEqual(client.traffic, {
    sentBytes: Buffer.concat(peer.chunks).length,
    receivedBytes: 2 * ok(1).length,
    queuedBytes: 0,
  });
});

test('an oversized call is refused before a byte is written, naming size, limit and option', async () => {
  const { server, client } = await withDouble();
  const tooBig = Tensor.wrap(new Float32Array(16 * MiB));
  const refusal = failure(
    'LIMIT_EXCEEDED',
    /body_size is 671089\d\d; the limit is 67108864 \(maxBodySize\)/,
    { limit: 64 * MiB },
  );
  await new Promise((onRelease, reject) =>
    assert.rejects(client.send('w', tooBig, { onRelease }), refusal).catch(reject),
  );
  const roomy = clientOf(server.address, { maxBodySize: 2 ** 31 - 1 });
  await assert.rejects(
    roomy.send('w', Tensor.wrap(new Float32Array(512 * MiB))),
    failure('LIMIT_EXCEEDED', /2147483647/),
  );
  await sleep(50);
  assert.equal(server.peers.length, 0);
});

const ENDINGS = {
  'a close': [(socket) => socket.end(), 'CONNECTION', /server closed/, { rpcCode: 1014 }],
  'a close in mid-frame': [(socket) => socket.end(header(100, 0)), 'CONNECTION', /12 into a frame of 112/],
  'a reset': [(socket) => socket.resetAndDestroy(), 'CONNECTION', /ECONNRESET/],
  garbage: [(socket) => socket.write('HTTP/1.1 400 Bad Request\r\n'), 'BAD_FRAME', /magic is "HTTP"/],
  'a reply over the limit': [(socket) => socket.write(header(2 ** 31, 0)), 'LIMIT_EXCEEDED', /maxBodySize/],
  'a stall in mid-frame': [(socket) => socket.write('PR'), 'TIMEOUT', /stallTimeoutMs/],
};

for (const [name, [end, ...expected]] of Object.entries(ENDINGS)) {
  test(`after ${name}, answered calls succeed, the rest fail, and the next call reconnects`, async () => {
    const { server, client } = await withDouble({ stallTimeoutMs: 200 });
    const calls = [client.notify('answered'), assert.rejects(client.notify('lost'), failure(...expected))];
    const peer = await server.accepted();
    await peer.frames(2);
    peer.socket.write(ok(1));
    end(peer.socket);
    await Promise.all(calls);
    const again = client.get('w');
    await (await server.accepted(1)).write(fetchReply(3, Float32Array.of(1)));
    assert.equal(kept(await again).size, 1);
  });
}

test('closing fails calls in flight and later ones, connected or not', async () => {
  for (const connected of [false, true]) {
    const { server, client } = await withDouble();
    const call = assert.rejects(client.send('w', floats(MiB)), failure('CLOSED'));
    if (connected) await server.accepted();
    client.close();
    await Promise.all([call, client.drained(), assert.rejects(client.get('w'), failure('CLOSED'))]);
  }
});

test('a client keeps the process running for a call, and not when idle', async () => {
  const server = await rawServer();
  const exit = runModule(`import { VariableClient } from 'tensorwire/paddle';
    new VariableClient('${server.address}').notify('n').then(() => console.log('answered'));`);
  const peer = await server.accepted();
  await sleep(200);
  await peer.write(ok(1));
  const { code, stdout } = await exit;
  assert.deepEqual([code, stdout], [0, 'answered\n']);
});

test('bad addresses and options are refused by name', async () => {
  for (const address of [
    '',
    'host',
    ':80',
    'host:0',
    'host:65536',
    '::1:80',
    '[nope]:80',
    'ftp://host:80',
    8000,
  ]) {
    assert.throws(() => new VariableClient(address), failure('INVALID_ARGUMENT', /^address is/));
  }
  const { client, server } = await withDouble();
  for (const options of [
    { maxBodySize: 2 ** 31 },
    { timeoutMs: 0 },
    { compression: 'lz4' },
    { stallTimeoutMs: NaN },
    { trainerId: 0.5 },
  ]) {
    assert.throws(
      () => new VariableClient(server.address, options),
      failure('INVALID_ARGUMENT', /./, { field: Object.keys(options)[0] }),
    );
  }
  for (const options of [{ signal: {} }, { onRelease: 1 }, { timeoutMs: -1 }, null]) {
    await assert.rejects(client.send('w', floats(8), options), failure('INVALID_ARGUMENT'));
  }
  await assert.rejects(client.send('w'), failure('INVALID_ARGUMENT', /notify/));
  await assert.rejects(client.get('w', { device: 'cuda:99' }), failure('DEVICE', /device/));
});

test.run();
