import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Channel } from 'tensorwire/rpc';
import { Matrix } from '../interop/matrix/service.js';
import { defer, until } from './harness.js';

/**
 * Under load from our client, kills one of three servers, stops another gracefully, and restarts both. No call may fail,
 * but for those that the killed server had, unless they are `repeatable`.
 */
export async function survivesChurn(serve, options) {
  const servers = await Promise.all(['a', 'b', 'c'].map((name) => serve({ name })));
  const channel = new Channel(
    servers.map(({ address }) => address),
    { timeoutMs: 8000, healthCheckIntervalMs: 200, ...options },
  );
  defer(() => channel.close());
  const { Act } = channel.client(Matrix);
  const failures = [];
  let answers = new Map();
  let running = true;
  const workers = Array.from({ length: 32 }, async (_, index) => {
    while (running) {
      const count = ({ message }) => answers.set(message.server, (answers.get(message.server) ?? 0) + 1);
      await Act({ sleepMs: index % 4 }, { requestCode: String(Math.random()) }).then(count, (error) =>
        failures.push(error),
      );
    }
  });
  const servedBy = (...names) => {
    answers = new Map();
    return until(() => names.every((name) => answers.get(name) > 100), `answers from ${names}`);
  };
  try {
    await servedBy('a', 'b', 'c');
    await servers[0].stop('SIGKILL');
    await servedBy('b', 'c');
    assert.equal((await servers[1].stop('SIGINT')).code, 0);
    await servedBy('c');
    await sleep(300);
    await Promise.all(['a', 'b'].map((name, index) => serve({ name, address: servers[index].address })));
    await servedBy('a', 'b', 'c');
  } finally {
    running = false;
    await Promise.all(workers);
  }
  const lost = failures.filter(({ endpoint }) => !options.repeatable && endpoint === servers[0].address);
  assert.deepEqual(failures, lost);
  assert.ok(lost.length <= workers.length, `${lost.length} calls were lost`);
}
