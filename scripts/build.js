// Installs and builds whatever is missing or out of date. It writes to stderr only, so that the command that
// follows it owns stdout.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { fail, filesUnder, hasCommand, installed, root, run } from './tools.js';

function checkNode() {
  const [major, minor] = process.versions.node.split('.').map(Number);
  if (major < 20 || (major === 20 && minor < 19))
    fail(`Node 20.19 or later is needed; this is ${process.version}`);
}

/** Names every missing tool at once, and returns the folder that has uv.h. */
function checkToolchain() {
  const missing = [];
  if (!hasCommand('cmake')) missing.push('CMake 3.16 or later (Debian: apt install cmake)');
  const compilers = process.env.CXX ? [process.env.CXX.split(' ')[0]] : ['c++', 'g++', 'clang++'];
  if (!compilers.some(hasCommand)) missing.push('a C++20 compiler (Debian: apt install g++)');
  if (!['make', 'ninja'].some(hasCommand)) missing.push('make or ninja (Debian: apt install make)');
  const prefixes = [process.env.npm_config_nodedir, dirname(dirname(realpathSync(process.execPath)))];
  const headers = prefixes
    .filter(Boolean)
    .map((prefix) => join(prefix, 'include', 'node'))
    .find((folder) => existsSync(join(folder, 'uv.h')));
  if (!headers)
    missing.push("Node's headers, with uv.h (install them, or set npm_config_nodedir to their prefix)");
  if (missing.length > 0) fail(`cannot build the addon without ${missing.join(' and ')}`);
  return headers;
}

/** Whether `output` is missing or was made from other inputs; and a function that records it as made. */
function step(name, output, inputs, settings = '') {
  const hash = createHash('sha256').update(root).update(settings);
  for (const file of inputs) hash.update(file).update(readFileSync(join(root, file)));
  const digest = hash.digest('hex');
  const stamp = join(root, 'node_modules', '.cache', 'tensorwire', name);
  const current =
    existsSync(join(root, output)) && existsSync(stamp) && readFileSync(stamp, 'utf8') === digest;
  const record = () => {
    mkdirSync(dirname(stamp), { recursive: true });
    writeFileSync(stamp, digest);
  };
  return { stale: !current, record };
}

checkNode();
const brpcRoot = process.env.BRPC_ROOT ? resolve(process.env.BRPC_ROOT) : '';
const nativeInputs = [
  'CMakeLists.txt',
  ...filesUnder(['native', 'proto', 'test'], /\.(cc|h|proto)$|CMakeLists/),
];
const addon = step('addon', 'build/Release/tensorwire.node', nativeInputs, brpcRoot);
const packages = step('packages', 'node_modules/typescript', ['package-lock.json']);
const library = step('library', 'dist/index.js', ['tsconfig.json', ...filesUnder(['src'])]);
// Installing starts from an empty node_modules, stamps included, so it makes the other two stale.
const headers = addon.stale || packages.stale ? checkToolchain() : undefined;

if (packages.stale) {
  console.error('Installing packages...');
  run('npm', ['ci', '--include=dev', '--ignore-scripts']);
  packages.record();
}
if (headers) {
  console.error(brpcRoot ? 'Building the addon and the brpc peer...' : 'Building the addon...');
  run(installed('cmake-js'), ['configure', `--CDUV_INCLUDE_DIR=${headers}`, `--CDBRPC_ROOT=${brpcRoot}`]);
  run('cmake', ['--build', 'build', '--parallel', String(availableParallelism())]);
  addon.record();
}
if (library.stale || packages.stale) {
  console.error('Compiling TypeScript...');
  rmSync(join(root, 'dist'), { recursive: true, force: true });
  run(installed('tsc'), []);
  library.record();
}
