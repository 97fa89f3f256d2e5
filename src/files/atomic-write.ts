import { randomBytes } from 'node:crypto';
import { open, realpath, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { IOBuf } from '../buffer/iobuf.js';
import { ioError } from './source.js';

/** What is written between turns of the event loop. */
const CHUNK = 4 * 1024 * 1024;

export type Pieces = Iterable<IOBuf> | AsyncIterable<IOBuf>;

/** On this thread, not the pool's: a piece may borrow memory that only this thread can safely touch. */
async function drain(file: FileHandle, pieces: Pieces): Promise<void> {
  for await (const piece of pieces) {
    try {
      while (piece.length > 0) {
        piece.writeTo(file.fd, CHUNK);
        await setImmediate();
      }
    } finally {
      piece.dispose();
    }
  }
}

async function writeThrough(
  path: string,
  flags: string,
  write: (file: FileHandle) => Promise<void>,
): Promise<void> {
  const file = await open(path, flags);
  try {
    await write(file);
  } finally {
    await file.close();
  }
}

/**
 * Replaces the file at `path` with the pieces, which it consumes. They go to a new file beside it that is then
 * renamed, so a failure leaves the old file whole. Links are followed and permissions kept. A pipe or a device
 * cannot be replaced, and is simply written to.
 */
export async function writeAtomically(path: string, pieces: Pieces): Promise<void> {
  const old = await stat(path).catch(() => undefined);
  const target = old?.isFile() ? await realpath(path) : path;
  const temporary = join(dirname(target), `.tensorwire-${randomBytes(8).toString('hex')}.tmp`);
  try {
    if (old && !old.isFile()) {
      await writeThrough(path, 'w', (file) => drain(file, pieces));
      return;
    }
    await writeThrough(temporary, 'wx', async (file) => {
      if (old) await file.chmod(old.mode);
      await drain(file, pieces);
      await file.sync();
    });
    await rename(temporary, target);
  } catch (thrown) {
    await rm(temporary, { force: true }).catch(() => undefined);
    throw ioError('write it', thrown);
  }
}
