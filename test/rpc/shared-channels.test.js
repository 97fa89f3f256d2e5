// Paddle's clients, pipes and the rendezvous on a channel of the user's own.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { setImmediate as turn } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { FluidTrainer, PsClient, SendAndRecvClient, SendAndRecvServer } from 'tensorwire/paddle';
import { ServingClient, ServingServer, VariableClient, VariableServer } from 'tensorwire/paddle';
import { Channel, rpcError, Server } from 'tensorwire/rpc';
import { connect, listen, Rendezvous } from 'tensorwire/transfer';
import { defer, failure, kept, test, until } from '../support/harness.js';
import { CONFIG, doubles } from '../support/ps-doubles.js';
import { gate, listening } from '../support/rpc.js';

const floats = (...values) => Tensor.wrap(Float32Array.from(values));
const noting = (seen, label) => (call, next) => (seen.push(label ?? call.method), next());

function closing(thing) {
  defer(() => thing.close());
  return thing;
}

async function variableServer(options) {
  const server = new VariableServer(options);
  defer(() => server.store.clear());
  return { store: server.store, address: await listening(server) };
}

test('every client shares one connection, through its interceptors and diagnostics, and always in protobuf', async () => {
  const [seen, ended, peers] = [[], [], new Set()];
  const [variables, producer] = [new VariableServer(), new Rendezvous()];
  const server = new Server({ interceptors: [(call, next) => (peers.add(call.peer), next())] })
    .addService(variables)
    .addService(producer)
    .addService(new SendAndRecvServer({ forward: ({ variables }) => void kept(variables.get('x')) }))
    .addService(new ServingServer(({ inputs }) => ({ y: kept(inputs.get('x')) })));
  defer(() => variables.store.clear());
  const listener = await listen(server);
  const options = { contentType: 'json', interceptors: [noting(seen)] };
  const channel = closing(new Channel(await listening(server), options));
  const onEnd = ({ method }) => ended.push(method);
  subscribe('tensorwire:client:end', onEnd);
  defer(() => unsubscribe('tensorwire:client:end', onEnd));

  const x = floats(1, 2);
  await new FluidTrainer([channel]).broadcast({ x });
  assert.ok(kept(await new VariableClient(channel).get('x')).equals(x));
  const back = await new SendAndRecvClient(channel).sendAndRecv('forward', { x }, { recvNames: ['x'] });
  assert.ok(kept(back.get('x')).equals(x));
  assert.ok(kept((await new ServingClient(channel).predict({ x })).outputs.get('y')).equals(x));
  const provided = producer.provide(1, 'x', x);
  assert.ok(kept(await closing(new Rendezvous()).receive(1, 'x', { from: channel })).equals(x));
  await provided;
  const pipe = connect(channel);
  await pipe.write({ metadata: 'hello' });
  assert.equal((await closing(await listener.accept()).receive()).metadata, 'hello');
  await pipe.close();
  await turn();
  await new VariableClient(channel).notify('the pipe has left the channel open');

  const methods = 'SendVariable GetVariable SendAndRecvVariable inference Receive Open SendVariable'.split(
    ' ',
  );
  assert.deepEqual([seen, ended, peers.size], [methods, methods, 1]);
});

test("closing a client fails only its own calls, and closing the channel fails every client's", async () => {
  const [held, arrived] = [gate(), []];
  const hold = async (call, next) => (arrived.push(call.message.name), await held, next());
  const channel = closing(new Channel((await variableServer({ interceptors: [hold] })).address));
  const [first, second] = [new VariableClient(channel), new VariableClient(channel)];
  const [lost, answered] = [first.notify('a'), second.notify('b')];
  await until(() => arrived.length === 2);
  first.close();
  await assert.rejects(lost, failure('CLOSED'));
  await assert.rejects(first.notify('c'), failure('CLOSED'));
  held.open();
  await answered;
  const last = second.notify('d');
  channel.close();
  await assert.rejects(last, failure('CLOSED'));
  await assert.rejects(second.notify('e'), failure('CLOSED'));
  assert.deepEqual(arrived.slice(0, 2), ['a', 'b']);
});

test('closing a client ends its wait for a naming service that has not answered', async () => {
  const client = new VariableClient(closing(new Channel(() => undefined)));
  const calls = [client.notify('a'), client.get('a')];
  client.close();
  await Promise.all(calls.map((call) => assert.rejects(call, failure('CLOSED'))));
});

test("a client's call options and interceptors go over the channel's, and options of the connection are refused", async () => {
  const [order, fields] = [[], []];
  const note = (call, next) => (fields.push(Object.fromEntries(call.userFields)), next());
  const { address } = await variableServer({ interceptors: [note] });
  const channel = closing(
    new Channel(address, { userFields: { a: '1' }, interceptors: [noting(order, 'channel')] }),
  );
  await new VariableClient(channel, {
    userFields: { b: '2' },
    interceptors: [noting(order, 'client')],
  }).notify('x');
  await new VariableClient(channel).notify('x');
  assert.deepEqual(order, ['client', 'channel', 'channel']);
  assert.deepEqual(fields, [{ a: '1', b: '2' }, { a: '1' }]);
  const refused = {
    tls: true,
    credential: 'c',
    maxBodySize: 9999,
    loadBalancer: 'rr',
    circuitBreaker: true,
    onError() {},
  };
  for (const [field, value] of Object.entries(refused)) {
    const matcher = failure('INVALID_ARGUMENT', /must be set on the channel/, { field });
    assert.throws(() => new VariableClient(channel, { [field]: value }), matcher);
    assert.throws(() => connect(channel, { [field]: value }), matcher);
  }
  assert.throws(() => new FluidTrainer([channel, address]), failure('INVALID_ARGUMENT', /comes twice/));
});

test('a variable can be disposed of at once, though an interceptor sends it later and twice', async () => {
  const { address, store } = await variableServer();
  const twice = async (_, next) => (await turn(), await next(), store.clear(), next({ options: {} }));
  const client = closing(new VariableClient(address, { interceptors: [twice] }));
  const tensor = Tensor.zeros('float32', [100_000]);
  tensor.data.fill(3);
  let releases = 0;
  const sent = client.send('w', tensor, { onRelease: () => releases++ });
  tensor.dispose();
  await sent;
  await until(() => releases > 0);
  assert.deepEqual([releases, kept(store.get('w')).data[99_999]], [1, 3]);
});

test("an interceptor can replace a variable's message, and a shared channel's servers are still replicas", async () => {
  const servers = [await variableServer(), await variableServer()];
  const rename = ({ message }, next) => next({ message: { ...message, name: `job/${message.name}` } });
  const channel = closing(
    new Channel(
      servers.map(({ address }) => address),
      { interceptors: [rename] },
    ),
  );
  await new VariableClient(channel).send('w', floats(1));
  assert.deepEqual(
    servers.map(({ store }) => store.names()),
    [['job/w'], ['job/w']],
  );
});

test("a shared channel's options cannot make a parameter server run a write twice", async () => {
  const { addresses, seen } = await doubles(2, {}, () => {
    throw rpcError(1009, 'lost');
  });
  const channels = addresses.map((address) =>
    closing(new Channel(address, { repeatable: true, retryBackoffMs: 0 })),
  );
  const client = new PsClient(channels, { tables: CONFIG });
  await assert.rejects(client.pushDense(1, new Float32Array(5)), failure('REMOTE', /^pushDense to .*lost/));
  assert.equal(seen.splice(0).length, 2);
  await assert.rejects(client.pullSparse(0, [1n]), failure('REMOTE', /lost/));
  assert.equal(seen.length, 4);
});

test.run();
