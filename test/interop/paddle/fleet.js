// Run inside a network namespace, by the row that needs Paddle's own trainer.
import assert from 'node:assert/strict';
import { PsClient } from 'tensorwire/paddle';
import { checked, until } from '../../support/harness.js';
import { paddlePython } from './environment.js';
import { runScript, startCluster } from './processes.js';

await checked(async () => {
  const paddle = paddlePython();
  const { servers, ports, addresses } = await startCluster(paddle, 2, 'fleet_job.py', 'server');
  await until(() => servers[0].output.includes('server_thread_num'));
  const client = new PsClient(addresses, { tables: servers[0].output });
  const table = 'sparse_embedding_0.w_0';
  // The trainer takes 2^64 - 1 for padding, and gives zeros for it without asking.
  const keys = [7n, 2n ** 63n + 999n, 3n, 7n, 2n ** 64n - 2n, 500n];
  const gradients = Float32Array.from({ length: 4 * keys.length }, (_, index) => Math.sin(index));
  // The first push of a key only creates the rest of its row.
  for (let count = 0; count < 2; count++) await client.pushSparse(table, keys, gradients);
  const ours = [...(await client.pullSparse(table, [...keys, 11n])).data];
  // Five keys differ, and the sixth has zeros. The other columns start at random, and may coincide.
  assert.equal(new Set(ours.filter((_, index) => index % 4 === 0)).size, 5 + 1);
  assert.ok(ours.slice(0, -4).every((value) => value !== 0));
  assert.ok((await client.statistics(table)).servers.every(({ keys: count }) => count > 0n));
  const printed = await runScript(paddle, 'fleet_job.py', ['trainer', [...keys, 11n].join(), ...ports]);
  assert.deepEqual(JSON.parse(/ROWS (.*)/.exec(printed)[1]).flat(Infinity), ours);
  client.close();
});
