import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { SelectedRows, Tensor } from 'tensorwire';
import { pipeSource, prefetch, processSource, serveSource, workerSource } from 'tensorwire/transfer';
import { defer, failure, kept, test } from '../support/harness.js';
import { listenerFor, pending, pipePair } from '../support/pipes.js';
import { gate } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import source from '../support/source.js';

const MODULE = new URL('../support/source.js', import.meta.url);
const range = (count) => Array.from({ length: count }, (_, index) => index);

function made(sources, options) {
  const prefetcher = prefetch(sources, options);
  defer(() => prefetcher.terminate({ graceMs: 2000 }));
  return prefetcher;
}

async function drained(prefetcher, each, seen = []) {
  for await (const item of prefetcher) {
    seen.push(item);
    if ((await each?.(seen.length)) === 'break') break;
  }
  return seen;
}

const local = (data) => (context) => source(context, data);
const KINDS = {
  local,
  worker: (data) => workerSource(MODULE, data),
  process: (data) => processSource(MODULE, data),
  async pipe(data) {
    const listener = await listenerFor();
    void listener.accept().then(
      (pipe) => serveSource(pipe, local(data)),
      () => {},
    );
    return pipeSource(listener.address);
  },
};

for (const [kind, make] of Object.entries(KINDS)) {
  const over = async (lists, options) =>
    made(await Promise.all(lists.map((items) => make({ items }))), options);

  test(`${kind}: round robin, each epoch; pause, resume and limit lose nothing; leaving early leaks nothing`, async () => {
    const items = await over([['a0', 'a1', 'a2', 'a3', 'a4'], ['b0'], [], ['c0', 'c1', 'c2', 'c3']]);
    const all = ['a0', 'b0', 'c0', 'a1', 'c1', 'a2', 'c2', 'a3', 'c3', 'a4'];
    assert.deepEqual([await drained(items), items.state], [all, 'idle']);
    assert.deepEqual(await drained(items, (count) => count === 2 && 'break'), all.slice(0, 2));
    assert.deepEqual(
      [await drained(items, (count) => count === 3 && items.pause()), items.state],
      [all.slice(0, 3), 'paused'],
    );
    assert.deepEqual(await drained(items), []);
    items.resume();
    assert.deepEqual(await drained(items), all.slice(3));
    items.limit(3);
    const parts = [await drained(items)];
    for (const change of [() => items.resume(), () => (items.resume(), items.limit())])
      parts.push((change(), await drained(items)));
    assert.deepEqual(parts, [all.slice(0, 3), all.slice(3, 6), all.slice(6)]);
    items.limit(1);
    await drained(items);
    items.limit(2);
    items.resume();
    assert.deepEqual(await drained(items), all.slice(1, 3));
    items.limit();
    await items.reset();
    assert.deepEqual(await drained(items), all);
    await items.terminate();
    await assert.rejects(drained(items), failure('CLOSED'));
  });

  test(`${kind}: an exception arrives in its turn, as itself, and the next epoch starts afresh`, async () => {
    const items = await over(
      [
        [0, 2, 4, 6],
        [1, 3, 'throw'],
      ],
      { depth: 4 },
    );
    for (let epoch = 0; epoch < 2; epoch++) {
      const seen = [];
      const error = await drained(items, undefined, seen).catch((thrown) => thrown);
      assert.ok(error instanceof RangeError);
      assert.deepEqual([seen, error.message, error.code], [range(5), 'out of cheese', 'CHEESE']);
      assert.match(error.stack, /support\/source\.js:\d+/);
    }
  });

  test(`${kind}: seeds differ by source and epoch, and repeat with the seed; a waiting source hears the epoch end`, async () => {
    const items = await over(
      [
        ['context', 'hang'],
        ['context', 'hang'],
      ],
      { seed: 5 },
    );
    const epoch = () => drained(items, (count) => count === 2 && 'break');
    const contexts = [...(await epoch()), ...(await epoch())];
    assert.deepEqual(
      contexts.map(({ index, count, epoch }) => [index, count, epoch]),
      [
        [0, 2, 0],
        [1, 2, 0],
        [0, 2, 1],
        [1, 2, 1],
      ],
    );
    assert.equal(new Set(contexts.map(({ seed }) => seed)).size, 4);
    await items.reset({ seed: 5 });
    assert.deepEqual(await epoch(), contexts.slice(0, 2));
    await items.reset({ seed: 6 });
    assert.notDeepEqual(await epoch(), contexts.slice(0, 2));
  });

  if (kind === 'local') continue;

  test(`${kind}: items keep their tensors and their types, and one that cannot travel is an error`, async () => {
    const plain = {
      n: [NaN, -0, 1.5, 2n ** 70n, undefined, null, ['tensor', 0]],
      map: new Map([[1, new Date(5)]]),
      bytes: Buffer.from('x'),
      ids: Int16Array.of(-1),
    };
    const rows = new SelectedRows(floats(8), [3, 1], 4);
    const seen = [];
    await assert.rejects(
      drained(await over([[plain, { x: floats(2 ** 20), rows }, 'function']]), undefined, seen),
      failure('INVALID_ARGUMENT', /it can hold tensors/),
    );
    assert.deepEqual(seen[0], plain);
    assert.ok(kept(seen[1].x).equals(floats(2 ** 20)) && seen[1].rows.equals(rows));
  });
}

test('all sources are asked at once, each again before its item is yielded, and no further than the depth', async () => {
  for (const depth of [1, 3]) {
    const [asked, open] = [[0, 0, 0], gate()];
    const sources = range(3).map(
      () =>
        async function* ({ index }) {
          for (;;) yield (asked[index]++, await open, index);
        },
    );
    const iterator = made(sources, { depth })[Symbol.asyncIterator]();
    assert.deepEqual(asked, [0, 0, 0]);
    const first = iterator.next();
    assert.ok(await pending(first));
    assert.deepEqual(asked, [1, 1, 1]);
    open.open();
    await first;
    await sleep(10);
    assert.deepEqual(asked, [depth + 1, depth, depth]);
  }
  assert.deepEqual(await drained(made([])), []);
});

test('a slow source holds up the others, unless order is given up', async () => {
  for (const [ordered, expected] of [
    [true, ['slow', 1, 2]],
    [false, [1, 2, 'slow']],
  ])
    assert.deepEqual(
      await drained(made([local({ items: ['slow'], waitMs: 30 }), () => [1, 2]], { ordered })),
      expected,
    );
});

test('pause waits for what is outstanding, and ends a loop that is waiting', async () => {
  const late = gate();
  const items = made([
    async function* () {
      yield late;
    },
  ]);
  const loop = drained(items);
  await sleep(5);
  const paused = items.pause();
  assert.deepEqual([await loop, await pending(paused)], [[], true]);
  late.open('kept');
  await paused;
  items.resume();
  assert.deepEqual(await drained(items), ['kept']);
});

test('what was fetched and not yielded is discarded, and a failure to start or to finish is heard', async () => {
  const discarded = [];
  const items = made([{ items: () => range(9), discard: (item) => discarded.push(item) }], { depth: 3 });
  await drained(items, () => sleep(5, 'break'));
  assert.deepEqual(discarded, [1, 2, 3]);
  await assert.rejects(drained(made([() => assert.fail('cannot start')])), /cannot start/);
  const untidy = function* () {
    try {
      yield* range(9);
    } finally {
      assert.fail('cannot finish');
    }
  };
  const [near, far] = await pipePair();
  const serving = serveSource(far, untidy);
  for (const each of [made([untidy]), made([pipeSource(near)])]) {
    await drained(each, () => 'break');
    await assert.rejects(each.reset(), /cannot finish/);
    await drained(each, () => 'break');
    await assert.rejects(drained(each), /cannot finish/);
    await each.terminate();
  }
  await serving;
  assert.throws(() => prefetch([5]), failure('INVALID_ARGUMENT', /sources\[0\]/));
  assert.throws(() => prefetch([], { depth: 0 }), failure('INVALID_ARGUMENT', /depth/));
});

test('a dead source is an error in its turn, and so is one that cannot load or that hangs', async () => {
  const [near, far] = await pipePair();
  void serveSource(far, async function* () {
    yield 1;
    await sleep(20);
    await far.close({ flush: false });
  }).catch(() => {});
  for (const [dead, how] of [
    [workerSource(MODULE, { items: [1, 'exit'] }), /source 1 is gone: its worker exited with 3/],
    [processSource(MODULE, { items: [1, 'kill'] }), /source 1 is gone: its process was killed by SIGKILL/],
    [pipeSource(near), /source 1 is gone/],
  ]) {
    const seen = [];
    await assert.rejects(drained(made([() => [0, 2, 4], dead]), undefined, seen), failure('CONNECTION', how));
    assert.deepEqual(seen, [0, 1, 2]);
  }
  await assert.rejects(drained(made([workerSource('missing.js')])), {
    code: 'ERR_MODULE_NOT_FOUND',
    source: 0,
  });
  for (const make of [workerSource, processSource]) {
    const items = made([make(MODULE, { items: [0, 'spin'] })], { timeoutMs: 2500 });
    await assert.rejects(drained(items), failure('TIMEOUT', /source 0 gave nothing within 2500 ms/));
    await items.terminate({ graceMs: 50 });
  }
});

test('a shared tensor reaches a process as a copy, as it does a thread', async () => {
  const tensor = kept(Tensor.zeros('int32', [4], { shared: true }));
  const [back] = await drained(made([processSource(MODULE, { items: [tensor] })]));
  tensor.data[0] = 8;
  assert.deepEqual([kept(back).data[0], back.shared], [0, false]);
});

test.run();
