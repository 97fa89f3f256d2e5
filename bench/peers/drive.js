// The steps that every JavaScript peer takes. drive.h and drive.py take the same ones in their languages.
import { randomFillSync } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';

/** Of the last million calls. An array that grew would put its own collections into the figures. */
const latencies = new Float32Array(1 << 20);

async function lane(action, index, run) {
  for (let now = performance.now(); now < run.end;) {
    await action(index);
    latencies[run.count++ % latencies.length] = -(now - (now = performance.now()));
  }
}

/** The number of calls, the seconds that they took, and their 99th percentile in microseconds. */
export async function repeat(action, inFlight, seconds) {
  const start = performance.now();
  const run = { end: start + seconds * 1000, count: 0 };
  await Promise.all(Array.from({ length: inFlight }, (_, index) => lane(action, index, run)));
  const elapsed = (performance.now() - start) / 1000;
  const sorted = latencies.subarray(0, run.count).sort();
  return [run.count, elapsed, 1000 * sorted[Math.floor(0.99 * sorted.length)]];
}

/**
 * Runs the command line `[--NAME=VALUE]... serve HOST BYTES`, or `push`, `fetch` or `echo` with `ADDRESS BYTES IN_FLIGHT`.
 * `serve(host)` gives an address. `connect(address, values)` gives the actions, `contents` and `close`; no values means an
 * empty call. A client prints `ready`, and answers each line of its input, which is seconds, with what `repeat` gives.
 * When the input ends, it checks the contents that those calls have left.
 */
export async function drive({ serve, connect, allocate = (count) => new Float32Array(count) }) {
  const { values: flags, positionals } = parseArgs({ strict: false });
  const [role, address, ...numbers] = positionals;
  if (role === 'serve') {
    console.log(`listening on ${await serve(address, flags)}`);
    return;
  }
  const [bytes, inFlight] = numbers.map(Number);
  const values = randomFillSync(allocate(bytes / 4, flags));
  const client = await connect(address, bytes > 0 ? values : undefined, flags);
  if (role === 'fetch') await client.push(0);
  console.log('ready');
  for await (const seconds of createInterface(process.stdin))
    console.log((await repeat(client[role], inFlight, Number(seconds))).join(' '));
  if (bytes > 0 && !Buffer.from(values.buffer).equals(await client.contents(role)))
    throw new Error('other bytes came back');
  client.close();
}
