// Usage: npm run fuzz -- [TARGET]... [--seconds N] [--seed N] [--jobs N]
//        npm run fuzz -- TARGET --replay FILE
// With no --seconds, each target has a short, fixed number of executions from its seeds alone.
import { spawnSync } from 'node:child_process';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { fail } from '../scripts/tools.js';
import { launch, TARGETS } from './engine/launch.js';
import { BUILD, setUp } from './engine/setup.js';
import { countOption } from './support/options.js';

const text = { type: 'string' };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: text, seed: text, jobs: text, replay: text },
});
const names = positionals.length > 0 ? positionals : Object.keys(TARGETS);
const unknown = names.find((name) => !Object.hasOwn(TARGETS, name));
if (unknown) fail(`there is no target "${unknown}"; there are ${Object.keys(TARGETS).join(', ')}`);

async function replay([name, another], file) {
  if (another) fail('--replay takes one target');
  if (TARGETS[name].program === 'driver') {
    const { replayFile } = await import('./support/target.js');
    await replayFile(name, file);
  } else {
    setUp([name]);
    if (spawnSync(join(BUILD, name), [file], { stdio: 'inherit' }).status !== 0) process.exit(1);
  }
  console.log(`${file} passes`);
}

const totals = { passed: 0, failed: 0 };

async function fuzz(name, seed, seconds) {
  const budget = seconds ? { seconds, corpus: join(BUILD, 'corpus', name) } : { runs: TARGETS[name].runs };
  const result = await launch(name, { seed, ...budget });
  const figures = `${result.executions} executions, ${result.edges} edges, ${result.seconds.toFixed(0)} s`;
  console.log(`${result.failure ? 'FAIL' : 'ok  '} ${name} (${figures})`);
  totals[result.failure ? 'failed' : 'passed']++;
  if (!result.failure) return;
  console.log(result.failure);
  if (result.input) console.log(`To repeat it: npm run fuzz -- ${name} --replay ${result.input}`);
  process.exitCode = 1;
}

if (values.replay) {
  await replay(names, values.replay);
} else {
  const [seed, seconds] = [countOption(values, 'seed', 1), countOption(values, 'seconds')];
  const jobs = countOption(values, 'jobs', availableParallelism());
  setUp([...new Set(names.map((name) => TARGETS[name].program))]);
  const work = async () => {
    for (let name; (name = names.shift());) await fuzz(name, seed, seconds);
  };
  await Promise.all(Array.from({ length: jobs }, work));
  console.log(`${totals.passed} passed, ${totals.failed} failed`);
}
