// Usage: npm run fuzz:soak -- [--seconds N] [--seed N]
// Ends calls in every rude way, round after round, and checks that nothing piles up in this process. The script
// fixes glibc's threshold for mmap, or what it keeps of the buffers that Node's HTTP has freed would look like growth.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { memoryStats, setPoolLimit } from 'tensorwire';
import { seeded } from '../test/support/random.js';
import { scratchPath } from './support/files.js';
import { MISHAPS, startServers } from './support/mishaps.js';
import { countOption } from './support/options.js';

const MiB = 2 ** 20;
const SAMPLES = 20;
/** How much higher the last quarter of the samples may be than the second. The first is for warming up. */
const MAX_GROWTH = { heap: 2 * MiB, resident: 24 * MiB };

const { values } = parseArgs({ options: { seconds: { type: 'string' }, seed: { type: 'string' } } });
const [seconds, random] = [countOption(values, 'seconds', 600), seeded(countOption(values, 'seed', 1))];

const descriptors = () => readdirSync('/proc/self/fd').length;
const counts = Object.fromEntries(Object.keys(MISHAPS).map((name) => [name, 0]));

/** A worker costs as much as hundreds of the others. */
const TURNS = Object.keys(MISHAPS).flatMap((name) => Array(name === 'terminateWorker' ? 1 : 16).fill(name));

async function round(milliseconds) {
  const { addresses, stop } = await startServers(scratchPath('soak'));
  const end = performance.now() + milliseconds;
  const work = async () => {
    do {
      const name = random.pick(TURNS);
      await MISHAPS[name](random.pick(addresses), random);
      counts[name]++;
    } while (performance.now() < end);
  };
  await Promise.all([work(), work(), work(), work()]);
  await stop();
}

/** A tensor whose buffer was taken away is freed only by the collector. */
async function settle() {
  for (let turn = 0; turn < 4; turn++) {
    globalThis.gc();
    await sleep(25);
  }
  const { liveBlocks, sharedBytes, poolLimit } = memoryStats();
  // Empties the pool, which has a bound of its own.
  for (const limit of [0, poolLimit]) setPoolLimit(limit);
  const { heapUsed: heap, rss } = process.memoryUsage();
  return { liveBlocks, sharedBytes, descriptors: descriptors(), heap, resident: rss };
}

// Node opens a few descriptors of its own on first use.
await round(1000);
const start = await settle();
const samples = [];
while (samples.length < SAMPLES) {
  await round((1000 * seconds) / SAMPLES);
  const sample = await settle();
  samples.push(sample);
  console.log(JSON.stringify(sample));
  assert.deepEqual([sample.liveBlocks, sample.sharedBytes], [0, 0], 'a block is still alive');
  assert.ok(sample.descriptors <= start.descriptors, 'a descriptor is still open');
}

console.log(JSON.stringify(counts));
for (const [measure, most] of Object.entries(MAX_GROWTH)) {
  const [early, late] = [samples.slice(5, 10), samples.slice(15)].map(
    (quarter) => quarter.map((sample) => sample[measure]).sort((a, b) => a - b)[2],
  );
  console.log(`${measure}: ${(early / MiB).toFixed(1)} MiB, then ${(late / MiB).toFixed(1)} MiB`);
  assert.ok(late - early <= most, `${measure} memory is growing`);
}
