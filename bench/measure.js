// What the benchmarks share.
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { root } from '../scripts/tools.js';
import { startServer } from '../test/support/processes.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
export const rounded = (value) => Number(value.toPrecision(4));
export const script = (file, ...args) => [process.execPath, join(root, 'bench/peers', file), ...args];

/** One run on a fresh server and a fresh client: calls a second for empty calls, else GB/s. */
export async function measure({ command: [file, ...args] }, { bytes, inFlight }, seconds) {
  const server = await startServer(file, [...args, 'serve']);
  try {
    const words = [...args, 'bench', server.address, bytes, inFlight, seconds].map(String);
    const rate = Number(
      (await promisify(execFile)(file, words, { timeout: 60_000 + 2000 * seconds })).stdout,
    );
    return bytes === 0 ? rate : (rate * bytes) / 1e9;
  } finally {
    await server.stop();
  }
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
