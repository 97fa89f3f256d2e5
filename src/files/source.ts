import { open, type FileHandle } from 'node:fs/promises';
import { asError, systemError, TensorwireError } from '../base/errors.js';
import { asBuffer } from '../buffer/bytes.js';
import { plainBytes } from '../buffer/pool.js';

/** Linux reads a little under 2 GiB at most, and Node refuses to ask for more. */
const MAX_READ = 2 ** 30;

/** A failure of Node's `fs` as our error class. */
export function ioError(action: string, thrown: unknown): TensorwireError {
  const { errno } = thrown as NodeJS.ErrnoException;
  return errno === undefined ? asError(thrown, 'IO') : systemError('IO', action, errno);
}

/** The error for a file that breaks its format's rules at `offset`. */
export function fileError(
  offset: number,
  field: string,
  problem: string,
  value?: unknown,
  limit?: unknown,
): TensorwireError {
  return new TensorwireError('BAD_FILE', `at byte ${offset}: ${problem}`, { offset, field, value, limit });
}

/** A file that is read by position. */
export class Source {
  readonly size: number;
  readonly #handle: FileHandle;

  private constructor(handle: FileHandle, size: number) {
    this.#handle = handle;
    this.size = size;
  }

  static async open(path: string): Promise<Source> {
    let handle: FileHandle | undefined;
    try {
      handle = await open(path, 'r');
      const stats = await handle.stat();
      if (stats.isFile()) return new Source(handle, stats.size);
      throw new TensorwireError(
        'IO',
        stats.isDirectory() ? 'it is a folder, not a file' : 'it is not a regular file',
      );
    } catch (thrown) {
      await handle?.close();
      throw ioError('open it', thrown);
    }
  }

  /** Throws unless the file has `length` bytes at `offset`. Call it before allocating for them. */
  expect(field: string, offset: number, length: number | bigint): void {
    const left = Math.max(0, this.size - offset);
    if (length <= left) return;
    throw fileError(
      offset,
      field,
      `${field} takes ${length} bytes, but the file ends after ${left}`,
      length,
      left,
    );
  }

  async read(field: string, offset: number, length: number): Promise<Buffer> {
    this.expect(field, offset, length);
    const bytes = plainBytes(length);
    await this.fill(field, offset, bytes);
    return asBuffer(bytes);
  }

  /** Another thread does the writing, so `target` must be memory that no user can reach yet. */
  async fill(field: string, offset: number, target: Uint8Array): Promise<void> {
    for (let done = 0; done < target.length;) {
      const { bytesRead } = await this.#handle
        .read(target, done, Math.min(MAX_READ, target.length - done), offset + done)
        .catch((thrown: unknown) => Promise.reject(ioError('read it', thrown)));
      if (bytesRead === 0)
        throw fileError(offset + done, field, `the file ends inside ${field}`, target.length, done);
      done += bytesRead;
    }
  }

  close(): Promise<void> {
    return this.#handle.close();
  }
}
