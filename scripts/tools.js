// What the build, lint and test scripts share. Only Node's own modules may be imported: nothing is installed yet.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));

export function fail(message) {
  console.error(`tensorwire: ${message}`);
  process.exit(1);
}

export function hasCommand(command) {
  return spawnSync(command, ['--version'], { stdio: 'ignore' }).error === undefined;
}

/** Runs a command in the project's root and shows its output only if it fails, which ends the script. */
export function run(command, args) {
  const result = spawnSync(command, args, { cwd: root, encoding: 'utf8', maxBuffer: 1 << 28 });
  if (result.status === 0) return;
  console.error(result.error?.message ?? result.stdout + result.stderr);
  fail(`this failed: ${command} ${args.join(' ')}`);
}

/** The path of a program that a package installs. */
export function installed(program) {
  return join(root, 'node_modules', '.bin', program);
}

/** The files below the given folders, relative to the root and sorted. */
export function filesUnder(folders, pattern = /./) {
  const walk = (folder) =>
    readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) =>
      entry.isDirectory() ? walk(join(folder, entry.name)) : [join(folder, entry.name)],
    );
  return folders
    .filter((folder) => existsSync(join(root, folder)))
    .flatMap(walk)
    .filter((file) => pattern.test(file))
    .sort();
}
