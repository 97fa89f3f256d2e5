// Builds the C++ with CMake. It ships in the package, so that an installed copy can build its own addon.
import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fail, hasCommand, root, run } from './tools.js';

/** The folder that has uv.h, which no package brings. Where Node is linked to a shared libuv it is the second. */
export function uvHeaders() {
  return [process.env.npm_config_nodedir, dirname(dirname(realpathSync(process.execPath)))]
    .filter(Boolean)
    .flatMap((prefix) => [join(prefix, 'include', 'node'), join(prefix, 'include')])
    .find((folder) => existsSync(join(folder, 'uv.h')));
}

/** Ends the script if a tool is missing, and names every such tool at once. */
export function checkToolchain(compiler = process.env.CXX?.split(' ')[0]) {
  const missing = [];
  if (!hasCommand('cmake')) missing.push('CMake 3.16 or later (Debian: apt install cmake)');
  if (!(compiler ? [compiler] : ['c++', 'g++', 'clang++']).some(hasCommand))
    missing.push('a C++20 compiler (Debian: apt install g++)');
  if (!['make', 'ninja'].some(hasCommand)) missing.push('make or ninja (Debian: apt install make)');
  if (!uvHeaders())
    missing.push("Node's headers, with uv.h (install them, or set npm_config_nodedir to their prefix)");
  if (missing.length > 0) fail(`cannot build the addon without ${missing.join(' and ')}`);
}

function nodeApiHeaders() {
  const require = createRequire(import.meta.url);
  return [
    require('node-api-headers').include_dir,
    dirname(require.resolve('node-addon-api/package.json')),
  ].join(';');
}

/** Configures `folder` with the given CMake variables, and builds `target` in it. */
export function cmake(folder, target, variables = {}) {
  const settings = Object.entries({
    CMAKE_BUILD_TYPE: 'Release',
    NODE_API_INCLUDE_DIRS: nodeApiHeaders(),
    UV_INCLUDE_DIR: uvHeaders(),
    ...variables,
  }).map(([name, value]) => `-D${name}=${value}`);
  // A folder keeps the generator that it was first given.
  if (!existsSync(join(folder, 'CMakeCache.txt')) && hasCommand('ninja')) settings.push('-GNinja');
  run('cmake', ['-S', root, '-B', folder, ...settings]);
  const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
  run('cmake', ['--build', folder, '--target', target, '--parallel', jobs]);
}

/** Builds the addon and none of the tests' programs, and returns its path. */
export function buildAddon(folder, variables) {
  console.error('Building the addon...');
  cmake(folder, 'tensorwire', variables);
  return join(folder, 'Release', 'tensorwire.node');
}
