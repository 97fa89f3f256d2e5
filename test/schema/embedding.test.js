import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { loadProto } from 'tensorwire/rpc';
import { declarationsOf } from '../../dist/schema/declarations.js';
import { fails, folderOf, scratch, succeeds } from '../support/commands.js';
import { test } from '../support/harness.js';

test('an embedded schema loads as its files did, once they are gone', async () => {
  const folder = folderOf({
    'app/order.proto': `syntax = "proto2"; package app;
      import "../types.proto"; import "tensorwire.proto"; import "google/protobuf/timestamp.proto";
      message Order {
        optional Money unit_price = 1;
        optional int64 count = 2 [default = -5];
        repeated tensorwire.TensorInfo tensors = 3;
        optional google.protobuf.Timestamp at = 4;
      }
      service Shop { rpc Buy(Order) returns (stream Order) { option idempotency_level = IDEMPOTENT; } }`,
    'types.proto': 'syntax = "proto3"; message Money { sint32 cents = 1; }',
    // It has the name of another file, and of a message that is built in.
    'other/types.proto': 'syntax = "proto3"; package other; message Timestamp { string text = 1; }',
  });
  const paths = ['app/order.proto', 'other/types.proto'].map((name) => join(folder, name));
  const [fromFiles, output] = [loadProto(paths), scratch('schema.mjs')];
  await succeeds(['types', ...paths, '--embed', '-o', output], /^$/);
  rmSync(folder, { recursive: true });

  const embedded = loadProto((await import(output)).descriptors);
  const lines = (schema) =>
    declarationsOf(schema)
      .split('\n')
      .filter((line) => !line.includes('/**'))
      .sort();
  assert.deepEqual(lines(embedded), lines(fromFiles));
  assert.equal(embedded.message('Order').decode(new Uint8Array()).count, -5n);
  assert.equal(embedded.message('Timestamp').name, 'other.Timestamp');
  assert.equal(embedded.service('Shop').methods.get('Buy').idempotent, true);
});

test('a declaration file cannot hold a schema', () =>
  fails(2, ['types', 'a.proto', '--embed', '-o', 'a.d.ts'], /--embed writes an ES module/));

test.run();
