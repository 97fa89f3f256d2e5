// Embedding lookups from one real Paddle parameter server, with the CPU time that each side spends on them.
import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { Tensor } from 'tensorwire';
import { PsClient } from 'tensorwire/paddle';
import { NO_PADDLE, paddlePython } from '../test/interop/paddle/environment.js';
import { startCluster } from '../test/interop/paddle/processes.js';
import { checked, until } from '../test/support/harness.js';
import { cpuSeconds } from './measure.js';

const [KEYS_A_LOOKUP, LOOKUPS, WIDTH] = [100_000, 10, 4];

/** For each run: keys a second, and each side's CPU seconds for a million keys. The table has a million random keys. */
async function lookupRuns(runs, seconds) {
  const results = [];
  await checked(async () => {
    const {
      servers: [server],
      addresses,
    } = await startCluster(paddlePython(), 1, 'ps_server.py');
    await until(() => server.output.includes('service_param'));
    const client = new PsClient(addresses, { tables: server.output });
    const sets = Array.from({ length: LOOKUPS }, () => randomFillSync(new BigUint64Array(KEYS_A_LOOKUP)));
    const gradient = Float32Array.from({ length: KEYS_A_LOOKUP * WIDTH }, (_, index) => (index % 61) / 64);
    for (const keys of sets) await client.pushSparse(1, keys, gradient);
    const into = Tensor.wrap(new Float32Array(gradient.length), [KEYS_A_LOOKUP, WIDTH]);
    // The first is a warm-up.
    for (let run = -1; run < runs; run++) {
      const before = [process.pid, server.child.pid].map(cpuSeconds);
      const start = performance.now();
      let count = 0;
      while (performance.now() - start < 1000 * seconds)
        await client.pullSparse(1, sets[count++ % LOOKUPS], { into });
      const keys = count * KEYS_A_LOOKUP;
      const [ours, theirs] = [process.pid, server.child.pid].map(
        (pid, side) => ((cpuSeconds(pid) - before[side]) * 1e6) / keys,
      );
      if (run >= 0)
        results.push({ keysPerSecond: (1000 * keys) / (performance.now() - start), ours, theirs });
      assert.ok(
        into.data.every((value, index) => value === (index % WIDTH === 0 ? -gradient[index] / 2 : 0)),
      );
    }
    client.close();
  });
  return results;
}

/** Our client and Paddle's server serve the same lookups, so the ratio is of the CPU time that each takes. */
export const EMBEDDING = {
  name: 'embedding',
  unit: 'million keys a CPU second',
  missing: NO_PADDLE,
  peers: [{ name: 'paddle-ps', target: 1 }],
  async samples({ runs, seconds }) {
    const results = await lookupRuns(runs, seconds);
    return ['ours', 'theirs'].map((side) =>
      results.map((result) => ({ value: 1 / result[side], keysPerSecond: result.keysPerSecond })),
    );
  },
};
