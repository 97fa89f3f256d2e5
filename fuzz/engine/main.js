// Usage: node main.js TARGET CORPUS [libFuzzer's flags]. Makes a TypeScript target behave as a libFuzzer program.
import { writeFileSync } from 'node:fs';
import { createRequire, register } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { seeded } from '../../test/support/random.js';
import { BUILD } from './setup.js';

const [name, corpus, ...flags] = process.argv.slice(2);
const driver = createRequire(import.meta.url)(join(BUILD, 'driver.node'));

let taken = 0;
globalThis.takeCounters = (count) => new Uint8Array(driver.counters, (taken += count) - count, count);
register('./instrument.js', import.meta.url);

const { loadTarget } = await import('../support/target.js');
const { mutated } = await import('../support/mutation.js');
const target = await loadTarget(name);

const seeds = await target.seeds();
for (const [index, seed] of seeds.entries()) writeFileSync(join(corpus, `seed-${index}`), seed);
const dictionary = join(tmpdir(), 'dictionary');
const escaped = (word) => Buffer.from(word, 'latin1').toString('hex').replace(/../g, '\\x$&');
writeFileSync(dictionary, target.words.map((word) => `"${escaped(word)}"\n`).join(''));

// libFuzzer finds hangs with an alarm. Saving a file listens for that signal for a moment, which without a listener that
// stays would take libFuzzer's handler away, and leave the next alarm to end the process.
process.on('SIGALRM', () => {});
// A process that ends during a run, as Node's does on an uncaught error, makes libFuzzer save the input.
driver.start([name, `-dict=${dictionary}`, ...flags, corpus]);
for (let answer; ;) {
  const { input, seed } = driver.next(answer);
  answer = seed === undefined ? await target.run(input) : mutated(input, seeded(seed), driver.mutate);
}
