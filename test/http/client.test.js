// A channel over HTTP and gRPC: what it carries, and what it makes of servers that are not ours.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createHttp1 } from 'node:http';
import { createServer } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { VariableClient, VariableServer } from 'tensorwire/paddle';
import { Channel, grpcError, GrpcStatus, rpcError, Server } from 'tensorwire/rpc';
import { defer, failure, kept, test } from '../support/harness.js';
import { envelope } from '../support/http.js';
import { run } from '../support/processes.js';
import { gate, listening } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { numbersIn, tickerClient, tickerPair, tickerServer } from '../support/ticker.js';

const PROTOCOLS = ['http', 'http:proto', 'h2', 'h2:json', 'h2:grpc', 'h2:grpc+json'];
const ALL = ['baidu_std', ...PROTOCOLS];
const GRPC = { ':status': 200, 'content-type': 'application/grpc' };

/** A client of a server that answers each stream as `respond` does. */
async function clientOf(respond, options) {
  const server =
    options?.protocol === 'http'
      ? createHttp1(respond)
      : createServer().on('stream', (stream) => respond(stream.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  return tickerClient(`127.0.0.1:${server.address().port}`, {
    protocol: 'h2:grpc',
    retryBackoffMs: 1,
    ...options,
  });
}

const withTrailers = (body, trailers) => (stream) => {
  stream.respond(GRPC, { waitForTrailers: true });
  stream.on('wantTrailers', () => stream.sendTrailers(trailers)).end(body);
};

test('every protocol carries the same tensors, user fields, ids and errors', async () => {
  const userFields = new Map(
    Object.entries({
      plain: 'a',
      Capital: 'b',
      capital: 'c',
      Alone: 'd',
      'a b': '蓝\r\n',
      cookie: 'e',
      'x-bin': 'q6ur',
      'y-bin': '*',
      empty: '',
    }),
  );
  userFields.set('__proto__', 'f');
  const ids = { logId: 2n ** 63n, traceId: 1n, spanId: 2n, parentSpanId: 3n, requestId: '蓝' };
  let seen;
  const intercept = (call, next) => {
    seen = Object.fromEntries(Object.keys(ids).map((key) => [key, call[key]]));
    if (call.message.n === 1) throw rpcError(-7, ' 100% 蓝\n', userFields);
    return next();
  };
  const { address } = await tickerServer({ interceptors: [intercept] });
  const w = floats(100_000);
  for (const protocol of ALL) {
    for (const compression of ['none', 'gzip', 'zlib']) {
      const { One } = tickerClient(address, { protocol, compression, userFields });
      const reply = await One({ text: 'hi' }, { tensors: { w }, ...ids });
      assert.ok(kept(reply.tensors.get('w')).equals(w));
      assert.deepEqual([reply.message.text, reply.userFields, seen], ['hi', userFields, ids], protocol);
      assert.equal(reply.contentType, /json|http$/.test(protocol) ? 'json' : 'protobuf');
      await assert.rejects(
        One({ n: 1 }),
        failure('REMOTE', /./, { rpcCode: -7, errorText: ' 100% 蓝\n', userFields, remote: true }),
      );
    }
  }
});

/** Gives the address of a server that forwards every call to `address` over gRPC. */
function grpcGateway(address) {
  const upstream = new Channel(address, { protocol: 'grpc' });
  defer(() => upstream.close());
  return listening(new Server({ onError() {} }).setCatchAll((call) => upstream.forward(call)));
}

test('a handler that answers RESOURCE_EXHAUSTED runs once, even behind a gateway', async () => {
  let [runs, error] = [0, grpcError(GrpcStatus.RESOURCE_EXHAUSTED, 'over quota')];
  const { address } = await tickerServer({ handlers: { One: () => (runs++, Promise.reject(error)) } });
  for (const [protocol, status] of [
    ['baidu_std', {}],
    ['http', { httpStatus: 429 }],
    ['grpc', { grpcStatus: 8 }],
  ])
    await assert.rejects(
      tickerClient(address, { protocol }).One({}),
      failure('REMOTE', /quota/, { rpcCode: 11, ...status }),
    );
  assert.equal(runs, 3);

  // The gateway reads this as it does another library's status 8.
  error = rpcError(2004, 'over quota');
  const gateway = await grpcGateway(address);
  await assert.rejects(tickerClient(gateway).One({}), failure('REMOTE', /quota/, { rpcCode: 11 }));
  assert.equal(runs, 4);
});

test("a gRPC status reaches every client, and Paddle's services and gateways work over gRPC", async () => {
  const One = () => Promise.reject(grpcError(GrpcStatus.ALREADY_EXISTS, 'twice'));
  const { address, server } = await tickerServer({ handlers: { One } });
  const holder = new VariableServer();
  server.addService(holder);
  defer(() => holder.store.clear());
  const gateway = await grpcGateway(address);
  for (const [protocol, status] of [
    ['baidu_std', {}],
    ['http', { httpStatus: 409 }],
    ['grpc', { grpcStatus: 6 }],
  ]) {
    await assert.rejects(
      tickerClient(gateway, { protocol }).One({}),
      failure('REMOTE', /twice/, { rpcCode: 17, ...status }),
    );
    const variables = new VariableClient(gateway, { protocol });
    defer(() => variables.close());
    await variables.send('w', floats(200_000));
    assert.ok(kept(await variables.get('w')).equals(floats(200_000)));
  }
});

test('what a protocol cannot carry is refused before anything is sent', async () => {
  const { address } = await tickerServer();
  const { One, Count, channel } = tickerClient(address, { protocol: 'h2' });
  for (const [call, code, told] of [
    [One({}, { checksum: true }), 'INVALID_ARGUMENT', /only baidu_std has checksums/],
    [One({}, { compression: 'snappy' }), 'INVALID_ARGUMENT', /"gzip" or "zlib"/],
    [One({}, { streams: 1 }), 'INVALID_ARGUMENT', /only baidu_std/],
    [One({}, { requestId: 'a\nb' }), 'INVALID_ARGUMENT', /no control character/],
    [One({}, { userFields: { a: 'x'.repeat(50_000) } }), 'LIMIT_EXCEEDED', /userFields as headers/],
    [One({}, { httpPath: 'a b' }), 'INVALID_ARGUMENT', /must be a path/],
    [numbersIn(Count({})), 'UNSUPPORTED', /"h2:grpc" or "baidu_std"/],
    [
      channel.call('A', 'B', Buffer.from('text'), { attachment: Buffer.of(1) }),
      'INVALID_ARGUMENT',
      /must be protobuf/,
    ],
    [
      tickerClient(address, { protocol: 'h2', credential: 'secret\n' }).One({}),
      'INVALID_ARGUMENT',
      /^(?!.*secret).*credential/,
    ],
    [tickerClient('shm://x', { protocol: 'h2' }).One({}), 'INVALID_ARGUMENT', /need a socket/],
  ].map(([call, ...rest]) => [call.catch((error) => error), ...rest]))
    failure(code, told)(await call);
  assert.equal(channel.traffic.sentBytes, 0);
  assert.throws(() => new Channel(address, { protocol: 'h3' }), failure('INVALID_ARGUMENT', /"h2:grpc"/));
  assert.throws(
    () => new Channel(address, { protocol: 'http', connectionType: 'single' }),
    failure('INVALID_ARGUMENT', /"pooled" or "short"/),
  );
});

test('connections are reused, a mapped path can be called, and a refused credential is asked for again', async () => {
  let token = 1;
  const One = ({ peer, http }) => ({ message: { text: `${peer} ${http.unresolvedPath}` } });
  const authenticate = (credential) => String(credential) === `t${token}`;
  const { address } = await tickerServer({
    handlers: { One },
    authenticate,
    service: { restfulMappings: '/v1/* => One' },
  });
  for (const protocol of ['http', 'h2', 'h2:grpc']) {
    const client = tickerClient(address, { protocol, credential: () => `t${token}` });
    const first = (await client.One({})).message.text;
    assert.equal((await client.One({}, { httpPath: '/v1/a' })).message.text, `${first}a`);
    token++;
    await assert.rejects(client.One({}), failure('REMOTE', /credential was refused/, { rpcCode: 1004 }));
    assert.notEqual((await client.One({})).message.text, first);
  }
});

test('a rolling stop loses no call and runs none twice', async () => {
  for (const protocol of ['http', 'h2', 'h2:grpc']) {
    let [runs, calls, stopped] = [0, 0, false];
    const One = async () => (runs++, await sleep(1), { message: {} });
    const servers = await Promise.all([1, 2, 3].map(() => tickerServer({ handlers: { One } })));
    const client = tickerClient(
      servers.map(({ address }) => address),
      { protocol },
    );
    const lanes = Array.from({ length: 8 }, async () => {
      for (; !stopped; calls++) await client.One({});
    });
    for (const { server } of servers.slice(1)) await sleep(50).then(() => server.close());
    stopped = true;
    await Promise.all(lanes);
    assert.equal(runs, calls);
  }
});

test("a handler's deadline and trace context pass to the calls that it makes, and end with it", async () => {
  const trace = { traceparent: `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`, tracestate: 'k=v' };
  const report = ({ timeoutMs = 0, userFields }) => ({
    message: { n: timeoutMs, text: [...userFields.values()].join() },
  });
  const inner = await tickerPair({ handlers: { One: report } });
  for (const protocol of ['baidu_std', 'http', 'h2:grpc']) {
    const [late, answered] = [gate(), gate()];
    async function One({ message: { n, text } }) {
      await sleep(n);
      if (text === 'late') late.open(answered.then(() => inner.One({})));
      return inner.One(
        {},
        text === 'own' ? { inheritDeadline: false, userFields: { traceparent: 'mine' } } : {},
      );
    }
    const outer = await tickerPair(
      { handlers: { One } },
      { protocol, timeoutMs: 5000, deliverTimeout: true, userFields: { ...trace, other: 'x' } },
    );
    const { n, text } = (await outer.One({ n: 100, text: 'late' })).message;
    assert.ok(n > 3000 && n <= 4905, `${n} ms were left`);
    assert.equal(text, Object.values(trace).join());
    answered.open();
    assert.deepEqual((await late).message, { n: 0, text: '', tensors: [] });
    assert.deepEqual((await outer.One({ text: 'own' })).message, { n: 0, text: 'mine', tensors: [] });
    assert.equal((await outer.One({}, { userFields: { traceparent: 'junk' } })).message.text, '');
    await assert.rejects(
      outer.One({ n: 80 }, { timeoutMs: 40 }),
      failure('TIMEOUT', /within 40 ms/, { remote: false }),
    );
  }
});

test("another server's statuses get brpc's numbers, and one is retried only if that is safe", async () => {
  for (const [status, rpcCode, triesIfRepeatable] of [
    [1, 125, 1],
    [3, 22, 1],
    [5, 2001, 1],
    [8, 2004, 4],
    [12, 1002, 1],
    [14, 112, 4],
    [99, 2001, 1],
  ]) {
    let tries = 0;
    const { One } = await clientOf(
      (stream) => (
        tries++,
        stream.respond({ ...GRPC, 'grpc-status': status, 'grpc-message': 'a%0Ab%' }, { endStream: true })
      ),
    );
    const refused = failure('REMOTE', /a\\u000ab%$/, { rpcCode, grpcStatus: status, errorText: 'a\nb%' });
    await assert.rejects(One({}), refused);
    await assert.rejects(One({}, { repeatable: true }), refused);
    assert.equal(tries, 1 + triesIfRepeatable);
  }
  let tries = 0;
  const { One } = await clientOf((stream) =>
    ++tries < 3 ? stream.close(7) : withTrailers(envelope(Buffer.of(8, 1)), { 'grpc-status': 0 })(stream),
  );
  assert.equal((await One({})).message.n, 1);
});

test('a reply that is not whole, or not gRPC, is never taken for success', async () => {
  const [ok, one] = [{ 'grpc-status': 0 }, envelope(Buffer.of(8, 1))];
  const page = (stream) => (
    stream.respond({ ':status': 502, 'content-type': 'text/html' }),
    stream.end('\x1b[2Jbad gateway')
  );
  for (const [respond, code, told, streamsToo = true] of [
    [(stream) => (stream.respond(GRPC), stream.end(one)), 'BAD_FRAME', /no grpc-status/],
    [withTrailers(one.subarray(0, 6), ok), 'BAD_FRAME', /end inside a message/],
    [withTrailers(undefined, ok), 'BAD_FRAME', /number of replies is 0/, false],
    [withTrailers(Buffer.concat([one, one]), ok), 'BAD_FRAME', /number of replies is 2/, false],
    [withTrailers(envelope(Buffer.of(8)), ok), 'BAD_MESSAGE', /the reply/],
    [withTrailers(envelope(Buffer.of()), { 'grpc-status': 7 }), 'REMOTE', /PERMISSION_DENIED/],
    [withTrailers(one, { 'grpc-status': 'fine' }), 'REMOTE', /UNKNOWN/],
    [withTrailers(envelope(Buffer.of(), 0, 2 ** 32 - 1), ok), 'LIMIT_EXCEEDED', /maxBodySize/],
    [page, 'REMOTE', /1010 \(EHTTP\), HTTP status 502: \\u001b\[2Jbad gateway/],
    [
      (stream) => (stream.respond(GRPC), stream.write(one, () => stream.destroy(new Error()))),
      'CONNECTION',
      /error code 2/,
    ],
    [
      (stream) => (stream.respond(GRPC), stream.write(one, () => stream.session.destroy())),
      'CONNECTION',
      /./,
    ],
    [(stream) => stream.close(), 'CONNECTION', /reset the call/],
  ]) {
    const { One, Count, Sum } = await clientOf(respond);
    await assert.rejects(One({}), failure(code, told));
    await assert.rejects(Sum([]), failure(code, told));
    if (streamsToo) await assert.rejects(numbersIn(Count({})), failure(code, told));
  }
  for (const [respond, code, told] of [
    [
      (_, response) => response.setHeader('content-type', 'text/html').end('<p>'),
      'UNSUPPORTED',
      /content-type is "text\/html"/,
    ],
    [
      (_, response) =>
        response.setHeader('content-type', 'application/proto').write('\x08\x01', () => response.destroy()),
      'CONNECTION',
      /./,
    ],
    [({ socket }) => socket.end('nonsense\r\n\r\n'), 'BAD_FRAME', /the server's HTTP/],
    [(_, response) => response.writeHead(302, { location: '/x' }).end(), 'REMOTE', /HTTP status 302/],
  ])
    await assert.rejects((await clientOf(respond, { protocol: 'http' })).One({}), failure(code, told));
});

test('a destination is not written once its call has been aborted', async () => {
  const w = Tensor.wrap(new Uint8Array(60 << 20).fill(1));
  const { address } = await tickerServer({ handlers: { One: () => ({ message: {}, tensors: { w } }) } });
  for (const protocol of ['http:proto', 'h2:grpc']) {
    const [into, stop] = [new Uint8Array(w.byteLength), new AbortController()];
    const call = tickerClient(address, { protocol }).One(
      {},
      { into: { w: Tensor.wrap(into) }, signal: stop.signal },
    );
    while (into[0] === 0) await new Promise(setImmediate);
    stop.abort();
    into.fill(2);
    await assert.rejects(call, failure('ABORTED'));
    await sleep(50);
    assert.ok(!into.includes(1));
  }
});

test('an idle channel does not keep the process running, and a call does', async () => {
  const { address } = await tickerServer({ handlers: { One: () => sleep(50, { message: { n: 1 } }) } });
  const script = `
    import { Channel } from 'tensorwire/rpc';
    for (const protocol of ['http', 'h2', 'grpc']) {
      const channel = new Channel('${address}', { protocol, contentType: 'protobuf' });
      for (const _ of [1, 2]) console.log((await channel.call('Ticker', 'One', Buffer.of())).message[1]);
    }`;
  const { code, stdout, stderr } = await run(process.execPath, ['--input-type=module', '-e', script], {
    timeout: 10_000,
  });
  assert.deepEqual([code, stdout.replace(/\s/g, '')], [0, '111111'], stderr);
});

test.run();
