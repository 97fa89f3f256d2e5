// Usage: npm run fuzz:sabotage. Shows that the fuzzers can fail: each of several checks is removed in turn.
import { rmSync } from 'node:fs';
import { launch } from './engine/launch.js';
import { SABOTAGES } from './engine/sabotages.js';
import { setUp } from './engine/setup.js';

const SECONDS = 120;

setUp(['driver']);
let missed = 0;
for (const [name, { target, symptom }] of Object.entries(SABOTAGES)) {
  const env = { TENSORWIRE_SABOTAGE: name };
  const { failure, executions, input } = await launch(target, { seed: 1, seconds: SECONDS, env });
  if (symptom.test(failure ?? '')) {
    console.log(`caught  ${name} (${target}, after ${executions} executions)`);
    if (input) rmSync(input);
  } else {
    console.log(`MISSED  ${name} (${target})\n${failure ?? `nothing failed in ${SECONDS} s`}`);
    missed++;
  }
}
console.log(`${Object.keys(SABOTAGES).length - missed} passed, ${missed} failed`);
process.exitCode = missed > 0 ? 1 : 0;
