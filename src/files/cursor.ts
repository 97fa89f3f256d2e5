import { asBuffer } from '../core/buffer/bytes.js';
import { plainBytes } from '../core/buffer/pool.js';
import { ioError } from '../core/errors.js';
import { fileError } from './errors.js';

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

/** A cursor that can step over bytes. */
export abstract class SeekingCursor extends Cursor {
  offset: number;
  readonly #end: number;

  constructor(offset: number, end: number) {
    super();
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
}

export class MemoryCursor extends SeekingCursor {
  readonly #bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    super(0, bytes.length);
    this.#bytes = bytes;
  }

  /** The next bytes, with no copy. */
  view(field: string, length: number | bigint): Buffer {
    return asBuffer(this.#bytes.subarray(this.skip(field, length), this.offset));
  }

  fill(field: string, target: Uint8Array): Promise<void> {
    target.set(this.view(field, target.length));
    return Promise.resolve();
  }
}

export class FileCursor extends SeekingCursor {
  readonly #handle: Readable;

  constructor(handle: Readable, offset: number, end: number) {
    super(offset, end);
    this.#handle = handle;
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
