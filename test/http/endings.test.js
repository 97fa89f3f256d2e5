// Calls that end, or are given up, at awkward moments.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createH2Server } from 'node:http2';
import { connect, createServer } from 'node:net';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { defer, failure, hex, kept, test, unhex, until } from '../support/harness.js';
import { answerTo, ask, askGrpc, envelope, GRPC, h2Session } from '../support/http.js';
import { gate } from '../support/rpc.js';
import { tickerClient, tickerPair, tickerServer } from '../support/ticker.js';
import { secure, withTls } from '../support/transports.js';

const MiB = 2 ** 20;
const LONG = 'x'.repeat(30_000);
const STREAMING = ['grpc', 'baidu_std'];

/** An attachment of 8 MiB, in 8 KB. */
const SWOLLEN = envelope(gzipSync(Buffer.concat([unhex('faffffff0f 80808004'), Buffer.alloc(8 * MiB)])), 1);
const GZIPPED = { ...GRPC, ':path': '/test.Ticker/Bytes', 'grpc-encoding': 'gzip' };
const Bytes = ({ attachment }) => (attachment.dispose(), { message: {} });

async function addressOf(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => void server.close());
  return `127.0.0.1:${server.address().port}`;
}

test('a slow reader gets every reply of a server that ends while requests are still being sent', async () => {
  async function* Chat() {
    for (let n = 0; n < 20; n++) yield { message: { n, text: LONG } };
  }
  async function* endless(text) {
    for (; ; await sleep(1)) yield { message: { text } };
  }
  for (const protocol of STREAMING) {
    const client = await tickerPair({ handlers: { Chat } }, { protocol });
    for (const text of ['', 'x'.repeat(5 * MiB)]) {
      let count = 0;
      for await (const { message } of client.Chat(endless(text), { timeoutMs: 20_000 })) {
        assert.equal(message.n, count++);
        await sleep(5);
      }
      assert.equal(count, 20);
    }
  }
});

test('replies that are left while one is awaited cancel their call at once', async () => {
  for (const protocol of STREAMING) {
    const signals = [];
    async function* Count({ message, signal }) {
      signals.push(signal);
      if (message.n > 0) yield { message };
      await once(signal, 'abort');
    }
    const client = await tickerPair({ handlers: { Count } }, { protocol });
    const replies = client.Count({ n: 0 });
    const awaited = replies.next();
    await until(() => signals.length === 1);
    await replies.return();
    assert.equal((await awaited).done, true);

    const readable = Readable.from(client.Count({ n: 1 }));
    await once(readable, 'data');
    await once(readable.destroy(new Error('enough')), 'error');
    await until(() => signals.every(({ aborted }) => aborted));
  }
});

test('a burst of calls that a GOAWAY interrupts goes to the next server', async () => {
  const ran = [];
  const One = ({ message }) => (ran.push(message.n) === 50 && void first.server.close(), { message });
  const [first, second] = [
    await tickerServer({ handlers: { One } }),
    await tickerServer({ handlers: { One } }),
  ];
  const client = tickerClient(`list://${first.address},${second.address}`, { protocol: 'grpc' });
  const numbers = [...Array(600).keys()];
  await Promise.all(numbers.map((n) => client.One({ n })));
  assert.deepEqual(
    ran.sort((a, b) => a - b),
    numbers,
  );
});

test('a reset with no error cancels a call whose requests are unread', async () => {
  const started = gate();
  const Sum = ({ signal }) => (started.open(signal), once(signal, 'abort').then(() => ({ message: {} })));
  const { address } = await tickerServer({ handlers: { Sum } });
  const stream = h2Session(address).request({ ...GRPC, ':path': '/test.Ticker/Sum' });
  await new Promise((resolve) => stream.write(Buffer.alloc(300_000), resolve));
  const signal = await started;
  stream.destroy();
  await until(() => signal.aborted);
});

withTls('a client over TLS that vanishes while it is being written to cancels its calls', async () => {
  const [serverOptions, clientOptions] = secure();
  const signals = [];
  let sent = 0;
  function* Count({ signal }) {
    signals.push(signal);
    for (; ; sent++) yield { message: { text: LONG } };
  }
  const { address } = await tickerServer({ handlers: { Count }, ...serverOptions });
  let far;
  const relay = createServer((near) => {
    far = connect(Number(address.split(':')[1]), '127.0.0.1');
    near
      .on('error', () => {})
      .pipe(far)
      .pipe(near);
  });
  const client = tickerClient(await addressOf(relay), { protocol: 'grpc', ...clientOptions });
  await Promise.all([1, 2, 3, 4].map(() => client.Count({}).next()));
  far.unpipe().pause();
  for (let before; before !== sent; await sleep(50)) before = sent;
  far.resetAndDestroy();
  await until(() => signals.every(({ aborted }) => aborted));
});

test('a client survives writing to a connection that was reset with a reply unread', async () => {
  const { address } = await tickerServer();
  const relay = createServer((near) => {
    const far = connect(Number(address.split(':')[1]), '127.0.0.1').on('error', () => {});
    near.pipe(far);
    far.on('data', (chunk) => {
      near.write(chunk);
      if (!chunk.includes('the last')) return;
      near.resetAndDestroy();
      far.destroy();
      // Its session writes this before the reply has been read.
      second.open(client.One({}).catch(failure('CONNECTION')));
    });
  });
  const second = gate();
  const client = tickerClient(await addressOf(relay), { protocol: 'h2', maxRetries: 0 });
  await client.One({});
  await client.One({ text: 'the last' }).catch(failure('CONNECTION'));
  assert.equal(await second, true);
});

test('a body with no length is whole only if it ends in order', async () => {
  let cuts;
  const h2 = createH2Server().on('stream', (stream) => {
    stream.resume().respond({ ':status': 200 }, { waitForTrailers: cuts });
    stream.write('abc', () => setTimeout(() => (cuts ? stream.destroy() : stream.end()), 20));
  });
  const http = createServer((socket) =>
    socket.once('data', () => {
      socket.write('HTTP/1.1 200 OK\r\n\r\nabc');
      setTimeout(() => (cuts ? socket.resetAndDestroy() : socket.end()), 50);
    }),
  );
  for (const [protocol, server] of Object.entries({ h2, http })) {
    const client = tickerClient(await addressOf(server), { protocol, maxRetries: 0 });
    cuts = false;
    assert.equal(hex(kept((await client.Bytes({})).attachment)), '616263');
    cuts = true;
    await assert.rejects(client.Bytes({}), failure('CONNECTION', /reset/));
  }
});

test("a body that only starts as the attachment's field does is the attachment", async () => {
  const echo = (call) => (
    call.disposeAfterReply(call.attachment),
    { message: {}, attachment: call.attachment }
  );
  const client = await tickerPair({ handlers: { Bytes: echo } }, { protocol: 'h2' });
  const attachment = new Uint8Array(Int32Array.of(-6, 15, 0, 0).buffer);
  assert.equal(hex(kept((await client.Bytes({}, { attachment })).attachment)), hex(attachment));
});

test('HEAD does not run a stream, which nothing would hold back', async () => {
  const { address } = await tickerServer();
  assert.equal((await ask(address, '/Ticker/Count', { method: 'HEAD' })).status, 405);
  const stream = h2Session(address).request({ ':method': 'HEAD', ':path': '/Ticker/Count' });
  assert.equal((await answerTo(stream)).status, 405);
});

test('events for a client that keeps up leave the event loop turning', async () => {
  let turned = false;
  async function* Count() {
    setImmediate(() => (turned = true));
    // Slowly enough that no buffer fills.
    for (let n = 0; n < 100 && !turned; n++) {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
      yield { message: { n } };
    }
    yield { message: { text: `turned: ${turned}` } };
  }
  const { address } = await tickerServer({ handlers: { Count } });
  assert.match((await ask(address, '/Ticker/Count')).text, /turned: true/);
});

test('requests wait while an interceptor takes its time', async () => {
  let sent = 0;
  function* requests() {
    for (; sent < 1000; sent++) yield { message: { n: 1, text: LONG } };
  }
  let ahead;
  const slow = async (_, next) => {
    for (; ahead !== sent; await sleep(100)) ahead = sent;
    return next();
  };
  const { Sum } = await tickerPair({ interceptors: [slow] }, { protocol: 'grpc' });
  assert.equal((await Sum(requests())).message.n, 1000);
  assert.ok(ahead < 500, `${ahead} requests were taken`);
});

test('a stream that was paused on its last frame gives its window back once it is read', async () => {
  const unread = gate();
  async function Sum({ requests }) {
    await unread;
    let n = 0;
    for await (const { message } of requests) n += message.text.length;
    return { message: { n } };
  }
  async function* requests() {
    for (const size of [60_000, 10_000]) yield { message: { text: 'x'.repeat(size) } };
    await sleep(100).then(unread.open);
    await sleep(50);
    yield { message: { text: 'x'.repeat(6_000_000) } };
  }
  const client = await tickerPair({ handlers: { Sum } }, { protocol: 'grpc' });
  assert.equal((await client.Sum(requests(), { timeoutMs: 10_000 })).message.n, 6_070_000);
});

test('a request that has come but never ends counts against maxConcurrentBytes', async () => {
  const { address, errors } = await tickerServer({ handlers: { Bytes }, maxConcurrentBytes: 20 * MiB });
  const session = h2Session(address);
  const streams = [1, 2, 3, 4].map(() => session.request(GZIPPED));
  const answers = streams.map((stream) => (stream.write(SWOLLEN), answerTo(stream)));
  await until(() => errors.length === 2);
  for (const stream of streams) stream.end();
  const statuses = (await Promise.all(answers)).map(({ headers }) => headers['grpc-status']);
  assert.deepEqual(statuses.sort(), ['0', '0', '8', '8']);
});

test('requests that are reset while they wait to be decompressed hold up no others', async () => {
  const { address } = await tickerServer({ handlers: { Bytes } });
  const session = h2Session(address);
  const cost = async (resets) => {
    const start = process.cpuUsage();
    const streams = Array.from({ length: resets }, () => session.request(GZIPPED).on('error', () => {}));
    await Promise.all(streams.map((stream) => new Promise((resolve) => stream.write(SWOLLEN, resolve))));
    await ask(address, '/health');
    for (const stream of streams) stream.destroy(new Error('enough'));
    assert.equal((await askGrpc(session, GZIPPED[':path'], SWOLLEN, GZIPPED)).headers['grpc-status'], '0');
    const { user, system } = process.cpuUsage(start);
    return user + system;
  };
  await cost(0);
  const [alone, behind] = [await cost(0), await cost(300)];
  assert.ok(behind < 80 * alone, `${behind} µs against ${alone} µs`);
});

test('a refusal that is never taken does not keep its place among the open requests', async () => {
  const held = gate();
  const One = () => held.then(() => ({ message: {} }));
  const limits = { maxConcurrency: 1, maxConnections: 2, stallTimeoutMs: 200 };
  const { address } = await tickerServer({ handlers: { One }, ...limits });
  const session = h2Session(address, { settings: { initialWindowSize: 0 } });
  const streams = Array.from({ length: 8 }, () => session.request({ ':path': '/Ticker/One' }));
  held.open();
  for (const stream of streams) stream.on('error', () => {});
  await until(() => streams.every(({ closed }) => closed));
  assert.equal((await ask(address, '/Ticker/One')).status, 200);
});

test('headers and user fields that are too large together are refused with the reason', async () => {
  const One = ({ replyHeaders }) => (replyHeaders.set('a', LONG), { message: {}, userFields: { b: LONG } });
  for (const protocol of ['http', 'h2']) {
    const client = await tickerPair({ handlers: { One } }, { protocol });
    await assert.rejects(client.One({}), failure('REMOTE', /the size of replyHeaders/, { rpcCode: 2002 }));
  }
});

test.run();
