// Usage: node scripts/conda.js NAME. Installs one of the environments below from conda-forge if it is not there yet,
// and prints its folder. Only making a release and CI use them.
import { existsSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fail, hasCommand, root, run } from './tools.js';

/** The oldest glibc that the prebuilt addon runs on, which is also the oldest that Node 20 does. */
export const OLDEST_GLIBC = '2.28';

const ENVIRONMENTS = {
  toolchain: ['gxx_impl_linux-64=14', `sysroot_linux-64=${OLDEST_GLIBC}`],
  'arm64-toolchain': ['gxx_impl_linux-aarch64=14', `sysroot_linux-aarch64=${OLDEST_GLIBC}`],
  'newest-node': ['nodejs'],
  grpcurl: ['grpcurl=1.9.3'],
};

export function condaEnvironment(name) {
  const specs = ENVIRONMENTS[name] ?? fail(`choose ${Object.keys(ENVIRONMENTS).join(' or ')}`);
  const prefix = join(root, 'build', 'conda', name);
  const stamp = join(prefix, 'tensorwire-specs');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === specs.join()) return prefix;
  if (!hasCommand('micromamba')) fail(`installing ${specs.join(' and ')} needs micromamba`);
  console.error(`Installing ${specs.join(' and ')} from conda-forge...`);
  rmSync(prefix, { recursive: true, force: true });
  run('micromamba', [
    'create',
    '-q',
    '-y',
    '-p',
    prefix,
    '--override-channels',
    '-c',
    'conda-forge',
    ...specs,
  ]);
  writeFileSync(stamp, specs.join());
  return prefix;
}

if (realpathSync(process.argv[1]) === import.meta.filename) console.log(condaEnvironment(process.argv[2]));
