import { open, realpath, rename, rm, stat, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { inContext } from '../base/errors.js';
import type { IOBuf } from '../buffer/iobuf.js';
import { toHost } from '../device/download.js';
import { ioError } from './errors.js';
import { isStandardOutput, temporaryPathIn } from './streams.js';

/** What is written between turns of the event loop. */
const CHUNK = 4 * 1024 * 1024;

export type Pieces = Iterable<IOBuf> | AsyncIterable<IOBuf>;

/** On this thread, not the pool's: a piece may borrow memory that only this thread can safely touch. */
async function drain(fd: number, pieces: Pieces): Promise<void> {
  for await (const piece of pieces) {
    try {
      while (piece.onDevice) {
        const part = piece.cut(CHUNK);
        await drain(fd, [await toHost(part).finally(part.dispose.bind(part))]);
      }
      while (piece.length > 0) {
        // Only a non-blocking pipe takes nothing, when it is full.
        await (piece.writeTo(fd, CHUNK) === 0 ? setTimeout(1) : setImmediate());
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
  const target = await realpath(path).catch(() => path);
  const temporary = temporaryPathIn(dirname(target));
  try {
    if (isStandardOutput(path)) {
      await drain(1, pieces);
      return;
    }
    if (old && !old.isFile()) {
      await writeThrough(path, 'w', (file) => drain(file.fd, pieces));
      return;
    }
    await writeThrough(temporary, 'wx', async (file) => {
      if (old) await file.chmod(old.mode);
      await drain(file.fd, pieces);
      await file.sync();
    });
    await rename(temporary, target);
  } catch (thrown) {
    await rm(temporary, { force: true }).catch(() => undefined);
    const error = ioError('write it', thrown);
    // A fault in making the pieces is not this file's.
    throw error.code === 'IO' ? inContext(path, error) : error;
  }
}
