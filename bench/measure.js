// What the benchmarks share.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { openTensorFile } from 'tensorwire/files';
import { root } from '../scripts/tools.js';
import { peakResident, startServer } from '../test/support/processes.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
export const rounded = (value) => Number(value.toPrecision(4));
export const script = (file, ...args) => [process.execPath, join(root, 'bench/peers', file), ...args];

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

/**
 * One run of a fresh client. `value` is calls a second for empty calls, else GB/s. `cpu` is the seconds for a million
 * calls or a GB, and `peakMiB` the sum of the largest resident sizes, of the client and the processes in `others`.
 */
export async function measureClient(command, address, workload, seconds, others = []) {
  const { bytes, inFlight, action = 'push' } = workload;
  const words = [...command.slice(1), action, address, bytes, inFlight, seconds].map(String);
  const client = spawn(command[0], words, {
    stdio: ['pipe', 'pipe', 'inherit'],
    timeout: 60_000 + 2000 * seconds,
  });
  const closed = once(client, 'close');
  const total = (figure) => [client.pid, ...others].reduce((sum, pid) => sum + figure(pid), 0);
  const marks = [];
  for await (const line of createInterface(client.stdout)) {
    marks.push({ line, at: performance.now(), cpu: total(cpuSeconds), peakMiB: total(peakResident) / MiB });
    if (marks.length === 2) client.stdin.end();
  }
  if ((await closed)[0] !== 0) throw new Error(`${command.join(' ')} failed`);
  const [start, end] = marks;
  const [rate, p99Micros] = end.line.split(' ').map(Number);
  const value = bytes === 0 ? rate : (rate * bytes) / 1e9;
  const work = ((bytes === 0 ? rate / 1e6 : value) * (end.at - start.at)) / 1000;
  return { value, p99Micros, cpu: (end.cpu - start.cpu) / work, peakMiB: end.peakMiB };
}

/** One run on a fresh server and a fresh client, with the figures of both. */
export async function measure({ command, server: serverCommand = command }, workload, seconds) {
  const server = await startServer(serverCommand[0], [...serverCommand.slice(1), 'serve']);
  try {
    return await measureClient(command, server.address, workload, seconds, [server.child.pid]);
  } finally {
    await server.stop();
  }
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
