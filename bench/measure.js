// What the benchmarks share.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { openTensorFile } from 'tensorwire/files';
import { root } from '../scripts/tools.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
export const rounded = (value) => Number(value.toPrecision(4));
export const peerFile = (name) => join(root, 'bench/peers', name);
export const script = (name, ...args) => [process.execPath, peerFile(name), ...args];

/** The size of each of a model's tensors, in floats. */
export async function sizesOf(model) {
  const file = await openTensorFile(model);
  await file.close();
  return file.entries.map(({ byteLength }) => Math.ceil(byteLength / 4));
}

/** User and system time of all its threads. Linux counts hundredths. */
export function cpuSeconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').replace(/.*\) /, '').split(' ');
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

export async function perSecond(action, seconds) {
  const start = performance.now();
  let count = 0;
  for (; performance.now() < start + 1000 * seconds; count++) await action(count);
  return (1000 * count) / (performance.now() - start);
}

/** Each contender's samples. The order turns each run, so that none always follows the same other. */
export async function interleaved(contenders, runs, sample) {
  const samples = contenders.map(() => []);
  for (let run = 0; run < runs; run++) {
    for (const index of contenders.keys()) {
      const turn = (index + run) % contenders.length;
      samples[turn].push(await sample(contenders[turn]));
    }
  }
  return samples;
}
