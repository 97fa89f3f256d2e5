// Installs and builds what fuzzing needs beyond `npm run build`.
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { uvHeaders } from '../../scripts/cmake.js';
import { fail, hasCommand, root, run } from '../../scripts/tools.js';

/** Programs, corpora and failing inputs. */
export const BUILD = join(root, 'build/fuzz');

function install() {
  const [lock, stamp] = ['package-lock.json', 'node_modules/.installed'].map((file) =>
    join(import.meta.dirname, file),
  );
  if (existsSync(stamp) && readFileSync(stamp).equals(readFileSync(lock))) return;
  console.error('Installing the instrumentation...');
  run('npm', ['ci', '--prefix', 'fuzz/engine', '--ignore-scripts', '--no-audit']);
  cpSync(lock, stamp);
}

/** `programs` are targets of native/CMakeLists.txt. */
export function setUp(programs) {
  if (!hasCommand('clang++'))
    fail('fuzzing needs clang and its libFuzzer (Debian: apt install clang libclang-rt-dev)');
  if (programs.includes('driver')) install();
  if (!existsSync(join(BUILD, 'Makefile'))) {
    console.error('Building the fuzzers...');
    const includes = [uvHeaders(), join(root, 'node_modules/node-addon-api')];
    const settings = ['-DCMAKE_CXX_COMPILER=clang++', `-DNODE_API_INCLUDE_DIRS=${includes.join(';')}`];
    run('cmake', ['-G', 'Unix Makefiles', '-S', 'fuzz/native', '-B', BUILD, ...settings]);
  }
  run('cmake', ['--build', BUILD, '--parallel', String(availableParallelism()), '--target', ...programs]);
}
