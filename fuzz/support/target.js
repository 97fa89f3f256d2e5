// A file of targets/ exports `routes` and a dictionary, `words`. An input's first byte is the index of its route, so
// new routes go last. A route has `seeds()`, and `check(bytes, random)`, which throws if a promise of ours is broken.
// A `live` route uses sockets, and is not timed.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { memoryStats } from 'tensorwire';
import { filesUnder, root } from '../../scripts/tools.js';
import { seeded } from '../../test/support/random.js';
import { stretched } from './mutation.js';

const STRETCH_ONE_IN = 64;
const STRETCHED_SIZE = 128 * 1024;
/** Below this, a ratio of times is noise. */
const SLOW_MS = 300;
/** Four times the bytes take 4 times as long if the work is linear, and 16 times if it is quadratic. */
const MAX_GROWTH = 10;

/** Processor time, which other work on the machine leaves alone. */
async function cost(action) {
  const start = process.cpuUsage();
  await action();
  return process.cpuUsage(start).user / 1000;
}

/** Short inputs cannot show quadratic work, so a part of this one is repeated until they can. */
async function checkGrowth(route, bytes, seed) {
  const costAt = (size) => {
    const longer = stretched(bytes, seeded(seed), size);
    return cost(() => route.check(longer, seeded(seed)));
  };
  let [short, long] = [];
  for (let attempt = 0; attempt < 3; attempt++) {
    long = await costAt(STRETCHED_SIZE);
    if (long < SLOW_MS) return;
    short = await costAt(STRETCHED_SIZE / 4);
    if (long < MAX_GROWTH * short) return;
  }
  assert.fail(
    `stretched to ${STRETCHED_SIZE} bytes it takes ${long} ms, and to a quarter of that ${short} ms`,
  );
}

export const FINDINGS = 'test/fixtures/findings';

export async function loadTarget(name) {
  const { routes, words } = await import(`../targets/${name}.js`);
  const list = Object.entries(routes);
  return {
    words,

    async seeds() {
      const inputs = filesUnder([join(FINDINGS, name)]).map((file) => readFileSync(join(root, file)));
      for (const [index, [, route]] of list.entries())
        for (const seed of await route.seeds())
          inputs.push(Buffer.concat([Buffer.of(index), Buffer.from(seed)]));
      return inputs;
    },

    /** Every choice that it makes follows from the input, so a saved input repeats its run. */
    async run(input) {
      const [routeName, route] = list[input[0]] ?? [];
      if (route === undefined) return;
      const [bytes, seed] = [input.subarray(1), crc32(input)];
      const { liveBlocks } = memoryStats();
      try {
        await route.check(bytes, seeded(seed));
        if (!route.live && seed % STRETCH_ONE_IN === 0) await checkGrowth(route, bytes, seed);
        assert.ok(memoryStats().liveBlocks <= liveBlocks, 'a block is still alive');
      } catch (cause) {
        throw new Error(`the route "${routeName}" of ${name} fails: ${cause.message}`, { cause });
      }
    },
  };
}

export async function replayFile(name, path) {
  await (await loadTarget(name)).run(readFileSync(path));
}
