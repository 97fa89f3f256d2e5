// Builds the C++ with CMake. It ships in the package, so that an installed copy can build its own addon.
import { existsSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { fail, hasCommand, run } from './tools.js';

/** The folders that have node_api.h and uv.h. They differ where Node is linked to a shared libuv. */
function nodeHeaders() {
  const prefixes = [process.env.npm_config_nodedir, dirname(dirname(realpathSync(process.execPath)))];
  const folders = prefixes
    .filter(Boolean)
    .flatMap((prefix) => [join(prefix, 'include', 'node'), join(prefix, 'include')]);
  return ['node_api.h', 'uv.h'].map((header) => folders.find((folder) => existsSync(join(folder, header))));
}

/** Ends the script if a tool is missing, and names every such tool at once. */
export function checkToolchain(compiler = process.env.CXX?.split(' ')[0]) {
  const missing = [];
  if (!hasCommand('cmake')) missing.push('CMake 3.16 or later (Debian: apt install cmake)');
  if (!(compiler ? [compiler] : ['c++', 'g++', 'clang++']).some(hasCommand))
    missing.push('a C++20 compiler (Debian: apt install g++)');
  if (!['make', 'ninja'].some(hasCommand)) missing.push('make or ninja (Debian: apt install make)');
  if (nodeHeaders().includes(undefined))
    missing.push("Node's headers, with uv.h (install them, or set npm_config_nodedir to their prefix)");
  if (missing.length > 0) fail(`cannot build the addon without ${missing.join(' and ')}`);
}

/** Configures `folder` with the given CMake variables, and builds `target` in it. */
export function cmake(folder, target, variables = {}) {
  const addonApi = dirname(createRequire(import.meta.url).resolve('node-addon-api/package.json'));
  const settings = Object.entries({
    CMAKE_BUILD_TYPE: 'Release',
    NODE_INCLUDE_DIRS: [addonApi, ...new Set(nodeHeaders())].join(';'),
    ...variables,
  }).map(([name, value]) => `-D${name}=${value}`);
  // A folder keeps the generator that it was first configured with.
  const fresh = !existsSync(join(folder, 'CMakeCache.txt'));
  const generator = fresh && hasCommand('ninja') ? ['-G', 'Ninja'] : [];
  run('cmake', ['-S', '.', '-B', folder, ...generator, ...settings]);
  const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
  run('cmake', ['--build', folder, '--target', target, '--parallel', jobs]);
}

/** Builds the addon and none of the tests' programs, and returns its path. */
export function buildAddon(folder, variables) {
  console.error('Building the addon...');
  cmake(folder, 'tensorwire', variables);
  return join(folder, 'Release', 'tensorwire.node');
}
