import { closeSync, fchmodSync, fsync, renameSync } from 'node:fs';
import { open, realpath, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { promisify } from 'node:util';
import type { IOBuf } from '../core/buffer/iobuf.js';
import { toHost } from '../core/device/download.js';
import { inContext, ioError } from '../core/errors.js';
import { isStandardOutput } from './streams.js';
import { temporaryPathIn, withUnfinishedFiles, type CreateFile } from './unfinished.js';

/** What is written between turns of the event loop. */
const CHUNK = 4 * 1024 * 1024;

type Pieces = Iterable<IOBuf> | AsyncIterable<IOBuf>;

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

/** A fault in making the pieces is not this file's. */
function refuse(path: string, thrown: unknown): never {
  const error = ioError('write it', thrown);
  throw error.code === 'IO' ? inContext(path, error) : error;
}

/** A pipe or a device cannot be replaced, and is simply written to. */
async function writeStream(path: string, pieces: Pieces): Promise<void> {
  if (isStandardOutput(path)) return drain(1, pieces);
  const file = await open(path, 'w');
  await drain(file.fd, pieces).finally(() => file.close());
}

/** `mode` is the old file's, if there is one. */
async function writeNew(create: CreateFile, path: string, pieces: Pieces, mode?: number): Promise<void> {
  const fd = create(path, 'wx', mode);
  try {
    if (mode !== undefined) fchmodSync(fd, mode);
    await drain(fd, pieces);
    await promisify(fsync)(fd);
  } finally {
    closeSync(fd);
  }
}

/**
 * Replaces each file with its pieces, which it consumes. They go to new files that are renamed once all are whole, so
 * a failed or interrupted write leaves the old files as they were. Links are followed and permissions kept.
 */
export async function replaceFiles(files: Iterable<readonly [path: string, pieces: Pieces]>): Promise<void> {
  const replacements: { path: string; pieces: Pieces; target: string; mode: number | undefined }[] = [];
  for (const [path, pieces] of files) {
    const old = await stat(path).catch(() => undefined);
    if (isStandardOutput(path) || (old && !old.isFile())) {
      // Before any signal is listened for: a full pipe blocks this thread, and Ctrl-C would wait for its reader.
      await writeStream(path, pieces).catch((thrown: unknown) => refuse(path, thrown));
    } else {
      replacements.push({ path, pieces, target: await realpath(path).catch(() => path), mode: old?.mode });
    }
  }
  await withUnfinishedFiles(async (create) => {
    const written = [];
    for (const { path, pieces, target, mode } of replacements) {
      const temporary = temporaryPathIn(dirname(target));
      await writeNew(create, temporary, pieces, mode).catch((thrown: unknown) => refuse(path, thrown));
      written.push({ path, temporary, target });
    }
    // In one turn of the event loop, so that no signal is acted on between two of them.
    for (const { path, temporary, target } of written) {
      try {
        renameSync(temporary, target);
      } catch (thrown) {
        refuse(path, thrown);
      }
    }
  });
}

/** As `replaceFiles`, for one. */
export function writeAtomically(path: string, pieces: Pieces): Promise<void> {
  return replaceFiles([[path, pieces]]);
}
