// How long the memory of a large shared tensor lives once it has been received.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { IOBuf, memoryStats, Tensor } from 'tensorwire';
import { collected, kept, test } from '../support/harness.js';
import { listenerFor, owned, pipePair } from '../support/pipes.js';
import { shmAddress } from '../support/transports.js';

const GiB = 2 ** 30;
const mapped = () => memoryStats().sharedBytes;

function source() {
  const tensor = kept(Tensor.zeros('uint8', [GiB], { shared: true }));
  tensor.data[GiB - 1] = 7;
  return tensor;
}

/** Each call gives a new mapping of one 1 GiB tensor. */
async function receiver() {
  const [[near, far], tensor] = [await pipePair({ listen: { address: shmAddress() } }), source()];
  return async () => {
    await near.write({ tensors: [tensor] });
    return (await far.receive()).tensors[0];
  };
}

/** Moves the bytes to another ArrayBuffer, in a way that every Node allows. */
async function stolen(data) {
  const stream = new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(data) });
  return (await stream.getReader().read()).value;
}

test('those that are forgotten bring the collector by themselves', async () => {
  const receive = await receiver();
  const before = mapped();
  for (let count = 0; count < 100; count++) {
    await receive();
    await turn();
    assert.ok(mapped() - before < 24 * GiB, `${(mapped() - before) / GiB} GiB are mapped`);
  }
  await collected(() => mapped() <= before);
});

test('an IOBuf keeps the memory of one that is disposed of', async () => {
  const receive = await receiver();
  const [before, tensor] = [mapped(), await receive()];
  const last = kept(new IOBuf().appendRef(tensor.data.subarray(GiB - 1)));
  const { data } = tensor;
  tensor.dispose();
  assert.deepEqual([data.length, [...last.toBytes()], mapped()], [0, [7], before + GiB]);
  last.dispose();
  assert.equal(mapped(), before);
});

test('bytes that moved to another buffer live as long as that does', async () => {
  const receive = await receiver();
  const before = mapped();
  const held = [await receive()];
  const first = new WeakRef(held[0].data.buffer);
  held.push(await stolen(held[0].data));
  held.shift().dispose();
  await turn();
  await collected(() => first.deref() === undefined);
  await turn();
  assert.deepEqual([held.pop()[GiB - 1], mapped()], [7, before + GiB]);
  await collected(() => mapped() === before);
});

// The mapping that leaves the worker is kept until the process exits, so this comes last.
test('a worker that ends gives up those that it has, but not one that left it', async () => {
  const [listener, tensor] = [await listenerFor({ listen: { address: shmAddress() } }), source()];
  const before = mapped();
  const worker = new Worker(
    `const { parentPort, workerData } = require('node:worker_threads');
    import(workerData.module).then(async ({ connect }) => {
      globalThis.tensors = (await connect(workerData.address).receive()).tensors;
      const taken = await (${stolen})(tensors[0].data);
      parentPort.postMessage(taken, [taken.buffer]);
    });`,
    {
      eval: true,
      workerData: { module: import.meta.resolve('tensorwire/transfer'), address: listener.address },
    },
  );
  const message = once(worker, 'message');
  const pipe = owned(await listener.accept());
  await pipe.write({ tensors: [tensor, tensor, tensor, tensor] });
  const held = await message;
  await worker.terminate();
  await pipe.close({ flush: false });
  await collected(() => mapped() <= before + GiB);
  assert.equal(held.pop()[GiB - 1], 7);
});

test.run();
