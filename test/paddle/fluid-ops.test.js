// Our trainer and our server with each other, over baidu_std, for which Fluid has no peer that can be installed.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { memoryStats, SelectedRows, Tensor } from 'tensorwire';
import { readTensors } from 'tensorwire/files';
import { decodeVariable, FluidServer, FluidTrainer, placeVariables, sgd, shardOf } from 'tensorwire/paddle';
import { Channel, rpcError, Server } from 'tensorwire/rpc';
import { root } from '../../scripts/tools.js';
import { brpcServer, NO_BRPC } from '../interop/brpc-peer.js';
import { defer, failure, fixture, hex, scratchFolder, test, testUnless } from '../support/harness.js';
import { clientOf, rawClient, rawServer, serverWithClient } from '../support/network.js';
import { run } from '../support/processes.js';
import { gate, listening } from '../support/rpc.js';
import { floats } from '../support/samples.js';

const vector = (...values) => Tensor.wrap(Float32Array.from(values));
const refused = (text) => failure('REMOTE', text, { rpcCode: 1003 });
const pending = async (promise) =>
  assert.equal(await Promise.race([promise, sleep(80, 'pending')]), 'pending');

function trainerOf(endpoints, options) {
  const trainer = new FluidTrainer(endpoints, { timeoutMs: 20_000, ...options });
  defer(() => trainer.close());
  return trainer;
}

/** One server with the parameter `w`, and its trainers past the first fetch barrier. */
async function job(count, options) {
  const w = vector(10, 20);
  const server = new FluidServer({ parameters: { w }, trainers: count, optimize: sgd(1), ...options });
  const address = await listening(server);
  const trainers = Array.from({ length: count }, (_, trainerId) =>
    trainerOf([address], { trainerId, trainers: count, sync: options?.sync }),
  );
  await Promise.all(trainers.map((trainer) => trainer.fetchBarrier()));
  return { w, server, address, trainers };
}

const step = (trainer, gradient) => trainer.send({ 'w@GRAD': gradient }).then(() => trainer.sendBarrier());

async function fetched(trainer, options) {
  const w = vector(0, 0);
  await trainer.recv({ w }, options);
  return [...w.data];
}

test('blocks are cut as the transpiler does, and dealt out with one cursor', () => {
  const placement = placeVariables({ a: [1000, 64], b: [100, 100], c: [20_000], d: [], e: [0, 4] }, 3);
  assert.deepEqual(
    Object.values(placement).map((blocks) => blocks.map(({ server, rows }) => `${server}:${rows}`).join()),
    ['0:334,1:334,2:332', '0:100', '1:10000,2:10000', '0:1', '1:0'],
  );
  assert.deepEqual(
    [
      ...shardOf(placement, 1, {
        a: Tensor.zeros('uint8', [1000, 1]),
        c: Tensor.wrap(new Uint8Array(20_000)),
      }).keys(),
    ],
    ['a.block1', 'c.block0'],
  );
});

/** What the transpiler of paddlepaddle 1.8.5 gives for these parameters, declared in this order, on three servers. */
const TRANSPILED = [
  ['w_2', [4], '0:4'],
  ['w', [20_000], '2:10000,0:10000'],
  ['w1', [4], '1:4'],
  ['w.b', [1000, 64], '1:334,2:334,0:332'],
  ['9', [4], '1:4'],
  ['10', [4], '0:4'],
  ['B', [4], '2:4'],
  ['w_10', [4], '2:4'],
  ['_', [4], '0:4'],
  ['~', [4], '1:4'],
  ['a', [4], '1:4'],
];
const blocksText = (blocks) => blocks.map(({ server, rows }) => `${server}:${rows}`).join();

function assertTranspiled(placement) {
  for (const [name, , blocks] of TRANSPILED) assert.equal(blocksText(placement[name]), blocks, name);
}

test("parameters are placed in Python's order of their names, however they are given", async () => {
  const shapes = TRANSPILED.map(([name, shape]) => [name, shape]);
  assertTranspiled(placeVariables(Object.fromEntries(shapes), 3));
  assertTranspiled(placeVariables(new Map(shapes.toReversed()), 3));
  // UTF-16 would put the second first.
  const { '\uff57': first, '\u{1f600}': second } = placeVariables({ '\u{1f600}': [1], '\uff57': [1] }, 2);
  assert.deepEqual([first, second].map(blocksText), ['0:1', '1:1']);

  const zeros = (shape) => Tensor.wrap(new Float32Array(shape.reduce((a, b) => a * b)), shape);
  const parameters = new Map(shapes.map(([name, shape]) => [name, zeros(shape)]));
  const addresses = await Promise.all(
    [0, 1, 2].map((index) => {
      const shard = shardOf(placeVariables(parameters, 3), index, parameters);
      return listening(new FluidServer({ parameters: shard, sync: false, optimize: sgd(1) }));
    }),
  );
  const [fetching, pushing] = [trainerOf(addresses), trainerOf(addresses)];
  await fetching.recv(parameters);
  await pushing.send(shapes.map(([name, shape]) => [`${name}@GRAD`, zeros(shape)]));
  for (const { placement } of [fetching, pushing]) assertTranspiled(placement);
});

/** Stands before a server, and notes the name in each call that passes. */
async function watched(address) {
  const [names, channel] = [[], new Channel(address)];
  defer(() => channel.close());
  const server = new Server().setCatchAll((call) => {
    if (call.attachment.length === 0)
      names.push(decodeVariable(call.message, call.attachment).name.replace('@RECV', ''));
    return channel.forward(call);
  });
  return { names, address: await listening(server) };
}

test("complete sends the fetch barrier that it owes, so that the signals come in a real trainer's order", async () => {
  const [FETCH, SEND] = ['FETCH_BARRIER', 'BATCH_BARRIER'];
  for (const [sync, calls, expected] of [
    [true, [], [FETCH]],
    [true, ['fetchBarrier'], [FETCH]],
    [true, ['fetchBarrier', 'sendBarrier'], [FETCH, SEND, FETCH]],
    [true, ['fetchBarrier', 'sendBarrier', 'fetchBarrier'], [FETCH, SEND, FETCH]],
    [false, ['sendBarrier'], [SEND]],
  ]) {
    const servers = [0, 1].map(() => new FluidServer({ optimize: sgd(1), sync }));
    const seen = await Promise.all(servers.map(async (server) => watched(await listening(server))));
    const trainer = trainerOf(
      seen.map(({ address }) => address),
      { sync },
    );
    for (const call of calls) await trainer[call]();
    await trainer.complete();
    await Promise.all(servers.map(({ finished }) => finished));
    for (const { names } of seen) assert.deepEqual(names, [...expected, 'COMPLETE']);
  }
});

test('complete goes on when the server has counted a barrier that the trainer gave up on', async () => {
  const {
    trainers: [a, b],
    server,
  } = await job(2);
  await step(a, vector(2, 2));
  await assert.rejects(a.fetchBarrier({ timeoutMs: 300 }), failure('TIMEOUT'));
  await step(b, vector(4, 4));
  await Promise.all([a.complete(), b.complete(), server.finished]);
  assert.deepEqual(await fetched(a), [7, 17]);
});

test('a prefetch that comes before the fetch barrier still has the rows of the last step', async () => {
  const {
    trainers: [a, b],
  } = await job(2);
  await step(a, vector(2, 2));
  const rows = a.prefetch('w', [1]);
  assert.deepEqual([...(await a.prefetch('w', [1], { noBarrier: true })).data], [20]);
  await step(b, vector(4, 4));
  assert.deepEqual([...(await rows).data], [17]);
});

test("gradients go out under Paddle's names, rows rebased to their blocks", async () => {
  const stores = [await serverWithClient(), await serverWithClient()];
  const placement = {
    emb: [
      { server: 1, rows: 4 },
      { server: 0, rows: 6 },
    ],
  };
  const trainer = trainerOf(
    stores.map(({ address }) => address),
    { trainerId: 1, trainers: 2, placement },
  );
  const rows = (values, ids, height) =>
    new SelectedRows(Tensor.wrap(Float32Array.from(values), [ids.length, 1]), ids, height);
  await trainer.send({ 'emb@GRAD': rows([1, 2, 3, 4, 5], [9, 0, 3, 4, 9], 10), 'b@GRAD': vector(1) });
  await trainer.broadcast({ rate: vector(2) });
  assert.deepEqual(
    stores.map(({ server }) => server.store.names()),
    [
      ['emb@GRAD.block1.trainer_1', 'b@GRAD.trainer_1', 'rate'],
      ['emb@GRAD.block0.trainer_1', 'rate'],
    ],
  );
  assert.ok(stores[0].server.store.get('emb@GRAD.block1.trainer_1').equals(rows([1, 4, 5], [5, 0, 5], 6)));
  assert.ok(stores[1].server.store.get('emb@GRAD.block0.trainer_1').equals(rows([2, 3], [0, 3], 4)));
  await assert.rejects(
    trainer.send({ fine: vector(1), 'emb@GRAD': vector(1) }),
    failure('MISMATCH', /placement has 10 rows/),
  );
  await assert.rejects(
    trainer.send({ fine: vector(1), half: Tensor.zeros('float16', [1]) }),
    failure('UNSUPPORTED', /anyDtype/),
  );
  await assert.rejects(trainer.recv({ fine: vector(1) }), failure('NOT_FOUND', /no dense variable "fine"/));
});

async function splitRoundTrip(addresses) {
  const trainer = trainerOf(addresses, { sharedMemory: false });
  const [w, back] = [floats(24 << 20), Tensor.wrap(new Float32Array(6 << 20))];
  const copied = memoryStats().bytesCopied;
  await trainer.send({ w });
  await trainer.recv({ w: back });
  assert.ok(
    back.equals(w) && trainer.placement.w.length === 2 && memoryStats().bytesCopied - copied < 1 << 20,
  );
  await trainer.sendBarrier();
}

test('a tensor is split and fetched back into one, with no copy', async () =>
  splitRoundTrip([(await serverWithClient()).address, (await serverWithClient()).address]));
testUnless(NO_BRPC)('so it is through two servers on real brpc', async () =>
  splitRoundTrip([await brpcServer(), await brpcServer()]),
);

test("a barrier has the bytes of brpc's recording, and neither it nor a gradient is sent twice", async () => {
  for (const call of [
    (trainer) => trainer.sendBarrier({ repeatable: true }),
    (trainer) => trainer.send({ 'w@GRAD': vector(1) }),
  ]) {
    const server = await rawServer();
    const failed = assert.rejects(
      call(trainerOf([server.address], { repeatable: true })),
      failure('CONNECTION', new RegExp(server.address)),
    );
    const peer = await server.accepted();
    const [{ message, attachment }] = await peer.frames(1);
    if (attachment.length === 0)
      assert.ok(hex(fixture('brpc/fluid-barrier.client.bin')).endsWith(hex(message)));
    peer.socket.end();
    await failed;
    assert.equal(server.peers.length, 1);
  }
});

test('a sync step waits for every trainer, and applies the mean of dense and sparse gradients once', async () => {
  const {
    trainers: [a, b],
    server,
  } = await job(2);
  await step(a, vector(2, 4));
  const waiting = fetched(a);
  await pending(waiting);
  assert.deepEqual(await fetched(a, { noBarrier: true }), [10, 20]);
  await step(b, new SelectedRows(vector(1, 1), [1, 1], 2));
  assert.deepEqual([await waiting, await fetched(b), server.step], [[9, 17], [9, 17], 1]);

  await a.fetchBarrier();
  const early = step(a, vector(1, 1));
  await pending(early);
  await b.complete();
  await early;
  // As in Paddle, the divisor stays 2.
  assert.deepEqual(await fetched(a), [8.5, 16.5]);
  await a.complete();
  await server.finished;
  assert.deepEqual([await fetched(b), server.step], [[8.5, 16.5], 2]);
});

test('a repeated barrier, gradient or completion is refused, and counts for nothing', async () => {
  const {
    trainers: [a, b],
    server,
    address,
  } = await job(2);
  await assert.rejects(
    a.fetchBarrier(),
    refused(/trainer 0 sent a fetch barrier where its send barrier of step 0 is due/),
  );
  await a.send({ 'w@GRAD': vector(2, 2) });
  await assert.rejects(a.send({ 'w@GRAD': vector(2, 2) }), refused(/in this step already/));
  await assert.rejects(a.send({ 'v@GRAD': vector(2, 2) }), refused(/no parameter "v"/));
  await assert.rejects(
    b.send({ 'w@GRAD': Tensor.zeros('float64', [2]) }),
    refused(/the parameter is float32 \[2\]/),
  );
  await assert.rejects(
    trainerOf([address], { trainerId: 2, trainers: 3 }).sendBarrier(),
    refused(/this job has 2 trainers/),
  );
  await a.sendBarrier();
  await assert.rejects(a.sendBarrier(), refused(/not counted/));
  assert.equal(server.step, 0);
  // The barrier that ends a step is the one whose repeat could pass for the next step's.
  await b.sendBarrier();
  await assert.rejects(b.sendBarrier(), refused(/not counted/));
  assert.deepEqual([await fetched(a), server.step], [[9, 19], 1]);
  await a.complete();
  await assert.rejects(a.complete(), refused(/complete/));
});

test("barriers that name no trainer, as Paddle's, count for the trainer on that connection", async () => {
  const server = new FluidServer({ parameters: { w: vector(1) }, trainers: 2, optimize: sgd(1) });
  const address = await listening(server);
  const clients = [0, 1].map((trainerId) => clientOf(address, { trainerId }));
  for (const client of clients) {
    await client.get('w');
    await assert.rejects(client.get('FETCH_BARRIER@RECV', { trainerId: 0 }), failure('NOT_FOUND'));
  }
  for (const client of clients) await client.notify('BATCH_BARRIER@RECV', { trainerId: 0 });
  await clients[1].get('w');
  assert.equal(server.step, 1);
  const peer = await rawClient((await job(1)).address);
  peer.socket.end(fixture('brpc/fluid-barrier.client.bin'));
  assert.equal(hex(await peer.rest()), hex(fixture('brpc/fluid-barrier.server.bin')));
});

test('a dead trainer, a failed update and a stopping server each give a clear error', async () => {
  const dead = await job(3, { waitTimeoutMs: 200 });
  await dead.trainers[1].send({ 'w@GRAD': floats(8) });
  dead.trainers[1].close();
  await step(dead.trainers[0], vector(1, 1));
  await assert.rejects(
    fetched(dead.trainers[0]),
    failure('REMOTE', /in step 0, there is no send barrier from trainer 1, 2/, { rpcCode: 1008 }),
  );
  assert.deepEqual([...dead.w.data], [10, 20]);

  const logged = [];
  const broken = await job(1, {
    optimize: () => Promise.reject(new Error('diverged')),
    onError: (error) => logged.push(error.message),
  });
  await step(broken.trainers[0], vector(1, 1));
  await assert.rejects(fetched(broken.trainers[0]), failure('REMOTE', /./, { rpcCode: 2001 }));
  await assert.rejects(broken.server.finished, /diverged/);
  assert.match(logged.join(), /step 0 failed: diverged/);

  const explained = await job(1, { optimize: () => Promise.reject(rpcError(5, 'the loss is NaN')) });
  await step(explained.trainers[0], vector(1, 1));
  await assert.rejects(
    explained.trainers[0].complete(),
    failure('REMOTE', /the loss is NaN/, { rpcCode: 2001 }),
  );

  const stopped = await job(2);
  await step(stopped.trainers[0], vector(1, 1));
  const waiting = assert.rejects(
    fetched(stopped.trainers[0], { maxRetries: 0 }),
    failure('REMOTE', /stopping/),
  );
  await sleep(50);
  await Promise.all([stopped.server.close(), waiting]);
});

test('in async mode each gradient is applied before its reply, one at a time, and fetches do not wait', async () => {
  let running = 0;
  const held = gate();
  const optimize = async (update) => {
    assert.equal(++running, 1);
    await held;
    sgd(1)(update);
    running--;
  };
  const { trainers, server } = await job(2, { sync: false, optimize });
  const pushes = Promise.all(trainers.map((trainer) => step(trainer, vector(1, 2))));
  await pending(pushes);
  assert.deepEqual(await fetched(trainers[0]), [10, 20]);
  held.open();
  await pushes;
  assert.deepEqual([await fetched(trainers[1]), server.step], [[8, 16], 2]);
});

test('prefetch gives rows in the order asked, and checkpoints stay inside their folder', async () => {
  const table = Tensor.wrap(
    Float32Array.from({ length: 20 }, (_, index) => index),
    [10, 2],
  );
  const placement = placeVariables({ table }, 2, { minBlockSize: 1 });
  const checkpointDir = join(scratchFolder(), 'saved');
  const addresses = await Promise.all(
    [0, 1].map((index) =>
      listening(
        new FluidServer({
          parameters: shardOf(placement, index, { table }),
          optimize: sgd(1),
          checkpointDir,
        }),
      ),
    ),
  );
  const trainer = trainerOf(addresses, { placement });
  assert.deepEqual([...(await trainer.prefetch('table', [9, 0, 9, 5])).data], [18, 19, 0, 1, 18, 19, 10, 11]);
  assert.deepEqual((await trainer.prefetch('table', [])).shape, [0, 2]);
  await assert.rejects(trainer.prefetch('table', [10]), failure('INVALID_ARGUMENT', /ids\[0\] is 10/));
  await assert.rejects(
    trainerOf([addresses[0]], { placement: { 'table.block0': [{ server: 0, rows: 99 }] } }).prefetch(
      'table.block0',
      [50],
    ),
    refused(/below the height, 5/),
  );

  for (const directory of ['../../escape', '/tmp/x', '..', 'epoch-1']) await trainer.checkpoint(directory);
  assert.deepEqual(
    [readdirSync(join(checkpointDir, '..')), readdirSync(checkpointDir).sort()],
    [['saved'], ['%2E.', '%2E.%2F..%2Fescape', '%2Ftmp%2Fx', 'epoch-1']],
  );
  assert.deepEqual(
    [...(await readTensors(join(checkpointDir, 'epoch-1/table.block1.tensor'))).get('table.block1').data],
    [...table.data.subarray(10)],
  );
  await assert.rejects((await job(1)).trainers[0].checkpoint('x'), refused(/no checkpointDir/));
});

test("a checkpoint's files have the names and bytes that 0.1.0 wrote, whichever server holds a block", async () => {
  const [parameters, checkpointDir] = [{ w: vector(1, 2), b: vector(3) }, scratchFolder()];
  const placement = placeVariables(parameters, 2, { minBlockSize: 1 });
  const servers = [0, 1].map(
    (index) =>
      new FluidServer({ parameters: shardOf(placement, index, parameters), optimize: sgd(1), checkpointDir }),
  );
  await trainerOf(await Promise.all(servers.map((server) => listening(server)))).checkpoint('last');
  const folder = join(checkpointDir, 'last');
  const head = '000000000000000000000000000000000400000008051001';
  assert.deepEqual(
    readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'hex')]),
    [
      ['b.tensor', `${head}00004040`],
      ['w.block0.tensor', `${head}0000803f`],
      ['w.block1.tensor', `${head}00000040`],
    ],
  );
});

test('the example learns, and ends at the weights of one process', async () => {
  const { code, stdout, stderr } = await run(process.execPath, [join(root, 'examples/train-fluid.js')]);
  assert.equal(code, 0, stdout + stderr);
  const [first, last] = stdout.match(/(?<=loss )\S+/g).map(Number);
  assert.ok(last < first / 10 && /after 200 steps/.test(stdout), stdout);
});

test.run();
