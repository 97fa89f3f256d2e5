// A source that holds a descriptor only during reads, so that a model can have more shards than a process has descriptors.
import { closeSync, fstatSync, openSync, read, type Stats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import { promisify } from 'node:util';
import { ioError, TensorwireError } from '../core/errors.js';
import { sourceOver, type Readable, type Source } from './source.js';

const readAt = promisify(read);

const identityOf = ({ ino, size, mtimeMs }: Stats): string => `${ino} ${size} ${mtimeMs}`;

class ReopeningFile implements Readable {
  readonly #path: string;
  readonly #identity: string;
  #fd = -1;
  /** Reads in flight, which share the descriptor. */
  #reads = 0;
  #closed = false;

  constructor(path: string, stats: Stats) {
    this.#path = path;
    this.#identity = identityOf(stats);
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
      // The offsets came from the old header, so another file would give wrong elements without any error.
      if (identityOf(fstatSync(this.#fd)) !== this.#identity)
        throw new TensorwireError('IO', 'it has changed since the model was opened');
      return await readAt(this.#fd, target, offset, length, position);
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
