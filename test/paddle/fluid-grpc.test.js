// Fluid over gRPC, held to bytes that paddlepaddle 1.8.5 wrote. interop/paddle/rows.js runs the real thing.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http2';
import { memoryStats, SelectedRows, Tensor } from 'tensorwire';
import { decodeVariable, FluidServer, FluidTrainer, sgd, VariableServer } from 'tensorwire/paddle';
import { Channel, Server } from 'tensorwire/rpc';
import { defer, failure, hex, kept, test, unhex } from '../support/harness.js';
import { clientOf, serverWithClient } from '../support/network.js';
import { variable } from '../support/oracle.js';
import { listening } from '../support/rpc.js';
import { everyKind, floats } from '../support/samples.js';

const SERVICE = 'sendrecv.SendRecvService';
const GRPC = { protocol: 'h2:grpc' };
const MiB = 1 << 20;
const text = (string) => hex(Buffer.from(string));
const column = (...values) => Tensor.wrap(Float32Array.from(values), [values.length, 1]);
const closing = (client) => (defer(() => client.close()), client);

const FETCH_BARRIER = `0a12${text('FETCH_BARRIER@RECV')}`;
const SEND_BARRIER = `0a12${text('BATCH_BARRIER@RECV')}`;
const COMPLETE = `0a0d${text('COMPLETE@RECV')}`;

/** One step of `fluid_grpc.py trainer --sparse`: each call's method, request and reply. Undefined is no message at all. */
function recordedStep(address) {
  const named = (name) => `${hex([name.length + address.length])}${text(name + address)}`;
  const [ids, rows] = [named('prefetch_send@'), named('prefetch_recv@')];
  return [
    ['GetVariable', '0a0177 520177', '0a0177 1805 22020201 4208 0000803f0000803f'],
    ['GetVariable', FETCH_BARRIER, undefined],
    [
      'PrefetchVariable',
      `0a${ids} 1803 22020201 52${rows} 6a03656d62 4210 0100000000000000 0200000000000000`,
      `0a${rows} 1805 22020201 4208 0000003f0000003f`,
    ],
    [
      'SendVariable',
      '0a08656d624047524144 1001 1805 22020201 3804 4208 0000404000004040 4a10 0100000000000000 0200000000000000',
      '',
    ],
    ['SendVariable', '0a06774047524144 1805 22020201 4208 000040400000c040', ''],
    ['SendVariable', SEND_BARRIER, ''],
    ['GetVariable', '0a0177 520177', '0a0177 1805 22020201 4208 0000203f0000803e'],
    ['GetVariable', FETCH_BARRIER, undefined],
    ['SendVariable', COMPLETE, ''],
  ].map((call) => call.map((part) => part?.replaceAll(' ', '')));
}

/** A gRPC server on Node's own HTTP/2. `answer` gives the reply in hex, or undefined for none. */
async function scripted(answer) {
  const server = createServer().on('session', (session) => defer(() => session.destroy()));
  server.on('stream', async (stream, headers) => {
    const chunks = [];
    await once(
      stream.on('data', (chunk) => chunks.push(chunk)),
      'end',
    );
    const reply = answer(headers[':path'], hex(Buffer.concat(chunks).subarray(5)));
    stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true });
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 }));
    stream.end(unhex(reply === undefined ? '' : (reply.length / 2).toString(16).padStart(10, '0') + reply));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  return `127.0.0.1:${server.address().port}`;
}

test("our trainer's calls are those of Paddle's, and it reads the replies of Paddle's server", async () => {
  const calls = [];
  const address = await scripted((...call) => recordedStep(address)[calls.push(call) - 1][2]);
  const placement = { w: [{ server: 0, rows: 2 }], emb: [{ server: 0, rows: 4 }] };
  const trainer = closing(new FluidTrainer([address], { ...GRPC, placement }));
  const w = column(0, 0);
  await trainer.recv({ w });
  await trainer.fetchBarrier();
  assert.ok(w.equals(column(1, 1)) && kept(await trainer.prefetch('emb', [1, 2])).equals(column(0.5, 0.5)));
  await trainer.send({ 'emb@GRAD': new SelectedRows(column(3, 3), [1, 2], 4) });
  await trainer.send({ 'w@GRAD': column(3, 6) });
  await trainer.sendBarrier();
  await trainer.recv({ w });
  await trainer.complete();
  assert.ok(w.equals(column(0.625, 0.25)));
  assert.deepEqual(
    calls,
    recordedStep(address).map(([method, request]) => [`/${SERVICE}/${method}`, request]),
  );
});

test("our server answers Paddle's trainer as Paddle's does", async () => {
  const parameters = { w: column(1, 1), emb: column(0.5, 0.5, 0.5, 0.5) };
  const server = new FluidServer({ parameters, optimize: sgd(0.125) });
  const address = await listening(server);
  const channel = closing(new Channel(address, GRPC));
  for (const [method, request, reply = ''] of recordedStep(address))
    assert.equal(hex((await channel.call(SERVICE, method, unhex(request))).message), reply);
  await server.finished;
  assert.ok(parameters.emb.equals(column(0.5, 0.125, 0.125, 0.5)));
});

test("only Fluid's methods take a success that has no message", async () => {
  const address = await scripted(() => undefined);
  const client = clientOf(address, GRPC);
  await assert.rejects(client.get('w'), failure('NOT_FOUND', /no variable "w"/));
  await assert.rejects(
    client.call(SERVICE, 'GetVariable', unhex('0a0177')),
    failure('BAD_FRAME', /the number of replies is 0/),
  );
});

test("a trainer whose first calls are Paddle's nameless barriers is counted once, whoever it turns out to be", async () => {
  for (const order of ['012', '021', '102', '120', '201', '210']) {
    const w = column(0);
    const server = new FluidServer({ parameters: { w }, trainers: 3, optimize: sgd(1) });
    const address = await listening(server);
    const clients = [0, 1, 2].map((trainerId) => clientOf(address, { ...GRPC, trainerId }));
    const signal = (client, method, message) => client.call(SERVICE, method, unhex(message));
    // Paddle sends no sparse gradient that has no rows, so a trainer can stay nameless.
    const [first, second, third] = [...order].map((id) => clients[id]);
    for (const client of clients) await signal(client, 'GetVariable', FETCH_BARRIER);
    await signal(first, 'SendVariable', SEND_BARRIER);
    await second.send('w@GRAD', column(3));
    await third.send('w@GRAD', column(6));
    for (const client of [second, third]) await signal(client, 'SendVariable', SEND_BARRIER);
    for (const client of clients) await signal(client, 'GetVariable', FETCH_BARRIER);
    for (const client of clients) await client.notify('COMPLETE@RECV');
    await server.finished;
    assert.deepEqual([server.step, w.data[0]], [1, -3], order);
  }
});

test('our trainer 0 is not taken for another on a new connection', async () => {
  const address = await listening(new FluidServer({ trainers: 2, optimize: sgd(1) }));
  const trainer = closing(new FluidTrainer([address], { ...GRPC, trainers: 2, connectionType: 'short' }));
  await trainer.fetchBarrier();
  await assert.rejects(trainer.fetchBarrier(), failure('REMOTE', /trainer 0 sent a fetch barrier where/));
});

const largeRows = (count) =>
  new SelectedRows(
    Tensor.wrap(floats(256 * count).data, [count, 64]),
    Array.from({ length: count }, (_, index) => index),
    count,
  );

test('every kind of variable goes in over one protocol and comes out over the others', async () => {
  const { address } = await serverWithClient();
  const clients = ['baidu_std', 'h2:grpc', 'http'].map((protocol) =>
    clientOf(address, { protocol, anyDtype: true }),
  );
  const long = Tensor.wrap(floats(MiB).data, [MiB / 4], {
    lod: [Array.from({ length: 70_000 }, (_, at) => at)],
  });
  const all = [
    ...everyKind(),
    ['long', long],
    ['many rows', largeRows(2000)],
    ['none', Tensor.zeros('int32', [3, 0])],
  ];
  for (const [index, sender] of clients.entries()) {
    for (const [name, value] of all) {
      await sender.send(name, value);
      assert.ok(kept(await clients[(index + 1) % 3].get(name)).equals(value), name);
    }
  }
  await clients[1].send('long', long, { compression: 'gzip' });
  assert.ok(kept(await clients[1].get('long', { compression: 'gzip' })).equals(long));
});

test('each end copies the elements once, and the receiver straight into their place', async () => {
  const { server, client } = await serverWithClient({}, GRPC);
  for (const value of [floats(8 * MiB), largeRows(32 * 1024)]) {
    const elements = value.values ?? value;
    const into = kept(Tensor.zeros('float32', elements.shape));
    server.store.set('w', value);
    const before = memoryStats().bytesCopied;
    const fetched = await client.get('w', { into });
    assert.ok((fetched.values ?? fetched) === into && fetched.equals(value));
    // Node's HTTP/2 is only ever given a copy, which is the server's one.
    assert.ok(memoryStats().bytesCopied - before < 2.5 * elements.byteLength);
  }
});

/** Each field of the message by itself, so that they can be joined in any order. */
const fieldsOf = (message) => Object.entries(message).map(([name, value]) => variable({ [name]: value }));

function messageOf({ values, rows, height }) {
  const sizes = { type: 1, data_type: 5, dims: [...values.shape], slr_height: Number(height) };
  return { varname: 'w', ...sizes, serialized: values.bytes, rows: Buffer.from(rows.buffer), trainer_id: 1 };
}

async function rawPusher(options) {
  const { server, address } = await serverWithClient({ onError() {} });
  const channel = closing(new Channel(address, { sharedMemory: false, ...options }));
  return {
    server,
    push: (fields, more) => channel.call(SERVICE, 'SendVariable', Buffer.concat(fields), more),
  };
}

test("another encoder's fields may come in any order, over either protocol", async () => {
  for (const { server, push } of [await rawPusher(GRPC), await rawPusher()]) {
    for (const rows of [largeRows(2), largeRows(1000)]) {
      const { varname, data_type, dims, serialized } = messageOf(rows);
      for (const [value, fields] of [
        [rows, fieldsOf(messageOf(rows))],
        [rows.values, fieldsOf({ varname, data_type, dims, serialized })],
      ]) {
        for (const at of fields.keys()) {
          const turned = [...fields.slice(at), ...fields.slice(0, at)];
          // As in protobuf, the last occurrence of a field counts.
          const replaced = variable({ serialized: Buffer.alloc(serialized.length) });
          for (const order of [turned, [replaced, ...turned.toReversed()]]) {
            await push(order);
            assert.ok(server.store.get('w').equals(value));
            assert.ok(kept(decodeVariable(Buffer.concat(order)).value).equals(value));
            kept(server.store.get('w'));
            server.store.clear();
          }
        }
      }
    }
  }
  assert.deepEqual(
    decodeVariable(variable({ varname: 'w', data_type: 5, dims: [0, 3] })).value.shape,
    [0, 3],
  );
});

test('sizes that disagree with the shape are refused, and nothing is stored', async () => {
  const { server, push } = await rawPusher(GRPC);
  for (const count of [2, 1000]) {
    const good = messageOf(largeRows(count));
    const { varname, data_type, dims, serialized } = good;
    const dense = { varname, data_type, dims, serialized };
    for (const [fields, told, more] of [
      [{ ...dense, dims: [2 ** 30, 2 ** 10] }, /serialized is \d+; float32 \[1073741824, 1024\] takes/],
      [{ ...dense, serialized: serialized.subarray(1) }, /the length of serialized/],
      [{ ...dense, rows: good.rows }, /only selected rows have row ids/],
      [{ ...dense, varname: '' }, /needs a name/],
      [dense, /those bytes go in the attachment/, { attachment: Buffer.alloc(12) }],
      [{ ...good, dims: [count, 2 ** 30] }, /the length of serialized/],
      [{ ...good, rows: good.rows.subarray(8) }, /the length of rows is \d+; the ids of \d+ rows take/],
      [{ ...good, rows: Buffer.alloc(0) }, /the length of rows is 0/],
      [{ ...good, serialized: Buffer.alloc(0) }, /the length of serialized is 0/],
      [{ ...good, slr_height: 1 }, /rows\[1\] is 1/],
    ])
      await assert.rejects(push(fieldsOf(fields), more), failure('REMOTE', told, { rpcCode: 1003 }));
  }
  await assert.rejects(
    push([...fieldsOf(messageOf(largeRows(1000))), variable({ data_type: 2 })]),
    failure('REMOTE', /the fields before the elements made it selected rows of float32/),
  );
  assert.equal(server.store.size, 0);
});

test('a gateway passes either form to a server on either protocol', async () => {
  const holder = new VariableServer();
  const address = await listening(holder);
  defer(() => holder.store.clear());
  for (const [front, back] of [
    [GRPC, {}],
    [{}, GRPC],
  ]) {
    const upstream = closing(new Channel(address, back));
    const client = clientOf(
      await listening(new Server().setCatchAll((call) => upstream.forward(call))),
      front,
    );
    await client.send('w', largeRows(1000));
    assert.ok(kept(await client.get('w')).equals(largeRows(1000)));
  }
});

test.run();
