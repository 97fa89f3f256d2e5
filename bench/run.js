// Usage: npm run bench -- [--json] [--runs 5] [--seconds 2] [--workload NAME]... [--peer NAME]... [--all]
//   [--warm-up 5] [--congestion reno]
// docs/benchmarks.md has the method.
import { parseArgs } from 'node:util';
import { fail } from '../scripts/tools.js';
import { BESIDE } from './beside.js';
import { CALLS, MORE_CALLS } from './calls.js';
import { CODECS } from './codecs.js';
import { EMBEDDING } from './embedding.js';
import { INFERENCE } from './inference.js';
import { interleaved, median, rounded } from './measure.js';
import { network } from './networks.js';
import { RDMA } from './rdma.js';
import { TRANSFER } from './transfer.js';

// A workload is `{ name, unit, ours, peers }`, or has `samples` that measures all sides at once, on its `network` if it names one.
// `ours` and each peer's `sample` take the seconds, and give a `value`, higher when faster, beside any other figures. A peer may
// have a `target` for the ratio, and a workload or a peer a reason why it is `missing`.
const MAIN = [...CALLS, BESIDE, ...CODECS, EMBEDDING, ...TRANSFER, ...RDMA, ...INFERENCE];
const ALL = [...MAIN, ...MORE_CALLS];

function readOptions() {
  const options = {
    all: { type: 'boolean' },
    congestion: { type: 'string' },
    json: { type: 'boolean' },
    runs: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '2' },
    'warm-up': { type: 'string', default: '5' },
    workload: { type: 'string', multiple: true },
    peer: { type: 'string', multiple: true },
  };
  try {
    const { values } = parseArgs({ options });
    if (!(values.runs >= 1 && values.seconds > 0 && values['warm-up'] > 0))
      throw new Error('--runs, --seconds and --warm-up must be above 0');
    checkNames(values.workload, ALL);
    checkNames(
      values.peer,
      ALL.flatMap(({ peers }) => peers),
    );
    return {
      ...values,
      runs: Number(values.runs),
      seconds: Number(values.seconds),
      warmUp: Number(values['warm-up']),
    };
  } catch (error) {
    return fail(error.message);
  }
}

function checkNames(given, all) {
  const known = new Set(all.map(({ name }) => name));
  const unknown = given?.find((name) => !known.has(name));
  if (unknown) throw new Error(`there is no ${unknown}; choose from ${[...known].join(', ')}`);
}

const told = new Set();
function available({ name, missing }) {
  if (missing && !told.has(name)) console.error(`${name} is left out: ${missing}`);
  if (missing) told.add(name);
  return !missing;
}

const rangeOf = (values) => [Math.min(...values), Math.max(...values)].map(rounded);

/** The median of each figure, and the range of the values. */
function summary(samples) {
  const of = (key) => samples.map((sample) => sample[key]);
  const medians = Object.keys(samples[0]).map((key) => [key, rounded(median(of(key)))]);
  return { ...Object.fromEntries(medians), range: rangeOf(of('value')) };
}

function row(name, { value, range, ...more }, unit, note = '') {
  const figures = Object.entries(more).map((pair) => pair.join(' '));
  const spread = `(${range.join(' to ')})`.padEnd(22);
  return `  ${name.padEnd(13)}${String(value).padStart(8)} ${unit}  ${spread}${note.padEnd(50)}${figures.join(', ')}`;
}

async function compare(workload, peers, options, ends) {
  const { name, unit } = workload;
  const contenders = [workload.ours, ...peers.map(({ sample }) => sample)];
  const samples = await (workload.samples?.(options, peers, ends) ??
    interleaved(contenders, options.runs, (sample) => sample(options.seconds)));
  const [ours, ...others] = samples.map(summary);
  const where = ends ? `, with both sides on ${workload.network}: ${ends.settings}` : '';
  if (!options.json) console.log(`${name}${where}\n${row('tensorwire', ours, unit).trimEnd()}`);
  for (const [index, { name: peer, target }] of peers.entries()) {
    const theirs = others[index];
    const ratios = samples[0].map(({ value }, run) => value / samples[index + 1][run].value);
    const [ratio, range] = [rounded(median(ratios)), rangeOf(ratios)];
    const spread = range.map((end) => end.toFixed(2)).join(' to ');
    const verdict = target ? `  target ${target}x ${ratio >= target ? 'met' : 'MISSED'}` : '';
    const result = {
      workload: name,
      peer,
      ours: ours.value,
      theirs: theirs.value,
      ratio,
      range,
      unit,
      target,
    };
    console.log(
      options.json
        ? JSON.stringify({ ...result, kernel: ends?.settings, details: { ours, theirs } })
        : row(peer, theirs, unit, `we are ${ratio.toFixed(2)}x (${spread})${verdict}`).trimEnd(),
    );
  }
}

const options = readOptions();
const workloads = options.workload
  ? ALL.filter(({ name }) => options.workload.includes(name))
  : options.all
    ? ALL
    : MAIN;
for (const workload of workloads.filter(available)) {
  const peers = workload.peers.filter(({ name }) => options.peer?.includes(name) ?? true).filter(available);
  const ends = workload.network && (await network(workload.network, options.congestion));
  if (peers.length === 0 || !available({ name: `the network ${workload.network}`, ...ends })) continue;
  for (const peer of peers) peer.setUp?.();
  await compare(workload, peers, options, ends);
}
