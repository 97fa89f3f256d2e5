// Pushes over RDMA between two processes on one card, against bare writes of the same size and against our own TCP.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { rdmaObstacle, surveyRdma } from '../dist/transport/rdma/devices.js';
import { hasCommand } from '../scripts/tools.js';
import { freePort } from '../test/support/network.js';
import { run } from '../test/support/processes.js';
import { calls, LOADS } from './calls.js';
import { tensorwire } from './contenders.js';
import { MiB } from './measure.js';
import { race } from './race.js';

/** The most that we write at once. */
const LARGEST_WRITE = 4 * MiB;
const ours = { ...tensorwire('--rdma'), missing: rdmaObstacle({})?.message };

/** perftest's figure in GB/s, on the port and GID that we choose too. */
async function bareWrites({ bytes, inFlight }, seconds) {
  const { device, port, gids } = surveyRdma().ports.find(({ active }) => active);
  const words = [
    ...['-d', device, '-i', port, '-x', gids.at(-1).index, '-p', await freePort()],
    ...['-s', Math.min(bytes, LARGEST_WRITE), '-t', inFlight, '-Q', 1, '-D', Math.max(4, Math.ceil(seconds))],
    ...['-F', '--report_gbits', '--output=bandwidth'],
  ].map(String);
  const server = spawn('ib_write_bw', words, { stdio: 'ignore', timeout: 60_000 + 2000 * seconds });
  const closed = once(server, 'close');
  try {
    // Its server does not say when it listens.
    for (;;) {
      await sleep(500);
      const { code, stdout, stderr } = await run('ib_write_bw', [...words, '127.0.0.1']);
      const gigabits = Number(stdout.trim().split('\n').at(-1));
      if (code === 0 && gigabits > 0) return { value: gigabits / 8 };
      if (server.exitCode !== null || server.killed)
        throw new Error(`ib_write_bw failed: ${stdout}${stderr}`);
    }
  } finally {
    server.kill();
    await closed;
  }
}

export const RDMA = ['empty-1', '64KiB', '1MiB', '16MiB'].map((name) => {
  const load = { ...LOADS[name], network: 'host' };
  const alone = (contender) => async (seconds) => (await race([contender], load, { seconds }))[0];
  const peers = [{ name: 'our-tcp', sample: alone(tensorwire()) }];
  const missing = !hasCommand('ib_write_bw') && 'it needs perftest';
  if (load.bytes > 0)
    peers.push({ name: 'ib_write_bw', missing, sample: (seconds) => bareWrites(load, seconds) });
  // perftest cannot take turns with the others.
  return { ...calls(`rdma-${name}`, load, ours, ...peers), samples: undefined, ours: alone(ours) };
});
