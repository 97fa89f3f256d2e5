// What the build, lint and test scripts share. Only Node's own modules may be imported: nothing is installed yet.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('..', import.meta.url));

export function fail(message) {
  console.error(`tensorwire: ${message}`);
  process.exit(1);
}

export function checkNode() {
  const [major, minor] = process.versions.node.split('.').map(Number);
  // The others cannot require() an ES module.
  if (!(major > 22 || (major === 22 && minor >= 12) || (major === 20 && minor >= 19)))
    fail(`Node 20.19 or a later 20, or 22.12 or later, is needed; this is ${process.version}`);
}

/** The package's entry points: what a user imports, and the files that package.json gives for it. */
export function entries() {
  const { name, exports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  return new Map(
    Object.entries(exports)
      .filter(([, files]) => files.types && existsSync(join(root, files.default)))
      .map(([path, files]) => [name + path.slice(1), files]),
  );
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
    readdirSync(join(root, folder), { withFileTypes: true })
      .filter(({ name }) => name !== 'node_modules')
      .flatMap((entry) =>
        entry.isDirectory() ? walk(join(folder, entry.name)) : [join(folder, entry.name)],
      );
  return folders
    .filter((folder) => existsSync(join(root, folder)))
    .flatMap(walk)
    .filter((file) => pattern.test(file))
    .sort();
}
