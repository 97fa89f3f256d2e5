// The commands of docs/http.md, typed into a shell beside that page's server.
import assert from 'node:assert/strict';
import { hasCommand } from '../../scripts/tools.js';
import { defer, test, testUnless } from '../support/harness.js';
import { CLI, run, startServer } from '../support/processes.js';
import { examplesIn, PAGES, projectWith } from './examples.js';

const page = new Map(PAGES).get('docs/http.md');
const { TENSORWIRE_GRPCURL: GRPCURL } = process.env;
const PROGRAMS = [
  ['curl', 'curl -sS', !hasCommand('curl') && 'curl is not installed'],
  ['grpcurl', `"${GRPCURL}"`, !GRPCURL && 'TENSORWIRE_GRPCURL does not name grpcurl'],
  ['npx tensorwire', `"${process.execPath}" "${CLI}"`, false],
];

const commands = [...page.matchAll(/^```console\n([^]*?)^```/gm)]
  .flatMap(([, block]) => block.split(/^\$ /m).slice(1))
  .map((text) => text.split(/\n([^]*)/, 2));

for (const [name, program, obstacle] of PROGRAMS) {
  testUnless(obstacle)(`${name} prints what the page says`, async () => {
    const { schemas } = examplesIn(PAGES).find((example) => example.schemas.length > 0);
    // Any free port, so that the test does not depend on 8000 being one.
    const source = /^```mjs\n([^]*?)^```/m.exec(page)[1].replace('8000', '0');
    const server = await startServer(process.execPath, ['server.mjs'], {
      cwd: projectWith([...schemas, ['server.mjs', source]]),
    });
    defer(() => server.stop());
    const own = commands.filter(([command]) => command.startsWith(`${name} `));
    assert.ok(own.length > 0);
    for (const [command, output] of own) {
      const { code, stdout, stderr } = await run('sh', [
        '-c',
        command.replace(name, program).replace('127.0.0.1:8000', server.address),
      ]);
      assert.deepEqual([code, stdout.trimEnd()], [0, output.trimEnd()], stderr);
    }
  });
}

test.run();
