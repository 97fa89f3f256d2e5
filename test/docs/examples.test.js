// Holds today's docs to the code.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { root } from '../../scripts/tools.js';
import { GRPC_ROWS, reachOf } from '../interop/grpc/rows.js';
import { HTTP_ROWS } from '../interop/matrix/http-rows.js';
import { ROWS } from '../interop/matrix/rows.js';
import { PADDLE_ROWS } from '../interop/paddle/rows.js';
import { TOOL_ROWS } from '../interop/tool-rows.js';
import { TRITON_ROWS } from '../interop/triton/rows.js';
import { defer, scratchFolder, test } from '../support/harness.js';
import { CLI, cli, startServer } from '../support/processes.js';
import { loadSafetensors, saveSafetensors } from '../support/safetensors.js';
import { assertPrints, examplesIn, PAGES } from './examples.js';

for (const example of examplesIn(PAGES))
  test(`an example in ${example.page} prints what the page says`, () => assertPrints(example));

test("the README's commands work", async () => {
  const cwd = scratchFolder();
  const model = {
    'fc.weight': ['F32', [1, 1], Buffer.from('abcd')],
    'fc.bias': ['F32', [1], Buffer.from('efgh')],
  };
  saveSafetensors(join(cwd, 'model.safetensors'), model);
  const [serve, ...rest] = [...PAGES[0][1].matchAll(/^npx tensorwire (.*?)(?: +[&#].*)?$/gm)].map(
    ([, words]) => words,
  );
  // Any free port, so that the test does not depend on 8000 being one.
  const server = await startServer(process.execPath, [CLI, ...serve.replace('8000', '0').split(' ')]);
  defer(() => server.stop());
  for (const words of rest) {
    const { code, stderr } = await cli(words.replace('127.0.0.1:8000', server.address).split(' '), { cwd });
    assert.equal(code, 0, stderr);
  }
  for (const file of ['copy', 'part'])
    assert.deepEqual(loadSafetensors(join(cwd, `${file}.safetensors`)), model);
});

test('links lead to files, and every error code is explained', () => {
  for (const [page, text] of PAGES) {
    for (const [, target] of text.matchAll(/\]\((?!https:)([^)#]+)/g))
      assert.ok(existsSync(join(root, dirname(page), target)), `${page}: ${target}`);
  }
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
  const directions = (row) => (row.oursIsClient ? 'Ours calls' : row.oursIsServer ? 'Ours serves' : 'Both');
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
