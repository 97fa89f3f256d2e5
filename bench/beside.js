// How long a small call waits beside a model's push on the same channel.
import assert from 'node:assert/strict';
import { run, startServer } from '../test/support/processes.js';
import { script } from './measure.js';

async function sample({ client, server }, ...times) {
  const { address, stop } = await startServer('env', [
    ...server.enter,
    ...script('beside.js', 'serve', server.host),
  ]);
  const { code, stdout, stderr } = await run('env', [
    ...client.enter,
    ...script('beside.js', address, ...times.map(String)),
  ]);
  await stop();
  assert.equal(code, 0, stderr);
  const [aloneMicros, p99Micros, rangeMicros, medianRangeMicros] = stdout.split(' ').map(Number);
  return [
    { value: 1e6 / p99Micros, p99Micros },
    { value: 1e6 / (5 * aloneMicros + rangeMicros), aloneMicros, rangeMicros, medianRangeMicros },
  ];
}

/** The bound on its 99th percentile is five times that of such calls alone, plus that of the time of one range. */
export const BESIDE = {
  name: 'beside-a-push',
  unit: 'a second',
  network: 'loopback',
  peers: [{ name: 'bound', target: 1 }],
  async samples({ runs, seconds, warmUp }, _, ends) {
    const all = [];
    while (all.length < runs) all.push(await sample(ends, seconds, warmUp));
    return [0, 1].map((side) => all.map((both) => both[side]));
  },
};
