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
  assert.equal(complaints('rpc/a.ts', "import '../wire/meta.js'; import './b.js'; import 'node:net';"), '');
  assert.match(complaints('wire/a.ts', "import '../rpc/server.js';"), /wire cannot import rpc/);
  assert.match(complaints('wire/a.ts', "export * from '../tensor/tensor.js';"), /wire cannot import tensor/);
  assert.match(complaints('buffer/a.ts', "await import('../index.js');"), /cannot import index/);
  assert.match(complaints('wire/a.ts', "import 'node:fs/promises';"), /does no I\/O/);
  assert.match(complaints('misc/a.ts', ''), /in no layer/);
});

test.run();
