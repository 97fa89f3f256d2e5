// Follows each guide in an empty project. A block whose first line is `// NAME` is saved as that file, and each command of a
// `console` block must print what follows it, in which `...` stands for any text. Other blocks are not run.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { hasCommand, root } from '../../scripts/tools.js';
import { NO_BRPC } from '../interop/brpc-peer.js';
import { BRPC_PEER } from '../interop/matrix/peers.js';
import { test, testUnless } from '../support/harness.js';
import { freePort } from '../support/network.js';
import { projectWith } from './examples.js';
import { openShell } from './shell.js';

const FOLDER = join(root, 'docs/guides');
const GUIDES = new Map(readdirSync(FOLDER).map((name) => [name, readFileSync(join(FOLDER, name), 'utf8')]));

function obstacleTo(guide) {
  const used = ['curl', 'openssl', 'perl', 'tcpdump'].filter((tool) => guide.includes(`\n$ ${tool} `));
  const missing = ['bash', ...used].find((tool) => !hasCommand(tool));
  if (missing) return `${missing} is not installed`;
  return (
    used.includes('tcpdump') &&
    spawnSync('tcpdump', ['-i', 'lo', '-L']).status !== 0 &&
    'tcpdump may not capture'
  );
}

/** `...` stays within its line, unless it is the whole line. */
function patternOf(output) {
  const escaped = (text) => text.replace(/[^\w\s]/g, '\\$&');
  const lines = output
    .split('\n')
    .map((line) => (line.trim() === '...' ? '[^]+' : line.split('...').map(escaped).join('.+')));
  return new RegExp(`^${lines.join('\n')}$`);
}

async function follow(guide) {
  const cwd = projectWith([]);
  const type = openShell(cwd);
  // Any free port, so that the test does not depend on 8000 being one.
  const text = guide.replaceAll('8000', await freePort());
  assert.match(text, /^```console\n\$ /m);
  for (const [, language, block] of text.matchAll(/^```(\w+)\n([^]*?)^```/gm)) {
    const [, file] = /^\/\/ (\S+)\n/.exec(block) ?? [];
    if (file) writeFileSync(join(cwd, file), block);
    else assert.match(language, /^(console|sh|yaml)$/, `this block names no file:\n${block}`);
    if (language !== 'console') continue;
    for (const step of block.split(/^\$ /m).slice(1)) {
      const [command, output] = step.split(/\n([^]*)/, 2);
      const pattern = patternOf(output);
      const printed = await type(command, (sofar) => pattern.test(sofar));
      assert.ok(pattern.test(printed), `$ ${command}\n${printed}\nThe guide has:\n${output}`);
    }
  }
}

for (const [name, guide] of GUIDES)
  testUnless(obstacleTo(guide))(`${name} can be followed`, () => follow(guide));

testUnless(NO_BRPC)('call-a-service.md can be followed with a real brpc server for its stand-in', () => {
  const [before, after] = GUIDES.get('call-a-service.md').split('$ node stand-in.mjs &');
  assert.ok(after);
  return follow(`${before}$ "${BRPC_PEER}" serve 127.0.0.1:8000 2>/dev/null &${after}`);
});

test.run();
