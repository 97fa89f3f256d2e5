// A server as a bare client of HTTP/2 sees it: gRPC's framing, and the limits that peers meet.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { memoryStats, Tensor } from 'tensorwire';
import { rpcError } from 'tensorwire/rpc';
import { defer, test, unhex, until } from '../support/harness.js';
import { answerTo, askGrpc, envelope, GRPC, h2Session } from '../support/http.js';
import { gate } from '../support/rpc.js';
import { pattern } from '../support/samples.js';
import { Ticker, tickerClient, tickerServer } from '../support/ticker.js';

const MiB = 1 << 20;
const Tick = Ticker.methods.get('One').request;
const ONE = '/test.Ticker/One';
const NOTHING = envelope(Buffer.of());
const statusOf = ({ headers }) => [
  Number(headers['grpc-status']),
  decodeURIComponent(headers['grpc-message'] ?? ''),
];
const open = (session, path = ONE) => session.request({ ...GRPC, ':path': path }).on('error', () => {});

const varint = (value) => (value < 128 ? [value] : [128 | (value & 127), ...varint(value >>> 7)]);
const attachmentHead = (size) => Buffer.of(...unhex('fa ff ff ff 0f'), ...varint(size));
const attachment = (bytes) => Buffer.concat([attachmentHead(bytes.length), bytes]);
const described = (size) => Tick.encode({ tensors: [{ name: 'w', dtype: 'uint8', shape: [size] }] });

async function started(options) {
  const server = await tickerServer(options);
  return { ...server, session: h2Session(server.address) };
}

function assertStatus(answer, status, pattern) {
  const [given, message] = statusOf(answer);
  assert.equal(given, status, message);
  assert.match(message, pattern);
}

test("the attachment's field is found wherever protobuf allows it, however the bytes are cut", async () => {
  const { session } = await started();
  const bytes = Buffer.from(pattern(700));
  const [message, field] = [described(700), attachment(bytes)];
  const inGroup = Buffer.concat([unhex('a3 06'), attachment(Buffer.of(1)), unhex('a4 06')]);
  for (const [parts, unknown = Buffer.of()] of [
    [[message, field]],
    [[field, message]],
    [[attachment(Buffer.of(1, 2)), message, field]],
    [[attachment(Buffer.of(1, 2)), field, message]],
    [[message, field, inGroup], inGroup],
  ]) {
    const body = envelope(Buffer.concat(parts));
    for (const step of [body.length, 97, 3]) {
      const stream = open(session);
      const answer = answerTo(stream);
      for (let at = 0; at < body.length; at += step)
        await new Promise((resolve) => stream.write(body.subarray(at, at + step), resolve));
      stream.end();
      assert.deepEqual((await answer).bytes, envelope(Buffer.concat([message, unknown, field])));
    }
  }
});

test('a tensor is validated before it is placed, and is copied once', async () => {
  const One = ({ tensors }) => (tensors.get('w').dispose(), { message: {} });
  const { session } = await started({ handlers: { One } });
  const size = 8 * MiB;
  const before = memoryStats().bytesCopied;
  assertStatus(
    await askGrpc(session, ONE, envelope(Buffer.concat([described(size), attachment(Buffer.alloc(size))]))),
    0,
    /^$/,
  );
  const copies = (memoryStats().bytesCopied - before) / size;
  assert.ok(copies >= 1 && copies < 1.2, `it was copied ${copies} times`);
  const lying = open(session);
  const head = Buffer.concat([described(2 ** 40), attachmentHead(size)]);
  lying.write(envelope(Buffer.concat([head, Buffer.alloc(2 * MiB)]), 0, head.length + size));
  assertStatus(
    await answerTo(lying),
    3,
    /attachment_size is 8388608; the message describes 1099511627776 bytes/,
  );
});

test('bad framing gets a status that says what is wrong, and no message', async () => {
  const { session } = await started({ maxBodySize: MiB });
  for (const [body, headers, status, told] of [
    [Buffer.of(), {}, 3, /number of requests is 0/],
    [Buffer.concat([NOTHING, NOTHING]), {}, 3, /number of requests is 2/],
    [Buffer.of(0, 0), {}, 3, /end inside a message/],
    [envelope(Buffer.of(8), 0, 2), {}, 3, /end inside a message/],
    [envelope(Buffer.of(8)), {}, 3, /varint/],
    [envelope(Buffer.of(), 0, 2 ** 32 - 1), {}, 8, /body_size is 4294967295; the limit is 1048576/],
    [envelope(Buffer.of(), 2), {}, 13, /flag is 2/],
    [envelope(Buffer.of(1), 1), {}, 13, /names no compression/],
    [envelope(Buffer.of(1), 1), { 'grpc-encoding': 'zstd' }, 12, /gzip, deflate or identity/],
    [envelope(Buffer.of(1), 1), { 'grpc-encoding': 'gzip' }, 3, /not valid gzip/],
    [envelope(gzipSync(Buffer.alloc(2 * MiB)), 1), { 'grpc-encoding': 'gzip' }, 8, /maxDecompressedSize/],
    [NOTHING, { 'grpc-timeout': 'soon' }, 3, /grpc-timeout is "soon"/],
    [NOTHING, { ':path': '/test.Ticker/Bytes' }, 12, /not implemented/],
    [NOTHING, { ':path': '/status' }, 12, /no service/],
  ]) {
    const answer = await askGrpc(session, ONE, body, headers);
    assertStatus(answer, status, told);
    assert.deepEqual([answer.status, answer.bytes.length], [200, 0]);
  }
});

test("an error's text is percent-encoded, and is cut to what every client takes", async () => {
  const One = ({ message }) => Promise.reject(rpcError(4000, message.text));
  const { session } = await started({ handlers: { One } });
  const told = async (text) =>
    (await askGrpc(session, ONE, envelope(Tick.encode({ text })))).headers['grpc-message'];
  assert.equal(await told(' 100% 蓝\r\n '), '%20100%25 %E8%93%9D%0D%0A%20');
  assert.equal(decodeURIComponent(await told('蓝'.repeat(5000))), '蓝'.repeat(666));
});

test('a deadline is enforced even on a handler that ignores it', async () => {
  const [entered, held] = [gate(), gate()];
  const { session, errors } = await started({ handlers: { One: (call) => (entered.open(call), held) } });
  assertStatus(await askGrpc(session, ONE, NOTHING, { 'grpc-timeout': '50000u' }), 4, /deadline of 50 ms/);
  const { signal, timeoutMs } = await entered;
  assert.ok(signal.aborted && timeoutMs <= 50);
  held.open({ message: {} });
  await until(() => errors.length > 0);
  assert.deepEqual(
    errors.map(({ rpcCode }) => rpcCode),
    [1008],
  );
});

test('headers that trickle close their connection, and a quiet or pinging one stays', async () => {
  const { address, session, errors } = await started({ stallTimeoutMs: 200 });
  await askGrpc(session, ONE, NOTHING);
  const pings = setInterval(() => session.ping(() => {}), 30);
  defer(() => clearInterval(pings));
  const preface = Buffer.concat([
    Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'),
    unhex('000000 04 00 00000000'),
  ]);
  const starts = [
    'GET /health HTTP/1.1\r\nx: ',
    Buffer.concat([preface, unhex('003000 01 04 00000001 00 01 78 7f 80 40')]),
  ];
  await Promise.all(
    starts.map(async (start) => {
      const socket = connect(Number(address.split(':')[1]), '127.0.0.1').on('error', () => {});
      socket.resume().write(start);
      for (let sent = 0; !socket.destroyed; await sleep(20)) socket.write('a', () => assert.ok(++sent < 200));
    }),
  );
  await until(() => errors.length === 2);
  for (const { message } of errors) assert.match(message, /headers were not finished within 200 ms/);
  assertStatus(await askGrpc(session, ONE, NOTHING), 0, /^$/);
});

test('a body that stalls, and a reply that is never taken, end their calls alone', async () => {
  const w = Tensor.wrap(new Uint8Array(20 * MiB));
  const { address, session } = await started({
    stallTimeoutMs: 200,
    handlers: { One: () => ({ message: {}, tensors: { w } }) },
  });
  const stalled = open(session);
  stalled.write(envelope(Buffer.of(8), 0, 100));
  assertStatus(await answerTo(stalled), 13, /no progress for 200 ms \(stallTimeoutMs\)/);
  const unread = open(h2Session(address, { settings: { initialWindowSize: 0 } })).end(NOTHING);
  assert.equal((await answerTo(unread)).rstCode, 8);
  const idle = open(session, '/test.Ticker/Sum');
  const answer = answerTo(idle);
  await sleep(400);
  idle.end();
  assertStatus(await answer, 0, /^$/);
});

test('a connection whose replies are not taken has no more calls run', async () => {
  let runs = 0;
  const w = Tensor.wrap(new Uint8Array(10 * MiB));
  const { address } = await started({ handlers: { One: () => (runs++, { message: {}, tensors: { w } }) } });
  const session = h2Session(address, { settings: { initialWindowSize: 0 } });
  await once(session, 'localSettings');
  const answers = Array.from({ length: 10 }, () => answerTo(open(session).end(NOTHING)));
  await sleep(200);
  assert.equal(runs, 2);
  session.settings({ initialWindowSize: 2 ** 30 });
  session.setLocalWindowSize(2 ** 30);
  for (const answer of await Promise.all(answers)) assertStatus(answer, 0, /^$/);
});

test('calls that are reset as fast as they are made still count until their handlers end', async () => {
  let [running, most] = [0, 0];
  const held = gate();
  const One = async () => ((most = Math.max(most, ++running)), await held, running--, { message: {} });
  const { session, address } = await started({ handlers: { One }, maxConcurrency: 50 });
  await once(session, 'connect');
  for (let round = 0; round < 30 && !session.destroyed; round++) {
    const streams = Array.from({ length: 20 }, () => open(session).end(NOTHING));
    for (let trip = 0; trip < 2; trip++) await new Promise((resolve) => session.ping(resolve));
    for (const stream of streams) stream.close(8);
  }
  assert.equal(most, 50);
  held.open();
  await until(() => running === 0);
  await tickerClient(address, { protocol: 'h2:grpc' }).One({});
});

test('unfinished bodies share the budget of every protocol, and those that stall are evicted for the rest', async () => {
  const { address, session } = await started({ maxReceivingBytes: 2 * MiB });
  const hogs = Array.from({ length: 3 }, () => {
    const stream = open(session);
    stream.write(envelope(Buffer.alloc(MiB), 0, 60 * MiB));
    return answerTo(stream);
  });
  await until(() => session.socket.bytesWritten > 3 * MiB);
  const w = Tensor.wrap(pattern(8 * MiB));
  for (const protocol of ['h2:grpc', 'http:proto', 'baidu_std']) {
    const { tensors } = await tickerClient(address, { protocol }).One({}, { tensors: { w } });
    assert.ok(tensors.get('w').equals(w));
    tensors.get('w').dispose();
  }
  assertStatus(await Promise.race(hogs), 8, /maxReceivingBytes/);
});

test.run();
