// A program that follows the released docs keeps working. examples.test.js runs those that today's docs still have.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { root } from '../../scripts/tools.js';
import { test } from '../support/harness.js';
import { assertPrints, examplesIn, PAGES } from './examples.js';

const RELEASE = { commit: '9a4ed4a2a95c762f115609add6d3ba9eafd2895f', examples: 24 };

const git = (...args) => execFileSync('git', args, { cwd: root, encoding: 'utf8' });

function releasedPages() {
  return git('ls-tree', '--name-only', RELEASE.commit, 'README.md', 'docs/')
    .split('\n')
    .filter((page) => page.endsWith('.md'))
    .map((page) => [page, git('show', `${RELEASE.commit}:${page}`)]);
}

function covers(current, released) {
  const schemas = new Map(current.schemas);
  return (
    current.source === released.source &&
    current.output === released.output &&
    released.schemas.every(([name, text]) => schemas.get(name) === text)
  );
}

if (spawnSync('git', ['cat-file', '-e', RELEASE.commit], { cwd: root }).status === 0) {
  const [released, today] = [examplesIn(releasedPages()), examplesIn(PAGES)];
  test('every example of the release is found', () => assert.equal(released.length, RELEASE.examples));
  for (const example of released.filter((old) => !today.some((current) => covers(current, old))))
    test(`an example in the released ${example.page} prints what it did`, () => assertPrints(example));
} else {
  console.log(`skipped: the examples of the released docs (git cannot find commit ${RELEASE.commit} here)`);
}

test.run();
