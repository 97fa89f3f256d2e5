// An empty project outside the checkout, and the first things that a new user does in one.
import assert from 'node:assert/strict';
import { cpSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { root } from '../../scripts/tools.js';
import { run } from '../support/processes.js';

/** What `npm run` adds for this checkout's scripts would point the project's npm back at the checkout. */
const OF_THE_CHECKOUT =
  /^(npm_(package|lifecycle|command|config_local_prefix)|TENSORWIRE_|BRPC_ROOT|INIT_CWD)/;
export const userEnv = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !OF_THE_CHECKOUT.test(name)),
);

/** Runs a command that must succeed, and returns what it printed. */
export async function succeed(cwd, [file, ...args], env = {}) {
  const { code, stdout, stderr } = await run(file, args, {
    cwd,
    env: { ...userEnv, ...env },
    timeout: 800_000 * Number(process.env.TENSORWIRE_TEST_PATIENCE ?? 1),
  });
  assert.equal(code, 0, `${file} ${args.join(' ')}\n${stdout}${stderr}`);
  return stdout;
}

/** It is removed when this process exits. */
export function emptyProject() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'tensorwire-user-')));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  writeFileSync(join(folder, 'package.json'), '{ "name": "user", "private": true }');
  return folder;
}

/** A PATH on which each of `programs` fails. */
export function pathWithout(programs) {
  const folder = emptyProject();
  for (const program of programs)
    writeFileSync(join(folder, program), `#!/bin/sh\necho ${program} was run >&2\nexit 127\n`, {
      mode: 0o755,
    });
  return `${folder}:${process.env.PATH}`;
}

/** Packs this checkout. The files of one run of test/run.js share the tarball. */
async function pack() {
  const folder = process.env.TENSORWIRE_TEST_SHARED ?? emptyProject();
  const record = join(folder, 'packed.json');
  if (!existsSync(record))
    writeFileSync(record, await succeed(root, ['npm', 'pack', '--json', '--pack-destination', folder]));
  const [{ filename, files }] = Object.values(JSON.parse(readFileSync(record, 'utf8')));
  return { tarball: join(folder, filename), files };
}

/** A project that has installed the tarball and `others` with no scripts, and has the programs of ./user. */
export async function projectWithTarball(others = [], env = {}) {
  const project = emptyProject();
  const { tarball, files } = await pack();
  const install = (...words) =>
    succeed(project, ['npm', 'install', '--ignore-scripts', '--prefer-offline', '--no-audit', ...words], env);
  await install(tarball, ...others);
  cpSync(join(import.meta.dirname, 'user'), project, { recursive: true });
  return { project, files, install };
}

/** What user/exercise.cjs returns where all is well. */
export const EXERCISED = {
  echoes: ['baidu_std', 'grpc', 'http'].map((protocol) => `${protocol}: 1,2,3 and 4194304 bytes`),
  transports: ['shm'],
  released: true,
  readBack: '1,2,3',
  missingFile: 'IO',
};

/** Runs the first example of the README that was installed. `node` is the command that starts Node. */
export async function checkExample(project, env, node = [process.execPath]) {
  const readme = readFileSync(join(project, 'node_modules/tensorwire/README.md'), 'utf8');
  const [, source, output] = /^```js\n([^]*?)^```\n\n```text\n([^]*?)^```/m.exec(readme);
  writeFileSync(join(project, 'example.mjs'), source);
  assert.equal(await succeed(project, [...node, 'example.mjs'], env), output);
}

/** Why the installed package does without its addon, or '' if it uses it. The example runs either way. */
export async function whyNoAddon(project, env, node = [process.execPath]) {
  const source = "require('tensorwire/rpc').socketBackend().reason ?? ''";
  return (await succeed(project, [...node, '--print', source], env)).trim();
}

export async function checkCommand(project, env) {
  // With --no, npx runs what is installed or fails: it never fetches a package of that name.
  const npx = (...words) => succeed(project, ['npx', '--no', '--', 'tensorwire', ...words], env);
  const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  assert.equal(await npx('--version'), `${version}\n`);
  assert.match(await npx('demo'), /came back bit for bit/);
}
