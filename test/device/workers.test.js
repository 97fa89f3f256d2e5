// GPUs from worker threads, on the double. All threads share each GPU's thread and pools.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { memoryStats, setPoolLimit, Tensor } from 'tensorwire';
import { ABANDONED, abandonTensors, ENDINGS, inWorker } from '../buffer/workers.js';
import { test, until } from '../support/harness.js';
import { counting, loadDouble, neighbour } from './double.js';

loadDouble();

async function assertDevicesIdle() {
  await until(() => neighbour.get('pending') === 0 && memoryStats().deviceBytes === 0);
  assert.equal(neighbour.takeViolations(), '');
}

test('workers copy to, between and from GPUs at once', async () => {
  const body = async ({ Tensor }, id) => {
    for (let round = 0; round < 10; round++) {
      const host = Tensor.zeros('uint8', [100_000], { pinned: round % 2 === 0 });
      host.data.fill(id + round);
      const first = await host.to(`cuda:${id % 2}`);
      const clone = first.clone();
      const second = await clone.to(`cuda:${1 - (id % 2)}`);
      const back = await second.to('cpu');
      if (!back.equals(host)) throw new Error(`worker ${id} got other bytes in round ${round}`);
      for (const tensor of [host, first, clone, second, back]) tensor.dispose();
    }
  };
  const exits = await Promise.all([1, 2, 3, 4].map((id) => once(inWorker(body, id), 'exit')));
  assert.deepEqual(exits.flat(), [0, 0, 0, 0]);
  await assertDevicesIdle();
});

for (const ending of ENDINGS) {
  test(`a worker that ${ending} gives up its undisposed device tensors`, async () => {
    setPoolLimit(0, 'cuda:0');
    const [allocations, frees] = ['calls.cuMemAlloc', 'calls.cuMemFree'].map(counting);
    await abandonTensors({ device: 'cuda:0' }, ending);
    await assertDevicesIdle();
    await until(() => allocations() > 0 && frees() >= allocations());
  });

  test(`a worker that ${ending} gives up its undisposed pinned tensors`, async () => {
    await abandonTensors({ pinned: true }, ending);
    // All of it is back in the pool if as much can be had again with no more pinned.
    const allocations = counting('calls.cuMemHostAlloc');
    const again = Array.from({ length: ABANDONED.count }, () =>
      Tensor.zeros('uint8', [ABANDONED.size], { pinned: true }),
    );
    for (const tensor of again) tensor.dispose();
    assert.equal(allocations(), 0);
  });
}

test.run();
