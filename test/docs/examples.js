// Finds the examples in pages of docs, and runs one in an empty project that has tensorwire installed as a link.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { filesUnder, root } from '../../scripts/tools.js';
import { scratchFolder } from '../support/harness.js';
import { run } from '../support/processes.js';

const SCHEMA = /^```proto\n(\/\/ (\S+)\n[^]*?)^```/gm;
const EXAMPLE = /^```js\n([^]*?)^```\n(?:\n```text\n([^]*?)^```)?/gm;

/** Today's pages, as `[path, text]`, with the README first. The guides are left to guides.test.js. */
export const PAGES = ['README.md', ...filesUnder(['docs'], /^docs.(?!guides).*\.md$/)].map((page) => [
  page,
  readFileSync(join(root, page), 'utf8'),
]);

/** Each `js` block, with the output that its page gives and, as `[name, text]`, the schemas that it might load. */
export function examplesIn(pages) {
  const schemas = pages.flatMap(([, text]) =>
    [...text.matchAll(SCHEMA)].map(([, file, name]) => [name, file]),
  );
  return pages.flatMap(([page, text]) =>
    [...text.matchAll(EXAMPLE)].map(([, source, output = '']) => ({
      page,
      source,
      output,
      schemas: source.includes('.proto') ? schemas : [],
    })),
  );
}

/** An empty project with these `[name, text]` files. */
export function projectWith(files) {
  const cwd = scratchFolder();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(root, join(cwd, 'node_modules/tensorwire'));
  symlinkSync(join(root, 'node_modules/fast-check'), join(cwd, 'node_modules/fast-check'));
  for (const [name, text] of files) writeFileSync(join(cwd, name), text);
  return cwd;
}

export async function assertPrints({ source, output, schemas }) {
  const cwd = projectWith([...schemas, ['example.mjs', source]]);
  // A reader has the default transports, whichever the suite is run with.
  const env = { ...process.env, TENSORWIRE_SHM: undefined };
  const { code, stdout, stderr } = await run(process.execPath, ['example.mjs'], { cwd, env });
  assert.deepEqual([code, stderr, stdout], [0, '', output]);
}
