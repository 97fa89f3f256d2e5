// Runs a program in network and process namespaces of its own, where it may set firewalls and kernel settings.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { hasCommand, root } from '../../scripts/tools.js';
import { testUnless } from './harness.js';
import { run } from './processes.js';

const UNSHARE = [
  ...(process.geteuid() === 0 ? [] : ['--map-root-user']),
  '--net',
  '--pid',
  '--kill-child',
  '--mount-proc',
];

/** As `test`, but skipped unless the shell command `probe` succeeds in such a namespace. */
export function testWhereAllowed(probe) {
  const allowed =
    hasCommand('unshare') &&
    spawnSync('unshare', [...UNSHARE, 'sh', '-ec', `ip link set lo up; ${probe}`]).status === 0;
  return testUnless(!allowed && `\`${probe}\` fails in a new namespace`);
}

/** Gives what `main` resolves with. It is run from its text, with the library's exports, `sh` and `sleep`. */
export async function inNamespace(main, argument = null) {
  const source = `import { execSync } from 'node:child_process';
    import { setTimeout as sleep } from 'node:timers/promises';
    import * as core from 'tensorwire';
    import * as rpc from 'tensorwire/rpc';
    const sh = (command) => execSync(command, { encoding: 'utf8' });
    sh('ip link set lo up');
    console.log(JSON.stringify(await (${main})({ ...core, ...rpc, sh, sleep }, ${JSON.stringify(argument)})));
    process.exit();`;
  const args = [...UNSHARE, process.execPath, '--input-type=module', '--eval', source];
  const { code, stdout, stderr } = await run('unshare', args, { cwd: root });
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}
