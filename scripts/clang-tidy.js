// The clang-tidy commands that check our C++. Most checks spend their time walking the headers, so they run once on
// each file that CMake has joined a target's sources into.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { uvHeaders } from './cmake.js';
import { root } from './tools.js';

const DATABASE = join(root, 'build', 'lint');
/** These look only at the file that the compiler is given, or object to the joining. */
const FOR_EACH_FILE = [
  'clang-diagnostic-*',
  'clang-analyzer-*',
  'misc-unused-*',
  'bugprone-suspicious-include',
];
/** The fuzzers have a build of their own, which linting need not wait for. */
const FUZZER_FLAGS = [
  '-std=c++20',
  '-Inative',
  '-DNAPI_CPP_EXCEPTIONS',
  `-isystem${uvHeaders()}`,
  '-isystemnode_modules/node-addon-api',
];

const tidy = (...words) => ['clang-tidy', '--quiet', ...words];

/** The compile command of each source in a joined file. */
function partsOf({ directory, command, file }) {
  return Array.from(readFileSync(file, 'utf8').matchAll(/^#include "(.+)"$/gm), ([, source]) => ({
    directory,
    command: command.replace(file, source),
    file: source,
  }));
}

export function tidyCommands(sources) {
  const built = JSON.parse(readFileSync(join(root, 'build/compile_commands.json')));
  const joined = built.filter(({ file }) => /\/Unity\/[^/]+$/.test(file));
  const parts = joined.flatMap(partsOf);
  mkdirSync(DATABASE, { recursive: true });
  writeFileSync(join(DATABASE, 'compile_commands.json'), JSON.stringify([...built, ...parts]));

  const config = readFileSync(join(root, '.clang-tidy'), 'utf8');
  const [, headers] = /^HeaderFilterRegex: '(.+)'$/m.exec(config);
  const commands = joined.map(({ file }) =>
    tidy(
      `--checks=${FOR_EACH_FILE.map((checks) => `-${checks}`)}`,
      `--header-filter=${headers}|\\.cc$`,
      `-p=${DATABASE}`,
      file,
    ),
  );
  const untidied = [];
  for (const source of sources) {
    const isIn = (entries) => entries.some(({ file }) => file === join(root, source));
    if (isIn(built)) commands.push(tidy(`-p=${DATABASE}`, source));
    else if (isIn(parts)) commands.push(tidy(`--checks=-*,${FOR_EACH_FILE}`, `-p=${DATABASE}`, source));
    else if (source.startsWith('fuzz/')) commands.push(tidy(source, '--', ...FUZZER_FLAGS));
    // The brpc peers have a compile command only when BRPC_ROOT is set.
    else untidied.push(source);
  }
  if (untidied.length > 0)
    console.log(`only formatting is checked in what this build leaves out: ${untidied.join(', ')}`);
  return commands;
}
