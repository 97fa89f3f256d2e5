import assert from 'node:assert/strict';
import { IdTable, LinkedList } from '../dist/core/collections.js';
import { test } from './support/harness.js';
import { seeded } from './support/random.js';

test('the list and the id table agree with a Map, with ids past 2^32 too', () => {
  const random = seeded(1);
  const [list, table, model] = [new LinkedList(), new IdTable(), new Map()];
  for (let id = 2 ** 32 - 20_000; id < 2 ** 32 + 20_000; id += 1 + random.below(9)) {
    const value = { id };
    table.add(value);
    model.set(id, list.push(value));
    while (model.size > 0 && random.below(100) < 49) {
      const [gone, link] = random.pick([...model]);
      assert.deepEqual(
        [table.get(gone), table.delete(gone), table.delete(gone), table.get(gone)],
        [link.value, true, false, undefined],
      );
      list.remove(link);
      model.delete(gone);
    }
    const values = [...model.values()].map((link) => link.value);
    assert.deepEqual([list.size, table.size, list.first], [model.size, model.size, values[0]]);
    if (id % 64 === 0) assert.deepEqual([list.values(), table.values()], [values, values]);
  }
});

test.run();
