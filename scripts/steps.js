// The steps that set a clone up. Each runs only if its inputs have changed, and writes to stderr only, so that the
// command that follows it owns stdout.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { writeBuiltInProtos } from './built-in-protos.js';
import { cmake } from './cmake.js';
import { writeCommonJsTypes } from './commonjs-types.js';
import { filesUnder, installed, root, run } from './tools.js';

/** The stamps are in node_modules, which installing empties: new packages thus make every step stale. */
function step(name, output, inputs, settings, action) {
  const hash = createHash('sha256').update(root).update(settings);
  for (const file of inputs) hash.update(file).update(readFileSync(join(root, file)));
  const digest = hash.digest('hex');
  const stamp = join(root, 'node_modules', '.cache', 'tensorwire', name);
  const isStale = () =>
    !(existsSync(join(root, output)) && existsSync(stamp) && readFileSync(stamp, 'utf8') === digest);
  const record = () => {
    mkdirSync(dirname(stamp), { recursive: true });
    writeFileSync(stamp, digest);
  };
  const update = () => {
    if (!isStale()) return;
    action();
    record();
  };
  return { isStale, record, update };
}

export const packages = step('packages', 'node_modules/typescript', ['package-lock.json'], '', () => {
  console.error('Installing packages...');
  // An npm that runs this script hands its own flags down.
  run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-dry-run', '--no-global', '--loglevel=error']);
});

const brpcRoot = process.env.BRPC_ROOT ? resolve(process.env.BRPC_ROOT) : '';
const nativeInputs = [
  'CMakeLists.txt',
  ...filesUnder(['native', 'include', 'examples', 'proto', 'test', 'bench'], /\.(cc|h|proto)$|CMakeLists/),
];

/** The addon, and the programs that the tests run. */
export const native = step('addon', 'build/Release/tensorwire.node', nativeInputs, brpcRoot, () => {
  console.error(brpcRoot ? 'Building the addon and the brpc peer...' : 'Building the addon...');
  cmake(join(root, 'build'), 'all', { BRPC_ROOT: brpcRoot });
});

const libraryInputs = [
  'package.json',
  'tsconfig.json',
  'scripts/commonjs-types.js',
  'scripts/built-in-protos.js',
  'scripts/bundles.js',
  ...filesUnder(['src', 'proto']),
];

export const library = step('library', 'dist/entries/index.js', libraryInputs, '', () => {
  console.error('Compiling TypeScript...');
  rmSync(join(root, 'dist'), { recursive: true, force: true });
  run(installed('tsc'), []);
  writeBuiltInProtos();
  writeCommonJsTypes();
  // In a process of its own, since it imports packages that may not have been installed when this one started.
  run(process.execPath, ['scripts/bundles.js']);
});
