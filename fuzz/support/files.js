import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { filesUnder, root } from '../../scripts/tools.js';

const folder = mkdtempSync(join(tmpdir(), 'tensorwire-'));
process.on('exit', () => rmSync(folder, { recursive: true, force: true }));

/** A path in a folder that goes with the process. */
export const scratchPath = (name) => join(folder, name);

/** The contents of the fixtures whose paths match. */
export const samples = (pattern) =>
  filesUnder(['test/fixtures', 'fuzz/seeds'], pattern)
    .filter((file) => !file.includes('/findings/'))
    .map((file) => readFileSync(join(root, file)));
