// Usage: node scripts/sanitize.js asan|tsan [TEXT]...  Builds all the C++ with a sanitizer, and runs on it the test
// files whose path holds any TEXT. A report from any process fails the run, even if every test passed.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { cmake } from './cmake.js';
import { faultsIn, withNames } from './sanitizer-reports.js';
import { fail, root } from './tools.js';

const SANITIZERS = {
  asan: {
    checks: 'address,undefined',
    variables: ['ASAN_OPTIONS', 'UBSAN_OPTIONS'],
    // Node leaves memory behind at exit. The suite counts our own blocks.
    options: ['detect_leaks=0', 'quarantine_size_mb=32'],
    tests: [],
  },
  tsan: {
    checks: 'thread',
    variables: ['TSAN_OPTIONS'],
    options: [
      // The logs decide, since Node itself draws warnings; and one of those must not hide ours at the same address.
      'exitcode=0',
      'suppress_equal_addresses=0',
      'atexit_sleep_ms=0',
      // Node's own handler would end the process with no report.
      'handle_segv=2',
      // GCC's runtime knows no library that is loaded after its first warning, so we name the frames ourselves.
      'symbolize=0',
      "stack_trace_format='    #%n (%m+%o)'",
    ],
    // The files in which threads meet.
    tests: [
      'buffer/workers',
      'device/workers',
      'device/double',
      'native/core',
      'transfer/prefetch',
      'transfer/handover',
      'rpc/sealing',
    ],
  },
};

function build(folder, { checks }) {
  console.error(`Building with -fsanitize=${checks}...`);
  cmake(folder, 'all', {
    TENSORWIRE_SANITIZE: checks,
    CMAKE_CXX_COMPILER: 'g++',
    CMAKE_CXX_FLAGS_RELEASE: '-O1',
  });
}

function environment(name, folder, logs) {
  const { variables, options } = SANITIZERS[name];
  const settings = [...options, 'allocator_may_return_null=1', `log_path='${join(logs, name)}'`].join(':');
  const library = (file) => execFileSync('g++', [`-print-file-name=${file}`], { encoding: 'utf8' }).trim();
  return {
    ...process.env,
    ...Object.fromEntries(variables.map((variable) => [variable, settings])),
    TENSORWIRE_ADDON: join(folder, 'Release/tensorwire.node'),
    TENSORWIRE_CORE_TEST: join(folder, 'Release/core_test'),
    TENSORWIRE_TEST_BUILD: folder,
    // Node is not built with the sanitizer, whose runtime must come first; and ASan hooks exceptions only if
    // libstdc++ is loaded.
    LD_PRELOAD: [`lib${name}.so`, 'libstdc++.so'].map(library).join(' '),
  };
}

/**
 * A sanitizer needs fixed ranges of addresses, into which a kernel with more than 28 random bits maps libraries. A
 * container may forbid turning that off; the sanitizer then says so if it cannot start.
 */
function withFixedAddresses(command) {
  return spawnSync('setarch', ['-R', 'true']).status === 0 ? ['setarch', '-R', ...command] : command;
}

/** Shows the tests' output, but for their totals, which it returns. */
async function runTests(wanted, env) {
  const [program, ...args] = withFixedAddresses([process.execPath, 'test/run.js', ...wanted]);
  const child = spawn(program, args, { cwd: root, env, stdio: ['ignore', 'pipe', 'inherit'] });
  const closed = once(child, 'close');
  // A run that ends with no totals has failed, whatever its exit code.
  let [passed, failed, rest] = [0, 1, ''];
  for await (const line of createInterface(child.stdout)) {
    const totals = /^(\d+) passed, (\d+) failed(.*)$/.exec(line);
    if (totals) [passed, failed, rest] = [Number(totals[1]), Number(totals[2]), totals[3]];
    else console.log(line);
  }
  const [code] = await closed;
  return { passed, failed: failed || Number(code !== 0), rest };
}

const [name, ...wanted] = process.argv.slice(2);
const sanitizer = SANITIZERS[name] ?? fail(`choose ${Object.keys(SANITIZERS).join(' or ')}`);
const folder = join(root, 'build', name);
build(folder, sanitizer);

const logs = mkdtempSync(join(tmpdir(), `tensorwire-${name}-`));
const { passed, failed, rest } = await runTests(
  wanted.length > 0 ? wanted : sanitizer.tests,
  environment(name, folder, logs),
);
const reports = readdirSync(logs).flatMap((file) => faultsIn(readFileSync(join(logs, file), 'utf8')));
rmSync(logs, { recursive: true });
for (const report of reports) console.log(`FAIL a process reported:\n${withNames(report)}`);
console.log(`${passed} passed, ${failed + reports.length} failed${rest}`);
process.exitCode = failed + reports.length > 0 ? 1 : 0;
