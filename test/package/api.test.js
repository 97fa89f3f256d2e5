import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeApi, RECORD } from '../../scripts/api-record.js';
import { describeTypes } from '../../scripts/api-types.js';
import { scratchFolder, test } from '../support/harness.js';
import { run } from '../support/processes.js';

test('the public API is the recorded one', async () => {
  const api = describeApi();
  if (api === readFileSync(RECORD, 'utf8')) return;
  const { stdout } = await run('diff', ['-u', RECORD, '-'], { input: api });
  assert.fail(
    `the public API has changed; if that is meant, run "npm run api" and commit api.txt\n${stdout}`,
  );
});

test('the record follows what a user can reach, and nothing else', () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'index.d.ts'), "export { Box, type Lid } from './box.js';");
  const box = `
    interface Size { width: number }
    /** A comment. */
    export declare class Box { private secret; open(size: Size): void }
    export declare class Lid {}
    export interface Unused { count: number }`;
  const record = (source) => {
    writeFileSync(join(folder, 'box.d.ts'), source);
    return describeTypes(folder, new Map([['boxes', 'index.d.ts']]));
  };
  const before = record(box);
  assert.match(before, /^Box\ntype Lid$/m);
  assert.notEqual(record(box.replace('): void', '): string')), before);
  assert.notEqual(record(box.replace('width: number', 'width: bigint')), before);
  assert.equal(
    record(box.replace('A comment', 'Another').replace('secret', 'x').replace('count', 'y')),
    before,
  );
});

test.run();
