// npm runs this before it packs a clone, which it does for `npm pack` and to install from a git URL. It compiles the
// library, and puts an addon in prebuilds/: a portable one for a tarball, and this system's own for an install.
import { copyFileSync, existsSync, mkdirSync, realpathSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { buildAddon, checkToolchain } from './cmake.js';
import { condaEnvironment, OLDEST_GLIBC } from './conda.js';
import { library, packages } from './steps.js';
import { checkNode, fail, hasCommand, installed, root } from './tools.js';

const PLATFORM = `${process.platform}-${process.arch}`;
const { npm_command: command, npm_config_local_prefix: project } = process.env;

/** The compiler that links against an old glibc, if it is wanted and can be had. */
function portableCompiler() {
  if (command !== 'pack' && command !== 'publish') return undefined;
  if (PLATFORM === 'linux-x64' && hasCommand('micromamba'))
    return join(condaEnvironment('toolchain'), 'bin', 'x86_64-conda-linux-gnu-g++');
  const problem = `an addon for glibc ${OLDEST_GLIBC} can be built only on linux-x64, with micromamba`;
  if (command === 'publish') fail(problem);
  console.error(`tensorwire: warning: ${problem}; this tarball's addon is for systems like this one only`);
  return undefined;
}

checkNode();
const compiler = portableCompiler();
checkToolchain(compiler);

// An npm that has just installed this folder's packages need not be followed by another.
const installedHere =
  ['install', 'ci'].includes(command) && project && realpathSync(project) === realpathSync(root);
if (installedHere && existsSync(installed('tsc'))) packages.record();
packages.update();
library.update();

const addon = compiler
  ? buildAddon(join(root, 'build', 'portable'), {
      TENSORWIRE_PORTABLE: 'ON',
      CMAKE_CXX_COMPILER: compiler,
      // conda-forge's own specs would write its folder into the addon, as a place to load libraries from.
      CMAKE_SHARED_LINKER_FLAGS: '-specs=builtin.specs',
    })
  : buildAddon(join(root, 'build'));
rmSync(join(root, 'prebuilds'), { recursive: true, force: true });
mkdirSync(join(root, 'prebuilds', PLATFORM), { recursive: true });
copyFileSync(addon, join(root, 'prebuilds', PLATFORM, 'tensorwire.node'));
