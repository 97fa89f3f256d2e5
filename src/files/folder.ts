import { createHash } from 'node:crypto';
import { join } from 'node:path';
import { IOBuf } from '../core/buffer/iobuf.js';
import { fieldError } from '../core/errors.js';
import type { Variable } from '../core/tensor/variable.js';
import { show } from '../core/text.js';
import { replaceFiles } from './atomic-write.js';
import { elementsIn } from './layout.js';
import { paddleTensorLayout } from './paddle.js';

/** Under the 255 bytes that file systems allow, with room for a digest and the extension. */
const MAX_STEM = 200;

/** A peer chose this name, so all that could mean something in a path is escaped as in a URL. */
export function escapedName(name: string): string {
  const escape = (char: string): string =>
    Buffer.from(char).toString('hex').toUpperCase().replace(/../g, '%$&');
  const stem = name.replace(/^[.-]|[^\w.@#-]/gu, escape);
  if (stem.length <= MAX_STEM) return stem;
  return `${stem.slice(0, MAX_STEM)}~${createHash('sha256').update(name).digest('hex').slice(0, 32)}`;
}

/** The file systems of macOS and Windows usually take names that differ only in case for the same. */
export const ignoresCase = (): boolean => process.platform === 'darwin' || process.platform === 'win32';

/** Throws if two of the escaped names differ only in case, since the files of one would replace those of the other. */
export function refuseCaseTwins(field: string, names: Iterable<string>): void {
  const seen = new Map<string, string>();
  for (const name of names) {
    const twin = seen.get(name.toLowerCase()) ?? name;
    if (twin !== name)
      throw fieldError('UNSUPPORTED', field, name, `this system's files cannot tell it from ${show(twin)}`);
    seen.set(name.toLowerCase(), name);
  }
}

/**
 * Saves each variable as a Paddle tensor stream of its own, which is the one format that holds LoD and rows alike.
 * The files are replaced together, so that a checkpoint that is cut short does not mix two steps.
 */
export async function writeFolder(folder: string, variables: ReadonlyMap<string, Variable>): Promise<void> {
  if (ignoresCase()) refuseCaseTwins('name', Array.from(variables.keys(), escapedName));
  const files: [string, [IOBuf]][] = [];
  try {
    // Referred to at once, since a server may replace a variable while the files are written.
    for (const [name, variable] of variables) {
      const [{ lead, names }] = paddleTensorLayout(new Map([[name, variable]]));
      const elements = elementsIn(variables, names);
      const path = join(folder, `${escapedName(name)}.tensor`);
      files.push([path, [new IOBuf().appendRef(lead).appendMove(elements)]]);
    }
    await replaceFiles(files, { folder });
  } finally {
    for (const [, [bytes]] of files) bytes.dispose();
  }
}
