// Bun and Deno, from their makers' packages, use the tarball. Neither may load the addon that is in it.
import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import { root } from '../../scripts/tools.js';
import { certificates } from '../support/certificates.js';
import { checkExample, projectWithTarball, succeed } from './project.js';

const [BUN, DENO] = ['@oven/bun-linux-x64', '@deno/linux-x64-glibc'];

if (`${process.platform}-${process.arch}` === 'linux-x64') {
  const { project } = await projectWithTarball([`${BUN}@1.5.0`, `${DENO}@2.9.10`]);
  const installed = (...path) => join(project, 'node_modules', ...path);
  const env = {
    DO_NOT_TRACK: '1',
    DENO_NO_UPDATE_CHECK: '1',
    DENO_DIR: join(project, '.deno'),
    NO_COLOR: '1',
  };
  copyFileSync(join(root, 'test/transports/tour.js'), join(project, 'tour.mjs'));

  for (const [name, command] of Object.entries({
    Bun: [installed(BUN, 'bin/bun')],
    Deno: [installed(DENO, 'deno'), 'run', '-A'],
  })) {
    test(`${name} runs the README's example`, () => checkExample(project, env, command));

    test(`${name} runs every protocol and service, and says why it copies`, async () => {
      const { ca, server } = certificates();
      const output = await succeed(project, [...command, 'tour.mjs', ca, server.cert, server.key], env);
      assert.match(
        output,
        new RegExp(
          `^node:net: cannot load the native addon \\(it does not run on ${name}\\);.*\n(ok .*\n)+done\n$`,
        ),
      );
    });

    test(`${name} runs the demo`, async () => {
      const output = await succeed(
        project,
        [...command, installed('tensorwire/bin/tensorwire.js'), 'demo'],
        env,
      );
      assert.match(output, /came back bit for bit/);
    });
  }
} else {
  test('Bun and Deno', () =>
    console.log('skipped: Bun and Deno (their packages here are for Linux on x86-64)'));
}

test.run();
