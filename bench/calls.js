// Calls over TCP between two processes.
import { delimiter } from 'node:path';
import { GRPC, LOOP, PLAIN, tensorwire, TRANSFER_LIBRARIES, TUNED, withFlags } from './contenders.js';
import { KiB, MiB, script, sizesOf } from './measure.js';
import { races } from './race.js';

/** A load has `bytes` and `inFlight`, and may have an `action` or a `network`, or be `cold`. */
export function calls(name, load, ours, ...peers) {
  return {
    name,
    unit: load.bytes === 0 ? 'calls/s' : 'GB/s',
    network: load.network ?? 'loopback',
    missing: ours.missing,
    peers,
    samples: (options, chosen, ends) => races([ours, ...chosen], load, options, ends),
  };
}

export const LOADS = {
  'empty-1': { bytes: 0, inFlight: 1 },
  'empty-64': { bytes: 0, inFlight: 64 },
  '64KiB': { bytes: 64 * KiB, inFlight: 8 },
  '1MiB': { bytes: MiB, inFlight: 4 },
  '16MiB': { bytes: 16 * MiB, inFlight: 2 },
};
const SIZES = ['64KiB', '1MiB', '16MiB'];
const OURS = tensorwire();
const aim = (peer, target) => ({ ...peer, target });
const load = (name, more) => ({ ...LOADS[name], ...more });
/** Gives the workload of a size for pushing and for fetching. */
const bothWays = (workload) => [workload('', { action: 'push' }), workload('fetch-', { action: 'fetch' })];

const TENSOR_PEERS = [
  aim(LOOP, 0.9),
  aim(TUNED, 1),
  ...[PLAIN, GRPC, ...TRANSFER_LIBRARIES].map((peer) => aim(peer, 1)),
];
const NO_SPIN = { command: ['TENSORWIRE_SPIN=0', ...OURS.command] };

const MAIN = [
  calls('empty-1', LOADS['empty-1'], OURS, aim(TUNED, 2.5), PLAIN, GRPC),
  calls('empty-64', LOADS['empty-64'], OURS, aim(TUNED, 3), PLAIN, GRPC),
  calls('empty-1-no-spin', LOADS['empty-1'], NO_SPIN, aim(TUNED, 1)),
  ...SIZES.flatMap((size) =>
    bothWays((prefix, way) => calls(prefix + size, load(size, way), OURS, ...TENSOR_PEERS)),
  ),
  ...Object.entries({ '': [], '-large-heap': ['--heap'] }).flatMap(([suffix, flags]) =>
    SIZES.map((size) =>
      calls(
        `undisposed-${size}${suffix}`,
        load(size, { action: 'fetch' }),
        tensorwire('--forget', ...flags),
        {
          ...aim(tensorwire(...flags), 0.8),
          name: 'disposing',
        },
      ),
    ),
  ),
];

const GRPC_FLAG = '--protocol=h2:grpc';
const OVER_GRPC = Object.entries({ 'empty-1': 1.5, 'empty-64': 1.5, '1MiB': 3, '16MiB': 3 }).map(
  ([name, target]) =>
    calls(`grpc-${name}`, LOADS[name], tensorwire(GRPC_FLAG), aim(GRPC, target), {
      ...withFlags(TUNED, GRPC_FLAG),
      name: 'brpc-grpc',
    }),
);

/** A model through the store, against the same bytes as one tensor in one call. `model-2` is the second, and so on. */
const MODELS = (process.env.TENSORWIRE_MODELS ?? '').split(delimiter).map(async (model, index) => {
  const bytes = model ? 4 * (await sizesOf(model)).reduce((sum, size) => sum + size) : 0;
  const ours = {
    command: script('store.js', `--model=${model}`),
    missing: !model && 'it needs TENSORWIRE_MODELS',
  };
  return bothWays((prefix, way) =>
    calls(`${prefix}model${index === 0 ? '' : `-${index + 1}`}`, { bytes, inFlight: 1, ...way }, ours, {
      ...aim(OURS, 0.9),
      name: 'one-tensor',
    }),
  );
});

export const CALLS = [...MAIN, ...OVER_GRPC, ...(await Promise.all(MODELS)).flat()];

const baselines = (name) => (LOADS[name].bytes > 0 ? [TUNED, LOOP] : [TUNED]);
const mixed = (client, server) => ({ ...TUNED, command: client.command, server: server.command });
const NO_ADDON = { command: ['NODE_OPTIONS=--no-addons', ...OURS.command] };
const MANY = '--clients=64';

/** These have no target. */
export const MORE_CALLS = [
  ...['veth', 'delayed'].flatMap((network) =>
    Object.keys(LOADS).map((name) =>
      calls(`${network}-${name}`, load(name, { network }), OURS, ...baselines(name)),
    ),
  ),
  ...SIZES.map((size) => calls(`echo-${size}`, load(size, { action: 'echo' }), OURS, TUNED)),
  ...['empty-64', '64KiB', '1MiB'].map((name) =>
    calls(`clients-${name}`, load(name, { inFlight: 64 }), tensorwire(MANY), withFlags(TUNED, MANY)),
  ),
  ...Object.keys(LOADS).map((name) => calls(`cold-${name}`, load(name, { cold: true }), OURS, TUNED)),
  ...SIZES.map((size) => calls(`${size}-lent`, LOADS[size], tensorwire('--lend'), ...baselines(size))),
  ...Object.keys(LOADS).map((name) =>
    calls(`no-addon-${name}`, LOADS[name], NO_ADDON, { ...OURS, name: 'addon' }),
  ),
  calls('256MiB', { bytes: 256 * MiB, inFlight: 1 }, OURS, TUNED, LOOP),
  ...['empty-64', '1MiB'].flatMap((name) => [
    calls(`${name}-to-brpc`, LOADS[name], mixed(OURS, TUNED), TUNED),
    calls(`${name}-from-brpc`, LOADS[name], mixed(TUNED, OURS), TUNED),
  ]),
];
