// Usage: node test/run.js [--install] [TEXT]...  Runs each *.test.js whose path holds any TEXT, in a process of its
// own, so that a crash or a hang is one file's failure and the block counters start at zero. With --install it runs
// each *.install.js instead: those need a registry, and compile the addon several times. The files that need no
// socket run a second time under --no-addons, on the JavaScript fallback, and those named no-addon* run only so.
import { mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs, stripVTControlCharacters } from 'node:util';
import { fail, filesUnder, root } from '../scripts/tools.js';
import { run } from './support/processes.js';

const { values, positionals: wanted } = parseArgs({
  options: { install: { type: 'boolean' } },
  allowPositionals: true,
});
const [pattern, timeout] = values.install ? [/\.install\.js$/, 900_000] : [/\.test\.js$/, 300_000];
const files = filesUnder(['test'], pattern).filter(
  (file) => wanted.length === 0 || wanted.some((text) => file.includes(text)),
);
if (files.length === 0) fail(`no test file matches ${wanted.join(' or ')}`);

const NEEDS_NO_SOCKET =
  /^test\/(buffer\/(iobuf|pool)|tensor\/|files\/|codec\/fluid|wire\/|schema\/(defaults|json|messages)\.)/;
const NEEDS_NO_ADDON = /\/no-addon[^/]*\.test\.js$/;
const runs = [
  ...files.map((file) => [file, NEEDS_NO_ADDON.test(file) ? ' --no-addons' : '']),
  ...files.filter((file) => NEEDS_NO_SOCKET.test(file)).map((file) => [file, ' --no-addons']),
];

// Node parses these certificates as it starts, which takes thrice as long as the rest of starting. Only installs need them.
if (!values.install) delete process.env.NODE_EXTRA_CA_CERTS;

if (values.install) {
  // The installs keep their one tarball here.
  const shared = (process.env.TENSORWIRE_TEST_SHARED = mkdtempSync(join(tmpdir(), 'tensorwire-packed-')));
  process.on('exit', () => rmSync(shared, { recursive: true }));
}

const totals = { passed: 0, failed: 0, skipped: 0 };

async function runFile([file, flag]) {
  const start = performance.now();
  const result = await run(process.execPath, ['--expose-gc', file], {
    cwd: root,
    // Child processes inherit the flag from here.
    env: { ...process.env, NODE_OPTIONS: (process.env.NODE_OPTIONS ?? '') + flag },
    timeout: timeout * Number(process.env.TENSORWIRE_TEST_PATIENCE ?? 1),
    killSignal: 'SIGKILL',
  });
  const output = stripVTControlCharacters(result.stdout);
  const count = (label) => Number(new RegExp(`^  ${label}: +(\\d+)$`, 'm').exec(output)?.[1]);
  const skips = output.match(/^skipped: .*$/gm) ?? [];
  const passed = count('Passed') || 0;
  // No summary, or a bad exit after a good one, is a failure of the file itself.
  const broken = Number.isNaN(count('Total')) || result.code !== 0;
  const failed = count('Total') - passed || Number(broken);
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  console.log(`${failed ? 'FAIL' : 'ok  '} ${file}${flag} (${passed} in ${seconds} s)`);
  for (const line of skips) console.log(`     ${line}`);
  if (failed) console.log(`${output}${result.stderr}exit: ${result.code}`);
  totals.passed += passed;
  totals.failed += failed;
  totals.skipped += skips.length;
}

// Most files spend much of their time waiting. The installs share a build folder.
const lanes = values.install ? 1 : Math.min(2, availableParallelism());
await Promise.all(
  Array.from({ length: lanes }, async () => {
    while (runs.length > 0) await runFile(runs.shift());
  }),
);
console.log(
  `${totals.passed} passed, ${totals.failed} failed${totals.skipped ? `, ${totals.skipped} skipped` : ''}`,
);
process.exitCode = totals.failed > 0 ? 1 : 0;
