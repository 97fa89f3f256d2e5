// Usage: beside.js serve HOST, or beside.js ADDRESS SECONDS WARM_UP. Times small calls on one channel, first alone and then beside
// the pushes of a model of 512 MiB. It prints both 99th percentiles, and the 99th percentile and the median of a
// range's time, in microseconds.
import { Tensor } from 'tensorwire';
import { loadProto } from 'tensorwire/rpc';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { MiB } from '../measure.js';
import { repeat } from './drive.js';

const service = loadProto(new URL('bench.proto', import.meta.url)).service('Batches');
const [address, argument, warmUp] = process.argv.slice(2);

if (address === 'serve') {
  const server = new StoreServer().addService(service, { Push: () => ({ message: {} }) });
  console.log(`listening on ${(await server.listen({ host: argument })).address}`);
} else {
  const client = new StoreClient(address, { sharedMemory: false });
  const { Push } = client.client(service);
  const p99 = async (seconds = Number(argument)) => (await repeat(() => Push({ name: 'w' }), 1, seconds))[2];
  const model = Array.from({ length: 8 }, (_, index) => [
    `w${index}`,
    Tensor.wrap(new Float32Array(16 * MiB).fill(index)),
  ]);
  await client.push('model', model);
  await p99(Number(warmUp));
  const alone = await p99();

  const ranges = [];
  let besideMicros;
  const measured = p99().then((micros) => (besideMicros = micros));
  while (besideMicros === undefined) {
    let last = performance.now();
    await client.push('model', model, {
      onProgress: () => ranges.push(-1000 * (last - (last = performance.now()))),
    });
  }
  ranges.sort((a, b) => a - b);
  console.log(alone, await measured, ranges[Math.floor(0.99 * ranges.length)], ranges[ranges.length >> 1]);
  client.close();
}
