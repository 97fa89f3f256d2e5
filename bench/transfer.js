// Shared memory against our own TCP, and prefetching against asking in turn.
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { connect, prefetch, workerSource } from 'tensorwire/transfer';
import { startServer } from '../test/support/processes.js';
import { calls, LOADS } from './calls.js';
import { tensorwire } from './contenders.js';
import { interleaved, MiB, perSecond, script } from './measure.js';

const PAUSE_MS = 20;

/** Round trips a second. The far end reads the tensor's last byte, which is checked. */
async function pipeTrips(tensor, seconds, measure) {
  const [file, ...args] = script('pipe.js');
  const server = await startServer(file, args);
  const pipe = connect(server.address);
  const trip = async (count) => {
    tensor.data[tensor.size - 1] = count;
    const [, { metadata }] = await Promise.all([pipe.write({ tensors: [tensor] }), pipe.receive()]);
    if (metadata !== `${tensor.data.at(-1)}`) throw new Error('another byte came back');
  };
  try {
    await perSecond(trip, seconds / 2);
    return { value: await measure(trip, seconds) };
  } finally {
    await pipe.close();
    await server.stop();
  }
}

/** One over the mean time of a trip, with the pause after each left out. */
async function withPauses(trip, seconds) {
  let [busy, count] = [0, 0];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; await sleep(PAUSE_MS)) {
    const start = performance.now();
    await trip(count++);
    busy += performance.now() - start;
  }
  return (1000 * count) / busy;
}

const handover = (size, measure) => async (seconds) => {
  const tensor = Tensor.zeros('uint8', [size], { shared: true });
  tensor.data.fill(1);
  return pipeTrips(tensor, seconds / 2, measure).finally(() => tensor.dispose());
};

/** Items a second from eight worker threads that each wait 10 ms an item. */
async function prefetching({ runs, seconds }) {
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
  return interleaved([ahead, inTurn], runs, async (sample) => ({ value: await sample() })).finally(() =>
    prefetcher.terminate(),
  );
}

const overShm = (name, target) =>
  calls(`shm-${name}`, LOADS[name], tensorwire('--shm'), { ...tensorwire(), name: 'our-tcp', target });

export const TRANSFER = [
  overShm('16MiB', 2),
  overShm('empty-1', 3),
  ...Object.entries({ 'handover-1GiB': perSecond, 'handover-1GiB-paused': withPauses }).map(
    ([name, measure]) => ({
      name,
      unit: 'round trips/s',
      ours: handover(1024 * MiB, measure),
      peers: [{ name: '1MiB', target: 0.5, sample: handover(MiB, measure) }],
    }),
  ),
  { name: 'prefetch', unit: 'items/s', samples: prefetching, peers: [{ name: 'in-turn', target: 7 }] },
];
