import { closeSync, fstatSync, rmSync, statSync, type Stats } from 'node:fs';
import { open, stat, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { asBuffer } from '../core/buffer/bytes.js';
import { plainBytes } from '../core/buffer/pool.js';
import { ioError, TensorwireError } from '../core/errors.js';
import { denseEntry, type Dense, type Description } from './entry.js';
import { fileError } from './errors.js';
import { chunksOf, isStandardInput } from './streams.js';
import { temporaryPathIn, withUnfinishedFiles } from './unfinished.js';

/** Linux reads a little under 2 GiB at most, and Node refuses to ask for more. */
const MAX_READ = 2 ** 30;

/** Bytes that are read in order. */
export abstract class Cursor {
  /** Where in the file the next byte is; in compressed data, about where. */
  abstract readonly offset: number;
  abstract readonly remaining: number;

  /** Another thread may do the writing, so `target` must be memory that no user can reach yet. */
  abstract fill(field: string, target: Uint8Array): Promise<void>;

  /** Throws unless `length` more bytes are there, and returns it as a number. Call it before allocating. */
  expect(field: string, length: number | bigint): number {
    const { offset, remaining } = this;
    if (length <= remaining) return Number(length);
    const problem = `${field} takes ${length} bytes, but the file ends after ${remaining}`;
    throw fileError(offset, field, problem, length, remaining);
  }

  /** Throws unless the file ends within `length` bytes, which are `last`. */
  expectEnd(last: string, length = 0): void {
    const extra = this.remaining - length;
    if (extra > 0)
      throw fileError(this.offset + length, 'the end of the file', `${extra} bytes follow ${last}`, extra, 0);
  }

  async read(field: string, length: number | bigint): Promise<Buffer> {
    const bytes = plainBytes(this.expect(field, length));
    await this.fill(field, bytes);
    return asBuffer(bytes);
  }
}

export interface Readable {
  read(target: Uint8Array, offset: number, length: number, position: number): Promise<{ bytesRead: number }>;
  close(): Promise<void>;
}

/**
 * Throws if the file is no longer as it was. Call it after each read: offsets come from the old header, and a program that
 * saves over the file would otherwise give us half of each version without any error.
 */
export function checkUnchanged(fd: number, opened: Stats): void {
  const now = fstatSync(fd);
  if (now.ino !== opened.ino || now.size !== opened.size || now.mtimeMs !== opened.mtimeMs)
    throw new TensorwireError('IO', 'it has changed since it was opened');
}

export class FileCursor extends Cursor {
  offset: number;
  readonly #handle: Readable;
  readonly #end: number;

  constructor(handle: Readable, offset: number, end: number) {
    super();
    this.#handle = handle;
    this.offset = offset;
    this.#end = end;
  }

  get remaining(): number {
    return Math.max(0, this.#end - this.offset);
  }

  /** Steps over bytes that must be there, and returns where they start. */
  skip(field: string, length: number | bigint): number {
    const start = this.offset;
    this.offset += this.expect(field, length);
    return start;
  }

  async fill(field: string, target: Uint8Array): Promise<void> {
    const start = this.skip(field, target.length);
    for (let done = 0; done < target.length;) {
      const { bytesRead } = await this.#handle
        .read(target, done, Math.min(MAX_READ, target.length - done), start + done)
        .catch((thrown: unknown) => Promise.reject(ioError('read it', thrown)));
      if (bytesRead === 0)
        throw fileError(start + done, field, `the file ends inside ${field}`, target.length, done);
      done += bytesRead;
    }
  }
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
