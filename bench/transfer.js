// Shared memory against our own TCP, and prefetching against asking in turn. Each gives `{ ours, theirs }` samples.
import { Tensor } from 'tensorwire';
import { connect, prefetch, workerSource } from 'tensorwire/transfer';
import { startServer } from '../test/support/processes.js';
import { interleaved, measure, MiB, script } from './measure.js';

const [SHM, TCP] = [script('tensorwire.js', '--shm'), script('tensorwire.js')].map((command) => ({
  command,
}));

export const shmAgainstTcp = (workload, { runs, seconds }) =>
  interleaved([SHM, TCP], runs, (peer) => measure(peer, workload, seconds));

async function perSecond(action, seconds) {
  const start = performance.now();
  let count = 0;
  for (; performance.now() < start + 1000 * seconds; count++) await action(count);
  return (1000 * count) / (performance.now() - start);
}

/** Round trips a second. The far end reads the tensor's last byte, which is checked. */
async function pipeTrips(options, tensor, seconds) {
  const [file, ...args] = script('pipe.js');
  const server = await startServer(file, args);
  const pipe = connect(server.address, options);
  const trip = async (count) => {
    if (tensor) tensor.data[tensor.size - 1] = count;
    const [, { metadata }] = await Promise.all([pipe.write({ tensors: tensor && [tensor] }), pipe.receive()]);
    if (metadata !== `${tensor?.data.at(-1)}`) throw new Error('another byte came back');
  };
  try {
    await perSecond(trip, seconds / 2);
    return await perSecond(trip, seconds);
  } finally {
    await pipe.close();
    await server.stop();
  }
}

export const pipeRoundTrips = ({ runs, seconds }) =>
  interleaved([true, false], runs, (sharedMemory) => pipeTrips({ sharedMemory }, undefined, seconds));

export async function handovers({ runs, seconds }) {
  const tensors = [1024 * MiB, MiB].map((size) => Tensor.zeros('uint8', [size], { shared: true }));
  for (const tensor of tensors) tensor.data.fill(1);
  const samples = await interleaved(tensors, runs, (tensor) =>
    pipeTrips({ sharedMemory: true }, tensor, seconds),
  );
  for (const tensor of tensors) tensor.dispose();
  return samples;
}

/** Items a second from eight worker threads that each wait 10 ms an item. */
export async function prefetching({ runs, seconds }) {
  const sources = Array.from({ length: 8 }, () =>
    workerSource(new URL('peers/slow-source.js', import.meta.url)),
  );
  const ahead = async () => {
    const iterator = prefetcher[Symbol.asyncIterator]();
    for (let count = 0; count < sources.length; count++) await iterator.next();
    return perSecond(() => iterator.next(), seconds).finally(() => prefetcher.reset());
  };
  const inTurn = async () => {
    const iterators = sources.map(({ items }, index) =>
      items({ index, count: 8, epoch: 0, seed: 0, signal: new AbortController().signal }),
    );
    for (const iterator of iterators) await iterator.next();
    return perSecond((count) => iterators[count % 8].next(), seconds);
  };
  const prefetcher = prefetch(sources);
  return interleaved([ahead, inTurn], runs, (sample) => sample()).finally(() => prefetcher.terminate());
}
