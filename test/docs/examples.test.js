// Holds today's docs to the code.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { root } from '../../scripts/tools.js';
import { GRPC_ROWS, reachOf } from '../interop/grpc/rows.js';
import { HTTP_ROWS } from '../interop/matrix/http-rows.js';
import { ROWS } from '../interop/matrix/rows.js';
import { PADDLE_ROWS } from '../interop/paddle/rows.js';
import { TOOL_ROWS } from '../interop/tool-rows.js';
import { TRITON_ROWS } from '../interop/triton/rows.js';
import { test } from '../support/harness.js';
import { assertPrints, examplesIn, PAGES } from './examples.js';

for (const example of examplesIn(PAGES))
  test(`an example in ${example.page} prints what the page says`, () => assertPrints(example));

test('every error code is explained', () => {
  const codes = [...readFileSync(join(root, 'src/core/errors.ts'), 'utf8').matchAll(/^ {2}'(\w+)',$/gm)].map(
    ([, code]) => code,
  );
  const explained = [...new Map(PAGES).get('docs/errors.md').matchAll(/^\| `([A-Z_]+)` /gm)].map(
    ([, code]) => code,
  );
  assert.deepEqual(explained, codes);
});

test('the compatibility tables have the rows that are run, with their peers', () => {
  const page = new Map(PAGES).get('docs/compatibility.md');
  const assertTable = (head, rows) =>
    assert.deepEqual(
      page.split(`| ${head} |\n`)[1].split('\n\n')[0].split('\n').slice(1),
      rows.map((cells) => `| ${cells.join(' | ')} |`),
    );
  const peers = ({ after117, java }) => (after117 ? 'brpc 71871ee9' : `brpc${java ? ', brpc-java' : ''}`);
  const directions = (row) => (row.oursIsClient ? 'As client' : row.oursIsServer ? 'As server' : 'Both');
  const quoted = (names) => names.map((name) => `\`${name}\``).join(', ');
  assertTable(
    'Feature | Peers | Directions',
    ROWS.map((row) => [row.name, peers(row), directions(row)]),
  );
  assertTable(
    'Feature | Protocols | Directions',
    HTTP_ROWS.map((row) => [row.name, quoted(row.protocols), directions(row)]),
  );
  assertTable(
    'Case | grpcio | grpc-js',
    GRPC_ROWS.map((row) => [row.name, ...reachOf(row)]),
  );
  assertTable(
    'Shown | Program',
    TOOL_ROWS.map(({ name, peer }) => [name, peer]),
  );
  assertTable(
    'Shown | Against',
    TRITON_ROWS.map(({ name, peer }) => [name, peer]),
  );
  assertTable(
    'Shown | Peer',
    PADDLE_ROWS.map(({ name, peer }) => [name, peer]),
  );
});

test.run();
