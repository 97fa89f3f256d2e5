// Usage: npm run lint [-- --fix]. Formats and lints all code, tests included.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { tidyCommands } from './clang-tidy.js';
import { fail, filesUnder, hasCommand, installed, root } from './tools.js';

const missing = ['clang-format', 'clang-tidy'].filter((tool) => !hasCommand(tool));
if (missing.length > 0)
  fail(`linting C++ needs ${missing.join(' and ')} (Debian: apt install ${missing.join(' ')})`);

const fix = process.argv.includes('--fix');
const cpp = filesUnder(['native', 'include', 'examples', 'test', 'bench', 'fuzz'], /\.(cc|h)$/);

const formatters = [
  [installed('prettier'), fix ? '--write' : '--check', '--log-level=warn', '.'],
  ['clang-format', ...(fix ? ['-i'] : ['--dry-run', '--Werror']), ...cpp],
];
const linters = [
  [installed('eslint'), '--max-warnings=0', ...(fix ? ['--fix'] : []), '.'],
  ...tidyCommands(cpp.filter((file) => file.endsWith('.cc'))),
];

let failures = 0;
async function work(queue) {
  for (let command; (command = queue.shift());) {
    const child = spawn(command[0], command.slice(1), { cwd: root, stdio: ['ignore', 'pipe', 'pipe'] });
    const output = Promise.all([child.stdout.toArray(), child.stderr.toArray()]);
    const [code] = await once(child, 'close');
    if (code === 0) continue;
    console.error(Buffer.concat((await output).flat()).toString());
    failures++;
  }
}

for (const queue of [formatters, linters])
  await Promise.all(Array.from({ length: availableParallelism() }, () => work(queue)));
if (failures > 0) fail(`${failures} of the lint checks failed`);
console.log('lint: clean');
