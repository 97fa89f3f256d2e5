// A server as curl and other plain clients of HTTP see it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { gunzipSync, gzipSync } from 'node:zlib';
import { grpcError, GrpcStatus, rpcError, Server } from 'tensorwire/rpc';
import { defer, failure, test, until } from '../support/harness.js';
import { answerTo, ask, h2Session } from '../support/http.js';
import { gate } from '../support/rpc.js';
import { pattern } from '../support/samples.js';
import { Ticker, tickerServer } from '../support/ticker.js';

const Tick = Ticker.methods.get('One').request;
const ONE = '/Ticker/One';
const outcome = ({ status, headers }) => [status, Number(headers['x-bd-error-code'])];
const typed = (type) => ({ 'content-type': type });

function socketTo(address) {
  const socket = connect(Number(address.split(':')[1]), '127.0.0.1').on('error', () => {});
  defer(() => socket.destroy());
  return socket;
}

test("a method answers at brpc's URLs, and anything else is 404 with 1002", async () => {
  const One = ({ http, protocol }) => ({
    message: { text: `${protocol} ${http.unresolvedPath} ${http.query}` },
  });
  const { address } = await tickerServer({ handlers: { One } });
  for (const [path, seen] of [
    ['/test.Ticker/One', 'http  '],
    ['//Ticker///One/', 'http  '],
    ['/Ticker/One/x/y?n=5', 'http x/y n=5'],
    [`http://${address}/Ticker/One`, 'http  '],
  ])
    assert.deepEqual(JSON.parse((await ask(address, path)).text), { text: seen });
  assert.equal((await answerTo(h2Session(address).request({ ':path': ONE }))).text, '{"text":"h2  "}');
  for (const [path, told] of [
    ['/Ticker/one', /did you mean "One"/],
    ['/Ticker', /One/],
    ['/Other/One', /there is no service "Other"/],
    ['/', /there is \/health/],
    ['/%E0%A4%A/x', /there is no service/],
  ]) {
    const answer = await ask(address, path);
    assert.deepEqual(outcome(answer), [404, 1002]);
    assert.match(answer.text, told);
  }
  for (const path of ['/Ticker/One/../../etc', '/Ticker/One/%2e%2e/x'])
    assert.deepEqual(outcome(await ask(address, path)), [400, 1003]);
});

test('RESTful mappings choose as brpc does, and a bad one is refused', async () => {
  const name = ({ method, http }) => ({ message: { text: `${method} ${http.unresolvedPath}` } });
  const Bytes = ({ http }) => ({
    message: {},
    attachment: Buffer.from(`{"text":"Bytes ${http.unresolvedPath}"}`),
  });
  const restfulMappings = '/v1/q/start => One, /v1/q/* => Bytes, /v1/q/*/stop => One, *.flv => One,';
  const { address } = await tickerServer({ handlers: { One: name, Bytes }, service: { restfulMappings } });
  for (const [path, seen] of [
    ['/v1/q/start', 'One '],
    ['/v1/q', 'Bytes '],
    ['/v1/q/start/now', 'Bytes start/now'],
    ['/v1/q/a/b/stop', 'One a/b'],
    ['/v1/q/stop', 'One '],
    ['/v1/q/a.flv', 'Bytes a.flv'],
    ['/films/a.flv', 'One films/a'],
    [ONE, 'One '],
  ])
    assert.equal(JSON.parse((await ask(address, path)).text).text, seen, path);
  assert.equal((await ask(address, '/v1/qq')).status, 404);
  for (const [mappings, told] of [
    ['/a => Once', /did you mean "One"/],
    ['/a', /PATH => METHOD/],
    ['/a* => One', /follows a slash/],
    ['/*/* => One', /at most one/],
    ['/a/ => One, /a => Count', /mapped twice/],
  ])
    assert.throws(
      () => new Server().addService(Ticker, {}, { restfulMappings: mappings }),
      failure('INVALID_ARGUMENT', told),
    );
});

test('the content type chooses the encoding, and the reply is labelled as what it is', async () => {
  const { address } = await tickerServer();
  const binary = Buffer.from(Tick.encode({ n: 5 }));
  for (const [type, body, label] of [
    [undefined, '{"n":5}', 'json'],
    ['application/x-www-form-urlencoded', '{"n":5}', 'json'],
    ['Application/JSON; charset=utf-8', '{"n":5}', 'json'],
    ['application/json', '\ufeff{ "n": 5 }\r\n', 'json'],
    ['application/proto-json', '{"n":5}', 'proto-json'],
    ['application/proto', binary, 'proto'],
    ['application/protobuf', binary, 'proto'],
    ['application/x-protobuf', binary, 'proto'],
    ['application/grpc', binary, 'proto'],
  ]) {
    const { headers, bytes } = await ask(address, ONE, { body, headers: type && typed(type) });
    assert.deepEqual(
      [headers['content-type'], bytes],
      [`application/${label}`, label === 'proto' ? binary : Buffer.from('{"n":5}')],
    );
  }
  const bad = await ask(address, ONE, { body: '{"n":"five"}' });
  assert.deepEqual(outcome(bad), [400, 1003]);
  assert.match(bad.text, /^\[E1003\].*n is "five"/);
});

test('tensors travel in JSON as the member attachment, and a request without it is told so', async () => {
  const { address } = await tickerServer();
  const tensors = [{ name: 'w', dtype: 'uint8', shape: [70_001] }];
  const attachment = Buffer.from(pattern(70_001)).toString('base64');
  const reply = await ask(address, ONE, { body: JSON.stringify({ attachment, tensors }) });
  assert.deepEqual(JSON.parse(reply.text), { tensors, attachment });
  assert.match(
    (await ask(address, ONE, { body: JSON.stringify({ tensors }) })).text,
    /bytes attachment = 536870911/,
  );
  assert.match((await ask(address, ONE, { body: '{"attachment":"*"}' })).text, /attachment is "\*".*base64/);
});

test('the body of a message with no fields is its attachment, with any status and headers', async () => {
  function Bytes(call) {
    call.replyHeaders.set('Content-Type', 'image/png');
    call.disposeAfterReply(call.attachment);
    return { message: {}, attachment: call.attachment, httpStatus: 201 };
  }
  const { address } = await tickerServer({ handlers: { Bytes } });
  const body = Buffer.from(pattern(300_000));
  for (const headers of [typed('application/proto'), { 'transfer-encoding': 'chunked' }]) {
    const answer = await ask(address, '/Ticker/Bytes', { body, headers });
    assert.deepEqual([answer.status, answer.headers['content-type'], answer.bytes], [201, 'image/png', body]);
  }
});

test("each of brpc's numbers has its status, and a fault's text stays on the server", async () => {
  function One({ message: { n } }) {
    if (n === 0) throw new Error('/etc/secret');
    throw n < 0
      ? grpcError(-n, 'no')
      : rpcError(n, '<b>no</b>\r\nx: y', { why: 'a\r\nb: c', 'set-cookie': 'a=b' });
  }
  const { address } = await tickerServer({ handlers: { One } });
  const failWith = (n) => ask(address, ONE, { body: JSON.stringify({ n }) });
  const statuses = {
    1001: 404,
    1003: 400,
    22: 400,
    1004: 401,
    1008: 504,
    110: 504,
    2003: 503,
    2004: 503,
    1: 403,
    125: 500,
    4000: 500,
  };
  for (const [code, status] of Object.entries(statuses))
    assert.equal((await failWith(Number(code))).status, status);
  const { headers, text } = await failWith(4000);
  assert.equal(text, '[E4000]<b>no</b>\r\nx: y');
  assert.deepEqual(
    [headers['content-type'], headers['x-content-type-options'], headers.b, headers['set-cookie']],
    ['text/plain; charset=utf-8', 'nosniff', undefined, undefined],
  );
  assert.deepEqual(outcome(await failWith(-GrpcStatus.NOT_FOUND)), [404, 2001]);
  assert.doesNotMatch((await failWith(0)).text, /secret/);
});

test('gzip is undone, is used only for a client that takes it, and other codings are refused', async () => {
  const { address } = await tickerServer({ maxDecompressedSize: 1000 });
  const send = (json, headers) =>
    ask(address, ONE, { body: gzipSync(json), headers: { 'content-encoding': 'gzip', ...headers } });
  assert.equal((await send('{"n":1}')).text, '{"n":1}');
  assert.equal((await send('{"n":1}', { 'accept-encoding': 'gzip;q=0' })).text, '{"n":1}');
  assert.equal(
    String(gunzipSync((await send('{"n":1}', { 'accept-encoding': 'br, gzip;q=0.5' })).bytes)),
    '{"n":1}',
  );
  assert.deepEqual(outcome(await send('{}', { 'content-encoding': 'br' })), [415, 1003]);
  const bomb = await send(Buffer.alloc(10 << 20));
  assert.deepEqual(outcome(bomb), [413, 1003]);
  assert.match(bomb.text, /maxDecompressedSize/);
});

test('every request of a connection is authenticated, before it is told anything', async () => {
  const authenticate = async (credential) =>
    String(credential).startsWith('Bearer ') && String(credential).slice(7);
  const { address } = await tickerServer({
    authenticate,
    handlers: { One: ({ identity }) => ({ message: { text: identity } }) },
  });
  const session = h2Session(address);
  const as = (authorization, path = ONE) => answerTo(session.request({ ':path': path, authorization }));
  assert.equal((await as(undefined, '/health')).text, 'OK');
  for (const path of [ONE, '/Ticker/Other', '/Other/One'])
    assert.deepEqual(outcome(await as(undefined, path)), [401, 1004]);
  assert.deepEqual(
    [(await as('Bearer ann')).text, (await as('Bearer bob')).text],
    ['{"text":"ann"}', '{"text":"bob"}'],
  );
  assert.deepEqual(outcome(await as('ann')), [401, 1004]);
});

test('ids and other headers reach the handler, and a bad id is refused', async () => {
  let seen;
  const One = (call) => ((seen = call), { message: {} });
  const { address } = await tickerServer({ handlers: { One } });
  const headers = {
    'log-id': '18446744073709551615',
    'x-request-id': 'r',
    'x-bd-trace-id': '7',
    'X-Tenant': 'a',
    cookie: 'c',
  };
  await ask(address, ONE, { headers });
  assert.deepEqual(
    [seen.logId, seen.requestId, seen.traceId, seen.userFields, seen.http.headers.cookie],
    [2n ** 64n - 1n, 'r', 7n, new Map([['x-tenant', 'a']]), 'c'],
  );
  assert.match((await ask(address, ONE, { headers: { 'log-id': 'x' } })).text, /log-id is "x"/);
});

test('pipelined requests are answered in order, and a body is asked for once, unless it is too large', async () => {
  const slow = gate();
  const One = async ({ message }) => (message.n === 1 ? await slow : slow.open(), { message });
  const { address } = await tickerServer({ handlers: { One }, maxBodySize: 100 });
  const head = (length, more = '') =>
    `POST ${ONE} HTTP/1.1\r\nhost: localhost\r\ncontent-length: ${length}\r\n${more}\r\n`;
  const pipelined = socketTo(address);
  pipelined.write(`${head(7)}{"n":1}${head(7, 'connection: close\r\n')}{"n":2}`);
  assert.deepEqual((await text(pipelined)).match(/\{.*?\}/g), ['{"n":1}', '{"n":2}']);
  for (const [length, status] of [
    [7, 100],
    [101, 413],
  ]) {
    const socket = socketTo(address);
    socket.write(head(length, 'expect: 100-continue\r\n'));
    assert.match(String(await once(socket, 'data')), new RegExp(`^HTTP/1.1 ${status} `));
  }
  const chunked = await ask(address, ONE, {
    body: ' '.repeat(5 << 20),
    headers: { 'transfer-encoding': 'chunked', connection: 'keep-alive' },
  });
  assert.deepEqual(outcome(chunked), [413, 1003]);
});

test("a client that goes fires its handler's signal", async () => {
  const entered = gate();
  const { address, errors } = await tickerServer({
    handlers: { One: ({ signal }) => (entered.open(signal), once(signal, 'abort')) },
  });
  const socket = socketTo(address);
  socket.write(`GET ${ONE} HTTP/1.1\r\nhost: localhost\r\n\r\n`);
  const signal = await entered;
  socket.destroy();
  await until(() => signal.aborted && errors.length > 0);
  assert.equal(errors[0].rpcCode, 125);
});

test('a stream of replies is server-sent events, which end with the outcome', async () => {
  async function* Count({ message: { n } }) {
    if (n === 0) throw rpcError(1003, 'at once');
    yield { message: { text: 'a\n\ndata: b' } };
    if (n === 1) throw rpcError(4000, 'later\n');
    return { userFields: { total: '1' } };
  }
  const { address } = await tickerServer({ handlers: { Count } });
  const first = 'data: {"text":"a\\n\\ndata: b"}\n\n';
  const whole = await ask(address, `/Ticker/Count?message=${encodeURIComponent('{"n":2}')}`);
  assert.equal(whole.headers['content-type'], 'text/event-stream');
  assert.equal(whole.text, `${first}event: end\nid: end\ndata: {"userFields":{"total":"1"}}\n\n`);
  const cut = await answerTo(
    h2Session(address).request({ ':method': 'POST', ':path': '/Ticker/Count' }).end('{"n":1}'),
  );
  assert.equal(cut.text, `${first}event: error\nid: end\ndata: {"rpcCode":4000,"errorText":"later\\n"}\n\n`);
  assert.deepEqual(outcome(await ask(address, '/Ticker/Count')), [400, 1003]);
  assert.equal((await ask(address, '/Ticker/Count', { headers: { 'last-event-id': 'end' } })).status, 204);
  assert.match((await ask(address, '/Ticker/Sum')).text, /takes gRPC or baidu_std/);
});

test('a web page can neither call a method nor read a page, unless its origin is allowed', async () => {
  let runs = 0;
  const handlers = { One: () => (runs++, { message: {} }) };
  const options = { handlers, allowedOrigins: ['https://App.example/'], allowedHosts: ['api.example'] };
  const { address } = await tickerServer(options);
  for (const [path, request] of [
    [ONE, { body: '{}', headers: { origin: 'https://evil.example', 'content-type': 'text/plain' } }],
    [ONE, { body: '{}', headers: { origin: 'null' } }],
    [ONE, { body: '{}', headers: { origin: `http://${address}` } }],
    [ONE, { method: 'OPTIONS', headers: { origin: 'https://evil.example' } }],
    [ONE, { headers: { 'sec-fetch-site': 'cross-site' } }],
    [ONE, { headers: { 'user-agent': 'Mozilla/5.0' } }],
    [ONE, { headers: { host: 'rebound.example:80' } }],
    [ONE, { body: '{}', headers: { host: 'localhost.rebound.example' } }],
    ['/status', { headers: { host: 'rebound.example' } }],
    ['/metrics', { headers: { origin: 'https://evil.example' } }],
  ]) {
    const answer = await ask(address, path, request);
    assert.deepEqual(
      [...outcome(answer), answer.headers['access-control-allow-origin']],
      [403, 1, undefined],
    );
    assert.match(answer.text, /allowed(Origins|Hosts)/);
  }
  assert.equal((await ask(address, ONE, { method: 'OPTIONS' })).status, 204);
  assert.equal(runs, 0);
  const origin = 'https://app.example';
  const asked = await ask(address, ONE, {
    method: 'OPTIONS',
    headers: { origin, 'access-control-request-headers': 'authorization' },
  });
  assert.deepEqual([asked.status, asked.headers['access-control-allow-headers']], [204, 'authorization']);
  assert.equal(
    (await ask(address, ONE, { body: '{}', headers: { origin } })).headers['access-control-allow-origin'],
    origin,
  );
  for (const host of ['localhost:1', '[::1]:1', 'API.example', 'trainer-0', 'a.default.svc.cluster.local.'])
    assert.equal((await ask(address, ONE, { headers: { host } })).status, 200, host);
  assert.equal((await ask(address, '/status', { headers: { 'user-agent': 'Mozilla/5.0' } })).status, 200);
  assert.equal((await ask(address, '/health', { headers: { host: 'any.example' } })).status, 200);
  assert.throws(
    () => new Server({ allowedOrigins: ['app.example'] }),
    failure('INVALID_ARGUMENT', /https:\/\/app/),
  );
});

test.run();
