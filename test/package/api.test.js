import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describeApi, RECORD } from '../../scripts/api-record.js';
import { describeTypes } from '../../scripts/api-types.js';
import { scratchFolder, test } from '../support/harness.js';
import { run } from '../support/processes.js';

const api = describeApi();

test('the public API is the recorded one', async () => {
  if (api.text === readFileSync(RECORD, 'utf8')) return;
  const { stdout } = await run('diff', ['-u', RECORD, '-'], { input: api.text });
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
    return describeTypes(folder, new Map([['boxes', 'index.d.ts']])).text;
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

test('every public symbol and member has a doc comment', () => {
  assert.deepEqual(api.uncommented, []);
});

test('a missing doc comment is found wherever a user can reach, and an inherited one counts', () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, 'index.d.ts'), "export { Box, SIDES, pack } from './box.js';");
  writeFileSync(
    join(folder, 'box.d.ts'),
    `interface Lid {
      /** Commented. */
      open(): void;
      /** Commented. */
      colour: string;
      width: number;
    }
    /** Commented. */
    export declare class Box implements Lid {
      #private;
      private secret;
      constructor();
      open(): void;
      colour: string;
      get width(): number;
      /** Commented. */
      fill(count: number): void;
      fill(options: { gently: boolean }): void;
    }
    /** Commented. */
    export declare const SIDES: { top: 0 };
    /** @deprecated */
    export declare function pack<T>(item: T): T extends { fragile: true } ? never : Box;
    export interface Unused { count: number }`,
  );
  assert.deepEqual(describeTypes(folder, new Map([['boxes', 'index.d.ts']])).uncommented.sort(), [
    'Box.constructor',
    'Box.fill',
    'Box.fill.gently',
    'Box.width',
    'Lid',
    'Lid.width',
    'SIDES.top',
    'pack',
  ]);
});

test.run();
