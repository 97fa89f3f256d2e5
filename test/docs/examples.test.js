// Holds today's docs to the code.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { root } from '../../scripts/tools.js';
import { ROWS } from '../interop/matrix/rows.js';
import { PADDLE_ROWS } from '../interop/paddle/rows.js';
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
  const table = page.split('| Feature | Peers | Directions |\n|---|---|---|\n')[1].split('\n\n')[0];
  const paddle = page.split('| Shown | Peer |\n|---|---|\n')[1].split('\n\n')[0];
  assert.deepEqual(
    paddle.split('\n'),
    PADDLE_ROWS.map(({ name, peer }) => `| ${name} | ${peer} |`),
  );
  const peers = ({ after117, java }) => (after117 ? 'brpc 71871ee9' : `brpc${java ? ', brpc-java' : ''}`);
  assert.deepEqual(
    table.split('\n'),
    ROWS.map((row) => `| ${row.name} | ${peers(row)} | ${row.oursIsClient ? 'Ours calls' : 'Both'} |`),
  );
});

test.run();
