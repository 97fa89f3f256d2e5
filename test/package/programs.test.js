import assert from 'node:assert/strict';
import { cpSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { installed, root } from '../../scripts/tools.js';
import { succeeds } from '../support/commands.js';
import { scratchFolder, test } from '../support/harness.js';
import { run } from '../support/processes.js';

const PROGRAMS = join(import.meta.dirname, 'programs');
const FLAGS = '--strict --noEmit --skipLibCheck --module nodenext --target es2023 --lib es2023 --types node';

test('programs with streaming methods compile, wrong ones do not, and those of the last release still do', async () => {
  const cwd = scratchFolder();
  cpSync(PROGRAMS, cwd, { recursive: true });
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(root, join(cwd, 'node_modules/tensorwire'));
  symlinkSync(join(root, 'node_modules/@types'), join(cwd, 'node_modules/@types'));
  await succeeds(['types', join(root, 'test/support/ticker.proto'), '-o', join(cwd, 'ticker.d.mts')], /^$/);
  const { code, stdout } = await run(installed('tsc'), [...FLAGS.split(' '), ...readdirSync(PROGRAMS)], {
    cwd,
  });
  assert.equal(stdout, '');
  assert.equal(code, 0);
});

test.run();
