// HTTP, gRPC, the streams of streaming methods, and reflection, over loopback. Node carries the input, so that it
// reaches what we parse ourselves.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { memoryStats } from 'tensorwire';
import { Channel, Server } from 'tensorwire/rpc';
import { isFault } from '../../dist/rpc/server/faults.js';
import { declarationsOf } from '../../dist/schema/declarations.js';
import { reflectionServices } from '../../dist/schema/descriptors/reflection-services.js';
import { Reflection } from '../../dist/tools/cli/reflection.js';
import { until } from '../../test/support/harness.js';
import { Ticker } from '../../test/support/ticker.js';
import { checkError, checkVariable, settled, unlessRefused } from '../support/checks.js';
import { messagesOf, partsOf } from '../support/http/messages.js';
import { CLIENTS, SERVERS, withFates } from '../support/http/peers.js';
import * as seeds from '../support/http/seeds.js';
import { CLIENT_OPTIONS, inTime, released, SERVER_OPTIONS } from '../support/live.js';
import { FRAME_WORDS, small } from '../support/messages.js';

export const words = [
  ...FRAME_WORDS,
  ...['HEAD', 'OPTIONS', 'One', 'Count', 'Sum', 'Chat', 'Bytes', '/..', '%2e', '%00', '//', '*', '?message='],
  ...['+json', '+proto-json', '+proto-text', 'gzip', 'deflate', 'identity', ';q=0', '-bin', 'constructor'],
  ...['\ngrpc-status: 0', '\ngrpc-timeout: 1m', '\nauthorization: a', '\nset-cookie: a', '204', '304'],
  ...['"attachment":', '\xfa\xff\xff\xff\x0f', '\xef\xbb\xbf'],
];

/** The header by which a peer's own choice of a part is known. */
const PART = 'fuzz-part';
const NOTHING = new Uint8Array(0);

function consume({ attachment, tensors }) {
  attachment.dispose();
  settled(tensors);
}

function echoed(call, { message, attachment, tensors }) {
  tensors.forEach((tensor) => checkVariable(tensor));
  call.disposeAfterReply(attachment, ...tensors.values());
  return { message, attachment, tensors };
}

/** Each tells `onWhole` once it takes its call's requests to be whole. */
const handlersFor = (onWhole) => ({
  One: (call) => (onWhole(call), { ...echoed(call, call), userFields: call.userFields }),
  Bytes: (call) => (onWhole(call), echoed(call, call)),
  *Count(call) {
    onWhole(call);
    consume(call);
    for (let n = Math.min(call.message.n, 3); n > 0; n--) yield { message: { n }, tensors: { a: small() } };
  },
  async Sum(call) {
    for await (const request of call.requests) consume(request);
    onWhole(call);
    return { message: {} };
  },
  async *Chat(call) {
    for await (const request of call.requests) yield echoed(call, request);
    onWhole(call);
  },
});

/** Runs `use` against a new server, which `prepare` gives its services. No input may count as a fault of its handlers. */
async function withServer(prepare, use) {
  const errors = [];
  let running = 0;
  const server = new Server({
    ...SERVER_OPTIONS,
    allowedOrigins: ['http://page.localhost'],
    onError: (error) => errors.push(error),
    interceptors: [(_, next) => (running++, next().finally(() => running--))],
  });
  prepare(server);
  try {
    const result = await inTime('the call', use(await server.listen({ address: '127.0.0.1:0' })));
    await until(() => running === 0, 'the handlers to end');
    return result;
  } finally {
    await inTime('stopping', server.close({ graceMs: 0 }));
    errors.forEach(checkError);
    assert.ifError(errors.find(isFault));
  }
}

const withTicker = (onWhole, use) =>
  withServer(
    (server) => server.addService(Ticker, handlersFor(onWhole), { restfulMappings: '/v1/*.flv => One' }),
    async (listening) => {
      const result = await use(listening);
      const { message } = await withChannel(listening.address, 'grpc', (channel) =>
        channel.client(Ticker).One({ n: 7 }),
      );
      assert.equal(message.n, 7);
      return result;
    },
  );

async function withChannel(address, protocol, use) {
  const channel = new Channel(address, { ...CLIENT_OPTIONS, protocol });
  return use(channel).finally(() => channel.close());
}

function visit(version, parts, random) {
  const ran = new Set();
  const broken = [];
  const onWhole = ({ http }) => {
    const index = http?.headers[PART];
    if (index === undefined) return;
    if (ran.has(index)) broken.push('a call has run twice');
    // The message of a GET may be in its query.
    if (parts[index].cut && http.method !== 'GET') broken.push('a request that was cut is taken for whole');
    ran.add(index);
  };
  const numbered = parts.map((part, index) => ({
    ...part,
    headers: { ...part.headers, [PART]: `${index}` },
  }));
  return withTicker(onWhole, ({ port }) => CLIENTS[version](port, numbered, random)).then((answers) => {
    assert.deepEqual(broken, []);
    return answers.map(({ headers }) => [headers[':status'], headers['grpc-status']]);
  });
}

/** Of these, an answer follows from the request alone. */
const isRepeatable = (parts) =>
  parts.length === 1 &&
  parts.every(
    ({ words, cut, dropped, headers }) => words[0] === 'POST' && !cut && !dropped && !headers['grpc-timeout'],
  );

const toServer = (version) => async (input, random) => {
  const parts = withFates(partsOf(input), random);
  const statuses = await visit(version, parts, random);
  if (isRepeatable(parts) && random.below(4) === 0)
    assert.deepEqual(await visit(version, parts, random), statuses);
};

/** Makes a call, and says whether it has succeeded. */
async function call(channel, name, options, random) {
  const requests = [1, 2].map((n) => ({ message: { n }, tensors: { a: small() } }));
  const { requestStream, responseStream } = Ticker.methods.get(name);
  const into = random.below(4) === 0 && name !== 'Bytes' ? { a: small() } : undefined;
  const result = channel.client(Ticker)[name](requestStream ? requests : {}, { ...options, into });
  const read = async () => {
    for await (const reply of responseStream ? result : [result]) consume(reply);
    return true;
  };
  return read().catch(checkError);
}

const toClient = (version, protocol, methods) => async (input, random) => {
  const parts = withFates(partsOf(input), random);
  const asked = new Set();
  const partFor = ({ [PART]: index }) => {
    assert.ok(!asked.has(index), 'a call has been sent twice');
    asked.add(index);
    return parts[index];
  };
  const sockets = [];
  const server = SERVERS[version](partFor, random).on('connection', (socket) => sockets.push(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const use = (channel) =>
    Promise.all(
      parts.map(async ({ cut, words, headers }, index) => {
        const whole = await call(
          channel,
          random.pick(methods),
          { userFields: { [PART]: `${index}` } },
          random,
        );
        const needsNoBody = [204, 205].includes(Number(words[0])) || 'grpc-status' in headers;
        assert.ok(!(whole && cut) || needsNoBody, 'a reply that was cut is taken for whole');
      }),
    );
  try {
    await inTime('the client', withChannel(`127.0.0.1:${server.address().port}`, protocol, use));
  } finally {
    for (const socket of sockets) socket.destroy();
    server.close();
  }
};

/** Writes the input's envelopes to a stream of baidu_std, in two messages, and then closes or resets it. */
async function play(stream, input, random) {
  const bytes = Buffer.concat(messagesOf(input));
  const [at, isCut] = [random.below(bytes.length + 1), random.below(4) === 0];
  const drain = async () => {
    for await (const message of stream) message.dispose();
  };
  const draining = drain().catch(checkError);
  for (const half of [bytes.subarray(0, at), bytes.subarray(isCut ? bytes.length : at)])
    if (half.length > 0) await stream.write(half).catch(checkError);
  for (let turns = random.below(8); turns > 0; turns--) await nextTurn();
  if (random.below(4) > 0) await stream.close().catch(checkError);
  stream.abort();
  await draining;
}

const envelopesToServer = (input, random) =>
  withTicker(
    () => {},
    ({ address }) =>
      withChannel(address, 'baidu_std', async (channel) => {
        const { streams } = await channel.call(Ticker.name, random.pick(['Sum', 'Chat']), NOTHING, {
          streams: 1,
        });
        await play(streams[0], input, random);
      }),
  );

const envelopesToClient = (input, random) =>
  withServer(
    (server) =>
      server.setCatchAll(() => ({ message: NOTHING, onStream: (stream) => play(stream, input, random) })),
    ({ address }) =>
      withChannel(address, 'baidu_std', (channel) =>
        call(channel, random.pick(['Count', 'Sum', 'Chat']), {}, random),
      ),
  );

/** Whatever loads must be of use to `call` and to `types`. */
async function descriptors(input) {
  const message = { fileDescriptorResponse: { fileDescriptorProto: messagesOf(input) } };
  const loaded = await withServer(
    (server) => server.addService(reflectionServices()[0], { ServerReflectionInfo: () => [{ message }] }),
    ({ address }) =>
      withChannel(address, 'grpc', (channel) =>
        unlessRefused(() => new Reflection(channel, {}).descriptorsOf(['any'])),
      ),
  );
  const schema = loaded && unlessRefused(() => loaded.load());
  if (!schema) return;
  unlessRefused(() => declarationsOf(schema));
  for (const { methods } of schema.services.values())
    for (const { request, response } of methods.values())
      unlessRefused(() => [request.encode(request.parse('{}')), response.decode(NOTHING)]);
}

const route = (check, inputs) => ({
  live: true,
  seeds: () => inputs,
  async check(input, random) {
    const { liveBlocks } = memoryStats();
    await check(input, random);
    await released(liveBlocks);
  },
});

export const routes = {
  http1Server: route(toServer('http1'), seeds.REQUESTS),
  http2Server: route(toServer('http2'), [...seeds.REQUESTS, ...seeds.GRPC_REQUESTS]),
  http1Client: route(toClient('http1', 'http', ['One', 'One', 'Bytes']), seeds.RESPONSES),
  http2Client: route(toClient('http2', 'h2', ['One', 'One', 'Bytes']), seeds.RESPONSES),
  grpcClient: route(toClient('http2', 'grpc', ['One', 'Count', 'Sum', 'Chat']), seeds.GRPC_RESPONSES),
  envelopesToServer: route(envelopesToServer, seeds.ENVELOPES),
  envelopesToClient: route(envelopesToClient, seeds.ENVELOPES),
  descriptors: route(descriptors, seeds.descriptorSeeds()),
};
