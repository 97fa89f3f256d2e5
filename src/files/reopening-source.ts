// A source that holds a descriptor only during reads, so that a model can have more shards than a process has descriptors.
import { closeSync, openSync, read, type Stats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { posix, resolve } from 'node:path';
import { promisify } from 'node:util';
import { fieldError, ioError, TensorwireError } from '../core/errors.js';
import type { Readable } from './cursor.js';
import { checkUnchanged, sourceOver, type Source } from './source.js';

const readAt = promisify(read);

class ReopeningFile implements Readable {
  readonly #path: string;
  readonly #opened: Stats;
  #fd = -1;
  /** Reads in flight, which share the descriptor. */
  #reads = 0;
  #closed = false;

  constructor(path: string, stats: Stats) {
    this.#path = path;
    this.#opened = stats;
  }

  async read(
    target: Uint8Array,
    offset: number,
    length: number,
    position: number,
  ): Promise<{ bytesRead: number }> {
    if (this.#closed) throw new TensorwireError('CLOSED', 'the model has been closed');
    if (this.#reads === 0) this.#fd = openSync(this.#path, 'r');
    this.#reads++;
    try {
      const result = await readAt(this.#fd, target, offset, length, position);
      checkUnchanged(this.#fd, this.#opened);
      return result;
    } finally {
      if (--this.#reads === 0) closeSync(this.#fd);
    }
  }

  close(): Promise<void> {
    this.#closed = true;
    return Promise.resolve();
  }
}

export async function reopeningSource(path: string): Promise<Source> {
  const stats = await stat(path).catch((thrown: unknown) => Promise.reject(ioError('open it', thrown)));
  if (!stats.isFile()) throw new TensorwireError('IO', 'it is not a regular file');
  return sourceOver(path, new ReopeningFile(resolve(path), stats), stats.size);
}

export async function closeAll(sources: readonly Source[]): Promise<void> {
  for (const source of sources) await source.close();
}

/** Checks a path that one file of a model gives for another. Links are still followed, since Hugging Face's cache is made of them. */
export function pathInFolder(field: string, given: unknown): string {
  const path = typeof given === 'string' ? posix.normalize(given) : '.';
  if (!/^(\/|\.\.?(\/|$))|[\\\0]/.test(path)) return path;
  throw fieldError('BAD_FILE', field, given, "it must be the path of a file inside the model's folder");
}
