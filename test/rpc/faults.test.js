// Who gets to see what a server's program throws, and where a client's error says it came from.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { FluidServer, FluidTrainer, SendAndRecvClient, SendAndRecvServer } from 'tensorwire/paddle';
import { loadProto, Server } from 'tensorwire/rpc';
import { PROTO } from '../interop/matrix/service.js';
import { defer, test } from '../support/harness.js';
import { runModule } from '../support/processes.js';
import { listening, matrixClient, matrixPair } from '../support/rpc.js';

const leak = () => {
  throw new Error('password=hunter2');
};

/** Each starts a server whose program throws, and makes a call to it. */
const THROWERS = {
  'a handler': async (options) => (await matrixPair({ ...options, handlers: { Act: leak } })).Act({}),
  'an async handler': async (options) =>
    (await matrixPair({ ...options, handlers: { Act: async () => leak() } })).Act({}),
  'an interceptor': async (options) => (await matrixPair({ ...options, interceptors: [leak] })).Act({}),
  authenticate: async (options) => (await matrixPair({ ...options, authenticate: leak })).Act({}),
  'a getter of the reply': async (options) => {
    const message = Object.defineProperty({}, 'server', { get: leak, enumerable: true });
    return (await matrixPair({ ...options, handlers: { Act: () => ({ message }) } })).Act({});
  },
  'a value of the reply': async (options) =>
    (await matrixPair({ ...options, handlers: { Act: () => ({ message: { logId: 'hunter2' } }) } })).Act({}),
  'a server behind it': async (options) => {
    const behind = await matrixPair();
    const Act = () => behind.Act({ errorCode: 7, errorText: 'hunter2' });
    return (await matrixPair({ ...options, handlers: { Act } })).Act({});
  },
  'a layout': async (options) => {
    const service = loadProto(PROTO, { layouts: { 'matrix.Batch': leak } }).service('Matrix');
    const address = await listening(new Server(options).addService(service, { Scale: assert.fail }));
    return matrixClient(address).Scale({});
  },
  "a handler of Paddle's": async (options) => {
    const client = new SendAndRecvClient(await listening(new SendAndRecvServer({ m: leak }, options)));
    defer(() => client.close());
    return client.sendAndRecv('m', {});
  },
  'an optimizer': async (options) => {
    const w = Tensor.wrap(Float32Array.of(1));
    const server = new FluidServer({ ...options, parameters: { w }, optimize: leak });
    const trainer = new FluidTrainer([await listening(server)]);
    defer(() => trainer.close());
    await trainer.fetchBarrier();
    await trainer.send({ 'w@GRAD': w });
    await trainer.sendBarrier();
    return trainer.recv({ w });
  },
};

for (const [name, call] of Object.entries(THROWERS)) {
  test(`a failure of ${name} is told to onError, and its text is kept from the client`, async () => {
    const log = [];
    const error = await call({ onError: ({ message }) => log.push(message) }).then(
      assert.fail,
      (thrown) => thrown,
    );
    assert.equal(error.code, 'REMOTE', error.stack);
    assert.doesNotMatch(`${error.message} ${error.errorText}`, /hunter2/);
    assert.match(log.join(), /hunter2/);
  });
}

test("with no onError, a bug goes to stderr with its stack, as text and at a bounded rate; rpcError's do not", async () => {
  const { code, stderr } = await runModule(`import { Channel, rpcError, Server } from 'tensorwire/rpc';
    const server = new Server().setCatchAll(function buggyHandler({ method }) {
      throw method === 'meant' ? rpcError(7, 'for the client') : new TypeError('no user ' + method);
    });
    const channel = new Channel((await server.listen()).address);
    for (const method of ['meant', ...Array(500).fill('\\x1b[2J\\n    at forged')])
      await channel.call('s', method, Buffer.of()).catch(() => {});
    await server.close();`);
  assert.equal(code, 0, stderr);
  assert.match(stderr, /^tensorwire: .*no user \\u001b\[2J\\u000a {4}at forged\n {4}at .*buggyHandler/);
  assert.doesNotMatch(stderr, /for the client|^ +at forged/m);
  assert.ok(!stderr.includes('\x1b'));
  assert.match(stderr, /further failures are left out/);
  assert.ok(stderr.match(/buggyHandler/g).length <= 30);
});

test("a client's error has the stack of its caller, however many calls are made", async () => {
  const { Act } = await matrixPair();
  const unreachable = matrixClient('unix:nowhere', { maxRetries: 0 });
  async function theCaller(call) {
    await call();
  }
  const stackOf = (call) => theCaller(call).then(assert.fail, ({ stack }) => stack);
  const stacks = await Promise.all([
    stackOf(() => Act({ sleepMs: 1000 }, { timeoutMs: 10 })),
    stackOf(() => unreachable.Act({})),
    ...Array.from({ length: 3000 }, () => stackOf(() => Act({ errorCode: 7 }))),
  ]);
  for (const stack of stacks) assert.match(stack, /^TensorwireError: Act to [^]*\n +at (async )?theCaller /);
});

test.run();
