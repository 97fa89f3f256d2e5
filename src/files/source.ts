import { closeSync, fstatSync, rmSync, statSync, type Stats } from 'node:fs';
import { open, stat, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { ioError, TensorwireError } from '../core/errors.js';
import { FileCursor, type Readable } from './cursor.js';
import { denseEntry, type Dense, type Description } from './entry.js';
import { chunksOf, isStandardInput } from './streams.js';
import { temporaryPathIn, withUnfinishedFiles } from './unfinished.js';

/**
 * Throws if the file is no longer as it was. Call it after each read: offsets come from the old header, and a program that
 * saves over the file would otherwise give us half of each version without any error.
 */
export function checkUnchanged(fd: number, opened: Stats): void {
  const now = fstatSync(fd);
  if (now.ino !== opened.ino || now.size !== opened.size || now.mtimeMs !== opened.mtimeMs)
    throw new TensorwireError('IO', 'it has changed since it was opened');
}

/** A pipe cannot be read by position, so it is copied to a file that has no name. */
async function spool(chunks: AsyncIterable<Uint8Array>): Promise<FileHandle> {
  const handle = await withUnfinishedFiles(async (create) => {
    const path = temporaryPathIn(tmpdir());
    closeSync(create(path, 'wx', 0o600));
    const opened = await open(path, 'r+');
    rmSync(path);
    return opened;
  });
  try {
    for await (const chunk of chunks) await handle.writeFile(chunk);
    return handle;
  } catch (thrown) {
    await handle.close();
    throw thrown;
  }
}

/** A file that is read by position. */
export interface Source {
  readonly path: string;
  readonly size: number;
  /** A cursor over the bytes from `offset` up to `end`. */
  at(offset: number, end?: number): FileCursor;
  readonly close: () => Promise<void>;
}

/** A tensor whose elements lie at `offset` just as they do in memory. */
export function storedAt(source: Source, offset: number, field: string, described: Description): Dense {
  return denseEntry(described, () => {
    const cursor = source.at(offset, offset + described.byteLength);
    return { fill: (target) => cursor.fill(field, target), close: () => Promise.resolve() };
  });
}

export function sourceOver(path: string, handle: Readable, size: number): Source {
  const at = (offset: number, end = size): FileCursor => new FileCursor(handle, offset, Math.min(end, size));
  return { path, size, at, close: () => handle.close() };
}

/** False too for a path that cannot be looked at, since opening it will say why. */
export function isFolder(path: string): boolean {
  try {
    return path !== '-' && statSync(path).isDirectory();
  } catch {
    return false;
  }
}

export async function openSource(path: string): Promise<Source> {
  try {
    const stats = isStandardInput(path) ? undefined : await stat(path);
    if (stats?.isDirectory()) throw new TensorwireError('IO', 'it is a folder, not a file');
    const handle = stats?.isFile() ? await open(path, 'r') : await spool(chunksOf(path));
    const opened = await handle.stat();
    const read: Readable['read'] = async (...range) => {
      const result = await handle.read(...range);
      // After a short read comes either a full one, or the error that says where the file now ends.
      if (result.bytesRead === range[2]) checkUnchanged(handle.fd, opened);
      return result;
    };
    return sourceOver(path, { read, close: () => handle.close() }, opened.size);
  } catch (thrown) {
    throw ioError('open it', thrown);
  }
}
