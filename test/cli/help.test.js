import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { helpFor, parseWords } from '../../dist/tools/cli/command.js';
import { loadCommands } from '../../dist/tools/cli/main.js';
import { succeeds } from '../support/commands.js';
import { test } from '../support/harness.js';

const ENDS_WITH_EXAMPLES = /\n\nExamples?:((\n {2}# .+\.\n {2}tensorwire .+)+)\n?$/;

/** As a shell splits the line. */
const wordsOf = (line) =>
  execFileSync('sh', ['-c', `printf '%s\\n' ${line}`], { encoding: 'utf8' })
    .trimEnd()
    .split('\n');

for (const command of await loadCommands()) {
  test(`the help of ${command.name} ends with examples that it can parse`, () => {
    const [, examples] = ENDS_WITH_EXAMPLES.exec(helpFor(command)) ?? assert.fail(helpFor(command));
    const start = `  tensorwire ${command.name} `;
    for (const line of examples.split('\n').filter((each) => each.startsWith('  tensorwire'))) {
      assert.ok(line.startsWith(start), line);
      assert.ok(parseWords(command, wordsOf(line.slice(start.length))), line);
    }
  });
}

test('--help prints them, and so does a list of commands', async () => {
  for (const words of [[], ['fuzz'], ['fuzz', 'run']])
    await succeeds([...words, '--help'], ENDS_WITH_EXAMPLES);
});

test.run();
