import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import { memoryStats, setPoolLimit, Tensor } from 'tensorwire';
import { kept, test } from '../support/harness.js';
import { clientOf, rawServer, serverWithClient } from '../support/network.js';
import { floats } from '../support/samples.js';

/** Runs `body`, which must be self-contained, with both modules' exports, the data and a way to post back. */
function inWorker(body, data) {
  const modules = JSON.stringify(
    ['tensorwire', 'tensorwire/paddle'].map((name) => import.meta.resolve(name)),
  );
  const source = `const { workerData, parentPort } = require('node:worker_threads');
    Promise.all(${modules}.map((url) => import(url)))
      .then(([core, paddle]) => (${body})({ ...core, ...paddle }, workerData, (...args) => parentPort.postMessage(...args)));`;
  return new Worker(source, { eval: true, workerData: data });
}

const descriptors = () => readdirSync('/dev/fd').length;

test('workers send at once, each with its own loans, and then exit by themselves', async () => {
  const { server, address } = await serverWithClient();
  const body = async ({ Tensor, VariableClient }, { address, id }) => {
    const client = new VariableClient(address);
    await new Promise((onRelease) =>
      client.send(`w${id}`, Tensor.wrap(new Int32Array(100_000).fill(id)), { onRelease }),
    );
    await client.get(`w${id}`);
  };
  const exits = await Promise.all([1, 2, 3, 4].map((id) => once(inWorker(body, { address, id }), 'exit')));
  assert.deepEqual(exits.flat(), [0, 0, 0, 0]);
  for (const id of [1, 2, 3, 4])
    assert.deepEqual(kept(server.store.get(`w${id}`)).data, new Int32Array(100_000).fill(id));
});

test('a worker can serve, and terminating it fails the calls to it', async () => {
  const worker = inWorker(async ({ VariableServer }, _, post) =>
    post((await new VariableServer().listen()).address),
  );
  const client = clientOf((await once(worker, 'message'))[0]);
  await client.send('w', floats(1 << 20));
  assert.ok(kept(await client.get('w')).equals(floats(1 << 20)));
  await worker.terminate();
  await assert.rejects(client.get('w'), { code: 'CONNECTION' });
});

test('a worker terminated in mid-send leaves no block and no descriptor', async () => {
  const stalled = await rawServer();
  const body = async ({ IOBuf, Tensor, VariableClient, VariableServer }, address, post) => {
    globalThis.held = [
      new IOBuf().appendCopy('x').appendRef(new Uint8Array(9), () => {}),
      Tensor.zeros('int8', [1 << 20]),
    ];
    const busy = new VariableClient((await new VariableServer().listen()).address);
    void new VariableClient(address).send('w', Tensor.wrap(new Float32Array(8 << 20)), { onRelease() {} });
    for (const tensor = Tensor.zeros('float32', [1 << 18]); ; post('busy')) await busy.send('w', tensor);
  };
  const before = descriptors();
  for (let round = 0; round < 10; round++) {
    const worker = inWorker(body, stalled.address);
    for (let message = 0; message <= round; message++) await once(worker, 'message');
    const peer = await stalled.accepted(round);
    await worker.terminate();
    await peer.rest();
  }
  assert.deepEqual([memoryStats().liveBlocks, descriptors()], [0, before]);
});

// Its block is kept for good, so it comes after the tests that count on there being none.
test(
  'pool memory that left a worker survives the worker',
  async () => {
    const worker = inWorker(async ({ Tensor }, _, post) => {
      const { data } = Tensor.zeros('uint8', [1 << 20]);
      const stream = new ReadableStream({
        type: 'bytes',
        start: (controller) => controller.enqueue(data.fill(7)),
      });
      const { value } = await stream.getReader().read();
      post(value, [value.buffer]);
    });
    const [[taken]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
    kept(Tensor.zeros('uint8', [1 << 20])).data.fill(1);
    setPoolLimit(0);
    assert.ok(Buffer.alloc(1 << 20, 7).equals(taken));
  },
  { keepsBlocks: 1 },
);

test.run();
