// The public API as text. A test holds it to the checked-in record, so that every change to it shows in a diff.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { describeTypes } from './api-types.js';
import { entries, root } from './tools.js';

export const RECORD = join(root, 'api.txt');

const help = (...words) =>
  execFileSync(process.execPath, [join(root, 'bin/tensorwire.js'), ...words, '--help'], { encoding: 'utf8' });

/** The left column of the table under `title`. */
function column(text, title) {
  const [table] = text.split(`\n${title}:\n`)[1].split('\n\n');
  return [...table.matchAll(/^ {2}(\S.*?) {2}/gm)].map(([, cell]) => cell);
}

function describeCommands() {
  return column(help(), 'Commands')
    .sort()
    .map((usage) =>
      [`tensorwire ${usage}`, ...column(help(...usage.match(/\b[a-z]+\b/g)), 'Options').sort()].join(
        '\n    ',
      ),
    );
}

/** `text` is the record, and `uncommented` names what has no doc comment. */
export function describeApi() {
  const files = new Map([...entries()].map(([entry, { types }]) => [entry, types.default]));
  const heading =
    '# The public API of tensorwire\n\n"npm run api" writes this file, and "npm test" checks it.';
  const { text, uncommented } = describeTypes(root, files);
  return { text: `${[heading, text, '## Commands', ...describeCommands()].join('\n\n')}\n`, uncommented };
}
