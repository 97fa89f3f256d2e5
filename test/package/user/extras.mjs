// What a bundle cannot do by itself alone. Each line of its output is a result or an error.
import { Tensor } from 'tensorwire';
import { readTensors } from 'tensorwire/files';
import { InferenceServer } from 'tensorwire/inference';
import { StoreServer } from 'tensorwire/store';
import { prefetch, workerSource } from 'tensorwire/transfer';

async function npz() {
  return (await readTensors(process.argv[2], { onWarning() {} })).size;
}

async function servers() {
  for (const server of [new InferenceServer(), new StoreServer()]) {
    await server.listen();
    await server.close();
  }
  return 'served';
}

async function worker() {
  const items = prefetch([workerSource('source.mjs')]);
  try {
    for await (const item of items) return item;
  } finally {
    await items.terminate();
  }
}

const shared = async () => Tensor.zeros('int8', [1], { shared: true }).byteLength;

(async () => {
  for (const step of [npz, servers, worker, shared])
    console.log(await step().catch(({ message }) => message));
})();
