// Usage: npm run test:asan [-- TEXT]. Runs the suite on an addon that is built with ASan and UBSan.
import { execFileSync, spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { buildAddon } from './cmake.js';
import { root } from './tools.js';

const addon = buildAddon(join(root, 'build/asan'), { TENSORWIRE_SANITIZE: 'ON', CMAKE_CXX_COMPILER: 'g++' });
const library = (name) => execFileSync('g++', [`-print-file-name=${name}`], { encoding: 'utf8' }).trim();
const env = {
  ...process.env,
  TENSORWIRE_ADDON: addon,
  // Node is not built with ASan, whose runtime must come first; and it hooks exceptions only if libstdc++ is loaded.
  LD_PRELOAD: ['libasan.so', 'libstdc++.so'].map(library).join(' '),
  // Node leaves memory behind at exit. The suite counts our own blocks.
  ASAN_OPTIONS: 'detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32',
};
const { status } = spawnSync(process.execPath, ['test/run.js', ...process.argv.slice(2)], {
  cwd: root,
  env,
  stdio: 'inherit',
});
process.exitCode = status ?? 1;
