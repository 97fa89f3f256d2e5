// Sets Python environments up, once, in the user's cache folder.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { run } from '../../scripts/tools.js';

const CACHE = join(process.env.XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'tensorwire');

export const works = (command, ...args) => spawnSync(command, args, { stdio: 'ignore' }).status === 0;

/** The command of a Python of that version that can make a venv, and in which `condition` is true. */
export const pythonOf = (version, condition = 'True') =>
  [`python${version}`, 'python3'].find((command) =>
    works(
      command,
      '-c',
      `import ensurepip, os, sys, sysconfig; assert sys.version.startswith("${version}.") and ${condition}`,
    ),
  );

export const cacheFolder = (name) => join(CACHE, name);

export function cached(name, build) {
  const folder = cacheFolder(name);
  if (existsSync(join(folder, 'ready'))) return folder;
  console.error(`Setting up ${name} in ${CACHE}...`);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(CACHE, { recursive: true });
  build(folder);
  writeFileSync(join(folder, 'ready'), '');
  return folder;
}

export const conda = (prefix, ...packages) =>
  run('micromamba', ['create', '-q', '-y', '-p', prefix, '-c', 'conda-forge', ...packages]);
export const pip = (folder, ...packages) =>
  run(join(folder, 'bin/python'), ['-m', 'pip', 'install', '-q', ...packages]);
