// npm runs this before it packs a clone, which it does for `npm pack` and to install from a git URL. It compiles the
// library, and puts addons in prebuilds/: portable ones for a tarball, and this system's own for an install.
import { copyFileSync, existsSync, mkdirSync, realpathSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { buildAddon, checkToolchain } from './cmake.js';
import { condaEnvironment, OLDEST_GLIBC } from './conda.js';
import { library, packages } from './steps.js';
import { checkNode, fail, hasCommand, installed, root } from './tools.js';

const PLATFORM = `${process.platform}-${process.arch}`;
const { npm_command: command, npm_config_local_prefix: project } = process.env;

/** The addons that a tarball carries, each with its conda-forge environment, its compiler there and its build folder. */
const PORTABLE = [
  ['linux-x64', 'toolchain', 'x86_64-conda-linux-gnu-g++', 'portable'],
  ['linux-arm64', 'arm64-toolchain', 'aarch64-conda-linux-gnu-g++', 'portable-arm64'],
];

/** Whether addons for an old glibc are wanted and can be had. */
function buildsPortable() {
  if (command !== 'pack' && command !== 'publish') return false;
  if (PLATFORM === 'linux-x64' && hasCommand('micromamba')) return true;
  const problem = `the addons for glibc ${OLDEST_GLIBC} can be built only on linux-x64, with micromamba`;
  if (command === 'publish') fail(problem);
  console.error(`tensorwire: warning: ${problem}; this tarball's addon is for systems like this one only`);
  return false;
}

checkNode();
const builds = buildsPortable()
  ? PORTABLE.map(([platform, environment, compiler, folder]) => ({
      platform,
      folder: join(root, 'build', folder),
      variables: {
        TENSORWIRE_PORTABLE: 'ON',
        CMAKE_CXX_COMPILER: join(condaEnvironment(environment), 'bin', compiler),
        // conda-forge's own specs would write its folder into the addon, as a place to load libraries from.
        CMAKE_SHARED_LINKER_FLAGS: '-specs=builtin.specs',
      },
    }))
  : [{ platform: PLATFORM, folder: join(root, 'build'), variables: {} }];
checkToolchain(builds[0].variables.CMAKE_CXX_COMPILER);

// An npm that has just installed this folder's packages need not be followed by another.
const installedHere =
  ['install', 'ci'].includes(command) && project && realpathSync(project) === realpathSync(root);
if (installedHere && existsSync(installed('tsc'))) packages.record();
packages.update();
library.update();

rmSync(join(root, 'prebuilds'), { recursive: true, force: true });
for (const { platform, folder, variables } of builds) {
  const addon = buildAddon(folder, variables);
  mkdirSync(join(root, 'prebuilds', platform), { recursive: true });
  copyFileSync(addon, join(root, 'prebuilds', platform, 'tensorwire.node'));
}
