// Jest and `node:vm` give a program its own Map class, whose instances must not pass for empty objects.
import assert from 'node:assert/strict';
import { runInNewContext } from 'node:vm';
import { Tensor } from 'tensorwire';
import { failure, kept, test } from './support/harness.js';
import { matrixPair } from './support/rpc.js';
import { storePair } from './support/store.js';

const foreignMap = (entries) => runInNewContext('new Map(entries)', { entries });
const w = Tensor.wrap(Float32Array.of(1, 2));

test("another realm's Map is read as user fields, as a map field and as tensors", async () => {
  const { Echo, Relay } = await matrixPair();
  const reply = await Echo({ byName: foreignMap([['k', 1n]]) }, { userFields: foreignMap([['a', 'b']]) });
  assert.deepEqual([reply.message.byName, reply.userFields], [new Map([['k', 1n]]), new Map([['a', 'b']])]);
  assert.ok(kept((await Relay({}, { tensors: foreignMap([['w', w]]) })).tensors.get('w')).equals(w));
});

test("another realm's Map is stored as a model's metadata, and filled as its destination", async () => {
  const { client } = await storePair();
  await client.push('m', { w }, { metadata: foreignMap([['step', '7']]) });
  const into = Tensor.wrap(new Float32Array(2));
  const { metadata } = await client.pull('m', { into: foreignMap([['w', into]]) });
  assert.deepEqual(metadata, new Map([['step', '7']]));
  assert.ok(into.equals(w));
});

test('a collection that is no Map is refused, and not sent as empty', async () => {
  const { Echo, Relay } = await matrixPair();
  const refused = failure('INVALID_ARGUMENT', /it must be a Map or/);
  await assert.rejects(Echo({}, { userFields: new Headers({ a: 'b' }) }), refused);
  await assert.rejects(Echo({ byName: new URLSearchParams('k=1') }), refused);
  await assert.rejects(Relay({}, { tensors: new Set([w]) }), refused);
});

test.run();
