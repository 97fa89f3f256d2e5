import { createHash } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Variable } from '../tensor/variable.js';
import { ioError, within } from './errors.js';
import { cannotHold } from './holds.js';
import { writeTensors } from './tensor-file.js';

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

/** Saves each variable as a Paddle tensor stream of its own, which is the one format that holds LoD and rows alike. */
export async function writeFolder(folder: string, variables: ReadonlyMap<string, Variable>): Promise<void> {
  await within(folder, async () => {
    for (const [name, { kind }] of variables)
      if (kind === 'nccl-id') throw cannotHold('a Paddle tensor stream', name, 'is an NCCL id');
    await mkdir(folder, { recursive: true }).catch((thrown: unknown) =>
      Promise.reject(ioError('make it', thrown)),
    );
  });
  for (const entry of variables) await writeTensors(join(folder, `${escapedName(entry[0])}.tensor`), [entry]);
}
