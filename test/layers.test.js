// The layer rule must be able to fail.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { Linter } from 'eslint';
import { layers } from '../scripts/layer-rule.js';
import { root } from '../scripts/tools.js';
import { test } from './support/harness.js';

const config = {
  files: ['**/*.ts'],
  plugins: { own: { rules: { layers } } },
  rules: { 'own/layers': 'error' },
};
const complaints = (file, source) =>
  new Linter({ cwd: root })
    .verify(source, config, join(root, 'src', file))
    .map(({ message }) => message)
    .join();

test('imports may point down, and nowhere else', () => {
  assert.equal(
    complaints('rpc/a.ts', "import '../protocol/limits.js'; import './b.js'; import 'node:net';"),
    '',
  );
  assert.match(complaints('protocol/a.ts', "import '../rpc/stream.js';"), /protocol cannot import rpc/);
  assert.match(complaints('schema/a.ts', "export * from '../files/npy.js';"), /schema cannot import files/);
  assert.match(complaints('core/a.ts', "await import('../entries/index.js');"), /cannot import entries/);
  assert.match(complaints('core/tensor/a.ts', "import 'node:fs/promises';"), /does no I\/O/);
  assert.match(complaints('misc/a.ts', ''), /in no layer/);
});

test('rpc names no protocol and no transport, and no import closes a cycle', () => {
  assert.match(complaints('rpc/a.ts', "import '../protocol/baidu-std/client.js';"), /only the interface/);
  assert.match(complaints('rpc/a.ts', "import '../transport/shm/shm.js';"), /only the interface/);
  assert.match(
    complaints('core/errors.ts', "import './checks.js';"),
    /cycle: core\/checks.ts > core\/errors.ts/,
  );
});

test.run();
