// Paddle's servers, a pipe listener and the rendezvous on a server of the user's own.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import {
  encodeVariable,
  FluidServer,
  FluidTrainer,
  sgd,
  VariableClient,
  VariableServer,
} from 'tensorwire/paddle';
import { loadProto, rpcError, RpcCode, Server } from 'tensorwire/rpc';
import { connect, listen, Rendezvous } from 'tensorwire/transfer';
import { defer, failure, kept, test, until } from '../support/harness.js';
import { gate, matrixClient, matrixServer } from '../support/rpc.js';
import { shmAddress } from '../support/transports.js';

const floats = (...values) => Tensor.wrap(Float32Array.from(values));

function closing(thing) {
  defer(() => thing.close());
  return thing;
}

/** A server with the matrix's service and a variable server's, and a client of the second. */
async function withVariables(options, serviceOptions) {
  const [started, variables] = [await matrixServer(options), new VariableServer()];
  started.server.addService(variables, serviceOptions);
  defer(() => variables.store.clear());
  return { ...started, variables, client: closing(new VariableClient(started.address, { maxRetries: 0 })) };
}

test("a variable server's methods have their own limits and metrics, beside another service", async () => {
  const [held, arrived] = [gate(), gate()];
  const hold = async (call, next) => (call.method === 'SendVariable' && (arrived.open(), await held), next());
  const { address, client } = await withVariables(
    { interceptors: [hold] },
    { maxConcurrency: { SendVariable: 1 } },
  );
  const first = client.send('a', floats(1));
  await arrived;
  await assert.rejects(
    client.send('b', floats(2)),
    failure('REMOTE', /this method's calls/, { rpcCode: RpcCode.ELIMIT }),
  );
  await assert.rejects(client.get('a'), failure('NOT_FOUND'));
  await matrixClient(address).Echo({});
  held.open();
  await first;
  const status = await (await fetch(`http://${address}/status`)).text();
  assert.match(status, /\[sendrecv\.SendRecvService\.SendVariable]\ncount: 1\nerror: 1\n/);
});

test("the server's interceptors can refuse a variable or a pipe", async () => {
  const guard = (call, next) => {
    if (call.userFields.get('token') === 'good') return next();
    call.message.value?.dispose();
    throw rpcError(4001, 'no token');
  };
  const { server, address, client, variables } = await withVariables({ interceptors: [guard] });
  await listen(server);
  await assert.rejects(client.send('a', floats(1)), failure('REMOTE', /no token/));
  await assert.rejects(connect(address).write({ metadata: 'a' }), failure('REMOTE', /no token/));
  await client.send('b', floats(1), { userFields: { token: 'good' } });
  assert.deepEqual(variables.store.names(), ['b']);
});

test('a fetch gives the value that its handler found, though that is replaced while an interceptor holds the reply', async () => {
  const [held, found] = [gate(), gate()];
  const hold = async (call, next) => {
    const reply = await next();
    if (call.method === 'GetVariable') await (found.open(), held);
    return { ...reply, userFields: { held: 'yes' } };
  };
  const { client } = await withVariables({ interceptors: [hold] });
  const [old, fresh] = [1, 2].map((value) => Tensor.wrap(new Float32Array(100_000).fill(value)));
  await client.send('w', old);
  const fetched = client.get('w');
  await found;
  for (let round = 0; round < 2; round++) await client.send('w', fresh);
  held.open();
  assert.ok(kept(await fetched).equals(old));
});

test("at a shm:// address a store never keeps a peer's memory, though the service beside it does", async () => {
  let relayed;
  const Relay = ({ tensors }) => ((relayed = kept(tensors.get('x'))), { message: {} });
  const { address, variables, client } = await withVariables({
    listen: { address: shmAddress() },
    handlers: { Relay },
  });
  const [peer, x] = [matrixClient(address), kept(Tensor.zeros('float32', [100_000], { shared: true }))];
  await peer.Relay({}, { tensors: { x } });
  // A raw call offers its memory, as a client of ours would not.
  const { message, attachment } = encodeVariable('x', x);
  await peer.channel.call('sendrecv.SendRecvService', 'SendVariable', message, {
    attachment: kept(attachment),
  });
  x.data[0] = 7;
  assert.deepEqual([relayed.data[0], kept(variables.store.get('x')).data[0]], [7, 0]);
  variables.store.set('own', x);
  kept(await client.get('own')).data[0] = 8;
  assert.equal(x.data[0], 7);
});

test('at a shm:// address a store never hands its memory to a client that would keep it', async () => {
  const { address, variables } = await withVariables({ listen: { address: shmAddress() } });
  const x = kept(Tensor.zeros('float32', [100_000], { shared: true }));
  variables.store.set('x', x);
  const record = ({ dims }) => (dims.length > 0 ? [{ padding: 12 }, { dtype: 'float32', shape: dims }] : []);
  const schema = loadProto(new URL('../../proto/fluid.proto', import.meta.url), {
    layouts: { VariableMessage: record },
  });
  const peer = matrixClient(address).channel.client(schema.service('SendRecvService'));
  const fetched = kept((await peer.GetVariable({ varname: 'x' })).tensors.get('0'));
  fetched.data[0] = 8;
  assert.deepEqual([fetched.shared, x.data[0]], [false, 0]);
});

test('at a shm:// address a rendezvous copies, though a pipe beside it passes memory by reference', async () => {
  const { server, address } = await matrixServer({ listen: { address: shmAddress() } });
  const [producer, listener] = [new Rendezvous(), await listen(server)];
  server.addService(producer);
  const [{ channel }, x] = [matrixClient(address), kept(Tensor.zeros('uint8', [100_000], { shared: true }))];
  const provided = producer.provide(1, 'x', x);
  const copy = kept(await closing(new Rendezvous()).receive(1, 'x', { from: channel }));
  await provided;
  await closing(connect(channel)).write({ tensors: [x] });
  const [same] = (await closing(await listener.accept()).receive()).tensors;
  x.data[0] = 7;
  assert.deepEqual([listener.address, copy.data[0], kept(same).data[0]], [address, 0, 7]);
});

test('closing what was added removes its service, and leaves the server open for another', async () => {
  const { server, address, client, variables } = await withVariables();
  const listener = await listen(server);
  listener.close();
  await variables.close();
  await assert.rejects(client.notify('a'), failure('REMOTE', /there is no service/));
  await assert.rejects(connect(address).write({ metadata: 'a' }), failure('REMOTE', /there is no service/));
  server.addService(new VariableServer());
  await client.notify('a');
  assert.throws(() => server.addService(variables), failure('CLOSED'));
});

test('closing the server fails what waits in each service that was added to it', async () => {
  const seen = [];
  const { server, address } = await matrixServer({
    interceptors: [(call, next) => (seen.push(call.method), next())],
  });
  const [rendezvous, listener] = [new Rendezvous(), await listen(server)];
  server
    .addService(rendezvous)
    .addService(new FluidServer({ trainers: 2, optimize: sgd(1), parameters: { w: floats(1) } }));
  const trainer = closing(new FluidTrainer([address], { trainers: 2, maxRetries: 0 }));
  const failed = [
    assert.rejects(trainer.send({ 'w@GRAD': floats(1) }), failure('REMOTE', /stopping/)),
    assert.rejects(listener.accept(), failure('CLOSED')),
    assert.rejects(rendezvous.receive(1, 'x'), failure('CLOSED')),
  ];
  await until(() => seen.length === 1);
  await server.close({ graceMs: Infinity });
  await Promise.all(failed);
});

test('options that would be ignored, unknown methods and a second service of one name are refused', async () => {
  const server = new Server();
  for (const [field, value] of Object.entries({
    authenticate: () => false,
    interceptors: [],
    maxBodySize: 9999,
  })) {
    const matcher = failure('INVALID_ARGUMENT', /must be set on the server/, { field });
    assert.throws(() => server.addService(new VariableServer({ [field]: value })), matcher);
    await assert.rejects(listen(server, { [field]: value }), matcher);
  }
  const limited = (maxConcurrency) => () => server.addService(new VariableServer(), { maxConcurrency });
  assert.throws(limited({ Send: 1 }), failure('INVALID_ARGUMENT', /no such method/));
  assert.throws(limited({ SendVariable: 0 }), failure('INVALID_ARGUMENT', /maxConcurrency.SendVariable/));
  assert.throws(() => server.addService(new Server()), failure('INVALID_ARGUMENT', /no service/));
  server.addService(new VariableServer({ strictLod: true, maxStoreBytes: 9999 }));
  assert.throws(
    () => server.addService(new FluidServer({ optimize: sgd(1) })),
    failure('INVALID_ARGUMENT', /added already/),
  );
});

test.run();
