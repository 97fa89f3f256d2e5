// Usage: npm run bench -- [--json] [--runs 5] [--seconds 2] [--workload NAME]... [--peer NAME]...
// docs/benchmarks.md has the method.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { fail, root } from '../scripts/tools.js';
import { NO_PADDLE } from '../test/interop/paddle/environment.js';
import { lookupRuns } from './embedding.js';
import { encodeMicros } from './encode.js';
import { interleaved, KiB, measure, median, MiB, rounded, script } from './measure.js';

/** `target` is the least ratio to tuned brpc that we aim for. */
const WORKLOADS = [
  { name: 'empty-1', bytes: 0, inFlight: 1, target: 0.9 },
  { name: 'empty-64', bytes: 0, inFlight: 64, target: 0.9 },
  { name: '64KiB', bytes: 64 * KiB, inFlight: 8, target: 0.9 },
  { name: '1MiB', bytes: MiB, inFlight: 4, target: 1.3 },
  { name: '16MiB', bytes: 16 * MiB, inFlight: 2, target: 1.3 },
];

const program = (file) => join(root, 'build/Release', file);
const OURS = { name: 'tensorwire', command: script('tensorwire.js') };
const PEERS = [
  { name: 'grpc-js', command: script('grpc.js') },
  { name: 'brpc', command: [program('fluid_peer'), '--minloglevel=2'], needs: 'BRPC_ROOT' },
  {
    name: 'brpc-tuned',
    command: [program('fluid_peer_tcmalloc'), '--minloglevel=2', '--by_reference', '--bthread_concurrency=4'],
    needs: 'BRPC_ROOT and tcmalloc',
  },
];

function readOptions() {
  const options = {
    json: { type: 'boolean' },
    runs: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '2' },
    workload: { type: 'string', multiple: true },
    peer: { type: 'string', multiple: true },
  };
  try {
    const { values } = parseArgs({ options });
    if (!(values.runs >= 1 && values.seconds > 0)) throw new Error('--runs and --seconds must be above 0');
    return values;
  } catch (error) {
    return fail(error.message);
  }
}

function chosen(all, names) {
  const unknown = names?.find((name) => !all.some((item) => item.name === name));
  if (unknown) fail(`there is no ${unknown}; choose from ${all.map(({ name }) => name).join(', ')}`);
  return all.filter(({ name }) => names?.includes(name) ?? true);
}

function available({ name, command, needs }) {
  if (!needs || (process.env.BRPC_ROOT && existsSync(command[0]))) return true;
  console.error(`${name} is left out: it needs ${needs}`);
  return false;
}

async function compare(workload, peers, { runs, seconds, json }) {
  const all = [OURS, ...peers];
  const results = await interleaved(all, runs, (peer) => measure(peer, workload, seconds));
  const samples = new Map(all.map((peer, index) => [peer, results[index]]));
  const unit = workload.bytes === 0 ? 'calls/s' : 'GB/s';
  const ours = median(samples.get(OURS));
  const range = (peer) => [Math.min(...samples.get(peer)), Math.max(...samples.get(peer))].map(rounded);
  const row = (peer, note = '') =>
    `  ${peer.name.padEnd(11)}${String(rounded(median(samples.get(peer)))).padStart(8)} ${unit}  ${`(${range(peer).join(' to ')})`.padEnd(22)}${note}`;
  if (!json) console.log(`${workload.name}, ${workload.inFlight} in flight\n${row(OURS)}`);
  for (const peer of peers) {
    const theirs = median(samples.get(peer));
    const ratio = ours / theirs;
    const verdict =
      peer.name === 'brpc-tuned'
        ? `  target ${workload.target}x ${ratio >= workload.target ? 'met' : 'MISSED'}`
        : '';
    const result = {
      workload: workload.name,
      peer: peer.name,
      ours: rounded(ours),
      theirs: rounded(theirs),
      ratio: rounded(ratio),
      unit,
    };
    console.log(json ? JSON.stringify(result) : row(peer, `we are ${ratio.toFixed(2)}x${verdict}`));
  }
}

/** This has no peer, so with --json it goes to stderr and leaves stdout one kind of object. */
function compareEncoding({ runs, seconds, json }) {
  const sizes = [MiB, 1024 * MiB];
  const samples = Array.from({ length: runs }, () => sizes.map((bytes) => encodeMicros(bytes, seconds / 10)));
  const [small, large] = sizes.map((_, index) => median(samples.map((sample) => sample[index])));
  const within = Math.max(large / small, small / large) <= 2 ? 'met' : 'MISSED';
  const times = `1 MiB ${small.toFixed(2)} µs, 1 GiB ${large.toFixed(2)} µs`;
  console[json ? 'error' : 'log'](
    `encode: ${times}, ratio ${(large / small).toFixed(2)}  target within 2x ${within}`,
  );
}

/** The ratio is of CPU time, the server's over our client's. */
async function compareLookups({ runs, seconds, json }) {
  if (NO_PADDLE) return console.error(`embedding is left out: ${NO_PADDLE}`);
  const results = await lookupRuns(runs, seconds);
  const [keysPerSecond, ours, theirs] = ['keysPerSecond', 'ours', 'theirs'].map((key) =>
    rounded(median(results.map((result) => result[key]))),
  );
  const unit = 'CPU s a million keys';
  const ratio = rounded(theirs / ours);
  const text = `embedding: ${keysPerSecond} keys/s; ${unit}: our client ${ours}, Paddle's server ${theirs}, ratio ${ratio}  target 1x ${ratio > 1 ? 'met' : 'MISSED'}`;
  console.log(
    json
      ? JSON.stringify({ workload: 'embedding', peer: 'paddle-ps', ours, theirs, ratio, unit, keysPerSecond })
      : text,
  );
}

const options = readOptions();
const peers = chosen(PEERS, options.peer).filter(available);
for (const workload of chosen([...WORKLOADS, { name: 'encode' }, { name: 'embedding' }], options.workload)) {
  if (workload.name === 'encode') compareEncoding(options);
  else if (workload.name === 'embedding') await compareLookups(options);
  else await compare(workload, peers, options);
}
