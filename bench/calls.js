// Calls over loopback TCP between two processes.
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { root } from '../scripts/tools.js';
import { KiB, measure, MiB, script, sizesOf } from './measure.js';

function brpcPeer(name, program, needs, ...flags) {
  const file = join(root, 'build/Release', program);
  const missing = process.env.BRPC_ROOT && existsSync(file) ? undefined : `it needs ${needs}`;
  return { name, missing, command: [file, '--minloglevel=2', `--max_body_size=${512 * MiB}`, ...flags] };
}

export const tensorwire = (...flags) => ({ command: script('tensorwire.js', ...flags) });
export const TUNED = brpcPeer(
  'brpc-tuned',
  'fluid_peer_tcmalloc',
  'BRPC_ROOT and tcmalloc',
  '--by_reference',
  '--bthread_concurrency=4',
);
const PLAIN = brpcPeer('brpc', 'fluid_peer', 'BRPC_ROOT');
const GRPC = { name: 'grpc-js', command: script('grpc.js'), target: 10 };

export function calls(name, load, ours, ...peers) {
  const sampler = (peer) => (seconds) => measure(peer, load, seconds);
  const unit = load.bytes === 0 ? 'calls/s' : 'GB/s';
  const contenders = peers.map((peer) => ({ ...peer, sample: sampler(peer) }));
  return { name, unit, missing: ours.missing, ours: sampler(ours), peers: contenders };
}

/** The last number is the least ratio to tuned brpc that we aim for. */
const TABLE = [
  ['empty-1', 0, 1, 1.2],
  ['empty-64', 0, 64, 1.5],
  ['64KiB', 64 * KiB, 8, 1.5],
  ['1MiB', MiB, 4, 2],
  ['16MiB', 16 * MiB, 2, 2],
];
export const LOADS = Object.fromEntries(TABLE.map(([name, bytes, inFlight]) => [name, { bytes, inFlight }]));

/** A model through the store, against the same bytes as one variable in one call. */
async function wholeModel(model, suffix, action) {
  const bytes = model ? 4 * (await sizesOf(model)).reduce((sum, size) => sum + size) : 0;
  const ours = {
    command: script('store.js', `--model=${model}`),
    missing: !model && 'it needs TENSORWIRE_MODELS',
  };
  const oneTensor = { ...tensorwire(), name: 'one-tensor', target: 0.9 };
  return calls(
    `${action === 'push' ? '' : 'fetch-'}model${suffix}`,
    { bytes, inFlight: 1, action },
    ours,
    oneTensor,
  );
}

/** `model` is the first of TENSORWIRE_MODELS, `model-2` the second, and so on. */
const MODELS = (process.env.TENSORWIRE_MODELS ?? '')
  .split(delimiter)
  .flatMap((model, index) =>
    ['push', 'fetch'].map((action) => wholeModel(model, index === 0 ? '' : `-${index + 1}`, action)),
  );

const TUNED_GRPC = { ...TUNED, name: 'brpc-grpc', command: [...TUNED.command, '--protocol=h2:grpc'] };
const GRPC_TARGETS = { 'empty-1': 1.5, 'empty-64': 1.5, '1MiB': 3, '16MiB': 3 };

export const CALLS = [
  ...TABLE.map(([name, , , target]) =>
    calls(name, LOADS[name], tensorwire(), GRPC, PLAIN, { ...TUNED, target }),
  ),
  ...TABLE.slice(2).map(([name, , , target]) =>
    calls(`${name}-lent`, LOADS[name], tensorwire('--lend'), { ...TUNED, target }),
  ),
  ...Object.entries(GRPC_TARGETS).map(([name, target]) =>
    calls(`grpc-${name}`, LOADS[name], { command: script('own-proto.js') }, { ...GRPC, target }, TUNED_GRPC),
  ),
  ...(await Promise.all(MODELS)),
];

const fetching = (name) => ({ ...LOADS[name], action: 'fetch' });
const mixed = (client, server) => ({
  command: client.command,
  server: server.command,
  missing: TUNED.missing,
});

/** These have no target. */
export const MORE_CALLS = [
  calls('256MiB', { bytes: 256 * MiB, inFlight: 1 }, tensorwire(), TUNED),
  ...['1MiB', '16MiB'].map((name) => calls(`fetch-${name}`, fetching(name), tensorwire(), TUNED)),
  calls('fetch-1MiB-undisposed', fetching('1MiB'), tensorwire('--forget'), TUNED),
  ...['empty-64', '1MiB'].flatMap((name) => [
    calls(`${name}-to-brpc`, LOADS[name], mixed(tensorwire(), TUNED), TUNED),
    calls(`${name}-from-brpc`, LOADS[name], mixed(TUNED, tensorwire()), TUNED),
  ]),
];
