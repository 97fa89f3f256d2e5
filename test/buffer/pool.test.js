import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { markAsUntransferable } from 'node:worker_threads';
import { IOBuf, memoryStats, setPoolLimit, Tensor } from 'tensorwire';
import { ADDONS_OFF, defer, failure, kept, test, testUnless } from '../support/harness.js';
import { runModule } from '../support/processes.js';

const MiB = 1 << 20;
const pooled = (bytes = MiB) => Tensor.zeros('uint8', [bytes]);
/** What the pool holds of `bytes` that were returned to it. */
const idle = (bytes) => (ADDONS_OFF ? 0 : bytes);
const testOfReuse = testUnless(ADDONS_OFF && 'only the addon keeps memory for reuse');

function emptyPool(limit = 256 * MiB) {
  setPoolLimit(0);
  setPoolLimit(limit);
  defer(() => setPoolLimit(256 * MiB));
}

test('dispose detaches every view and returns the block at once, and reuse shows nothing old', () => {
  emptyPool();
  const tensor = pooled();
  const view = tensor.data.fill(0xff).subarray(5);
  assert.deepEqual(
    [memoryStats().liveBlocks, memoryStats().liveBytes, memoryStats().pooledBytes],
    [1, MiB, 0],
  );
  tensor.dispose();
  tensor.dispose();
  assert.equal(view.length, 0);
  assert.deepEqual(
    [memoryStats().liveBlocks, memoryStats().liveBytes, memoryStats().pooledBytes],
    [0, 0, idle(MiB)],
  );
  const next = kept(pooled(MiB - 10));
  assert.equal(memoryStats().pooledBytes, 0);
  assert.ok(Buffer.from(next.data.buffer).equals(Buffer.alloc(MiB - 10)));
});

test('a reservation in reused memory shows nothing old', () => {
  for (const size of [100, MiB]) {
    new IOBuf().resize(size, 0xff).dispose();
    assert.ok(kept(new IOBuf()).resize(size).equals(Buffer.alloc(size)));
  }
});

test('a disposed tensor stays whole for the IOBufs that refer to it', () => {
  emptyPool();
  const tensor = pooled();
  const buf = new IOBuf().appendRef(tensor.data.fill(7).subarray(1));
  tensor.dispose();
  assert.equal(memoryStats().pooledBytes, 0);
  kept(pooled()).data.fill(1);
  assert.ok(buf.equals(Buffer.alloc(MiB - 1, 7)));
  buf.dispose();
  assert.equal(memoryStats().pooledBytes, idle(MiB));
});

test(
  "an IOBuf's views of a tensor outlive both",
  () => {
    const tensor = pooled();
    const buf = new IOBuf().appendRef(tensor.data.fill(7).subarray(1));
    const [view] = buf.views();
    for (const thing of [tensor, buf]) thing.dispose();
    kept(pooled()).data.fill(1);
    assert.ok(Buffer.alloc(MiB - 1, 7).equals(view));
  },
  { leavesGarbage: true },
);

test(
  'a block whose view someone else detached is not reused',
  async () => {
    emptyPool();
    const tensor = pooled();
    const { data } = tensor;
    const stream = new ReadableStream({
      type: 'bytes',
      start: (controller) => controller.enqueue(data.fill(7)),
    });
    const { value: taken } = await stream.getReader().read();
    assert.equal(data.length, 0);
    tensor.dispose();
    assert.equal(memoryStats().pooledBytes, 0);
    kept(pooled()).data.fill(1);
    assert.ok(Buffer.alloc(MiB, 7).equals(taken));
  },
  { leavesGarbage: true },
);

test(
  'disposing of memory that was marked as untransferable never frees it under a view',
  () => {
    const tensor = pooled();
    const data = tensor.data.fill(7);
    markAsUntransferable(data.buffer);
    tensor.dispose();
    kept(pooled()).data.fill(1);
    // Newer Nodes forbid detaching it.
    assert.ok(data.length === 0 || Buffer.alloc(MiB, 7).equals(data));
  },
  { leavesGarbage: true },
);

testOfReuse('the pool keeps no more than its limit', () => {
  emptyPool(4 * MiB);
  for (const tensor of [...Array.from({ length: 10 }, () => pooled()), pooled(5 * MiB)]) tensor.dispose();
  assert.deepEqual([memoryStats().pooledBytes, memoryStats().poolLimit], [4 * MiB, 4 * MiB]);
  setPoolLimit(MiB);
  assert.equal(memoryStats().pooledBytes, MiB);
  assert.throws(() => setPoolLimit(-1), failure('INVALID_ARGUMENT'));
});

const NO_PROMPT = !process.version.startsWith('v20.') && "only Node 20's V8 is known to take the prompt";

testUnless(NO_PROMPT || (ADDONS_OFF && 'only the addon has a pool'))(
  'tensors that nobody disposes of are freed with few full collections',
  async () => {
    const { stdout, stderr } = await runModule(
      `import { Tensor } from 'tensorwire';
      globalThis.heap = Array.from({ length: 1e6 }, (_, index) => ({ index }));
      gc();
      console.log('start');
      for (let count = 0; count < 1024; count++) await new Promise(setImmediate, Tensor.zeros('uint8', [1 << 20]));
      console.log('end');`,
      // On a busy machine, the thread that frees buffers would fall behind.
      ['--expose-gc', '--trace-gc', '--no-concurrent-array-buffer-sweeping'],
    );
    const [, during] = stdout.split(/^(?:start|end)$/m);
    assert.ok(during.split('Mark-Compact').length - 1 <= 2, during + stderr);
  },
);

test('small tensors bypass the pool', () => {
  const { data } = kept(pooled(100));
  assert.deepEqual([memoryStats().liveBlocks, data.buffer.byteLength], [0, 100]);
});

for (const [what, make] of [
  ['tensors', () => pooled(8 * MiB)],
  ['IOBufs', () => new IOBuf().resize(8 * MiB)],
]) {
  test(
    `${what} that are never disposed of are collected as they go`,
    async () => {
      let peak = 0;
      for (let count = 0; count < 500; count++) {
        make();
        peak = Math.max(peak, memoryStats().liveBytes);
        await setImmediate();
      }
      assert.ok(peak < 2000 * MiB, `${peak / MiB} of 4000 MiB were alive at once`);
    },
    { leavesGarbage: true },
  );
}

test.run();
