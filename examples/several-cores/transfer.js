// Usage: node transfer.js MODEL [THREADS]
// Moves one model with several threads at each end. The servers' threads share one port and one copy of the model, and the
// clients' threads read their shares of it straight into one new copy. Both ends run here, so that it can compare the two.
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { Tensor } from 'tensorwire';
import { readTensors } from 'tensorwire/files';
import { Channel, loadProto, Server } from 'tensorwire/rpc';

const RANGE_BYTES = 4 * 1024 * 1024;
const service = loadProto(new URL('weights.proto', import.meta.url)).service('Weights');
const rangeOf = (memory, start, length) => ({ bytes: Tensor.wrap(new Uint8Array(memory, start, length)) });

async function serve({ memory, port }) {
  const server = new Server().addService(service, {
    Read: ({ message }) => ({ message: {}, tensors: rangeOf(memory, Number(message.start), message.length) }),
  });
  return (await server.listen({ port, reusePort: true })).address;
}

// The kernel gives each connection to one of the servers' threads, by a hash. So each client opens several.
async function pull({ memory, address, taken }) {
  const channel = new Channel(address, { connectionType: 'pooled' });
  const { Read } = channel.client(service);
  async function readRanges() {
    for (let start; (start = RANGE_BYTES * Atomics.add(taken, 0, 1)) < memory.byteLength;) {
      const length = Math.min(RANGE_BYTES, memory.byteLength - start);
      await Read({ start, length }, { into: rangeOf(memory, start, length) });
    }
  }
  await Promise.all([readRanges(), readRanges(), readRanges()]);
  channel.close();
}

/** Runs `serve` or `pull` in a new thread, and gives its result. */
async function inThread(role, data) {
  const worker = new Worker(import.meta.filename, { workerData: { role, ...data } });
  const [result] = await once(worker, 'message');
  worker.unref();
  return result;
}

async function main(path, threads = availableParallelism()) {
  // Each tensor starts at a multiple of 64 bytes, so that a view of any dtype can be made of it.
  const places = [];
  let size = 0;
  for (const tensor of (await readTensors(path)).values()) {
    if (tensor.kind !== 'dense') throw new Error('this example takes only dense tensors');
    places.push({ tensor, start: size });
    size += 64 * Math.ceil(tensor.byteLength / 64);
  }
  const [model, copy] = [new SharedArrayBuffer(size), new SharedArrayBuffer(size)];
  for (const { tensor, start } of places) new Uint8Array(model, start, tensor.byteLength).set(tensor.bytes);

  const address = await inThread('serve', { memory: model, port: 0 });
  const port = Number(address.split(':')[1]);
  await Promise.all(Array.from({ length: threads - 1 }, () => inThread('serve', { memory: model, port })));

  const taken = new Int32Array(new SharedArrayBuffer(4));
  await Promise.all(
    Array.from({ length: threads }, () => inThread('pull', { memory: copy, address, taken })),
  );

  const same = places.filter(({ tensor, start }) => {
    const { dtype, shape, lod, byteLength } = tensor;
    return Tensor.wrap(new Uint8Array(copy, start, byteLength), shape, { dtype, lod }).equals(tensor);
  });
  console.log(
    `${same.length} of ${places.length} tensors arrived whole, through ${threads} threads at each end`,
  );
}

if (!isMainThread) parentPort.postMessage(await { serve, pull }[workerData.role](workerData));
else if (process.argv[2]) await main(...process.argv.slice(2));
else console.error('Usage: node transfer.js MODEL [THREADS]');
