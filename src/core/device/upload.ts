import type { StagedPlace } from '../buffer/place.js';
import { asError, inContext, type TensorwireError } from '../errors.js';
import { cuda, submit } from './native.js';
import type { DeviceSpan } from './span.js';
import { CHUNK_SIZE, CHUNKS_IN_FLIGHT, returnChunk, takeChunk, type Chunk } from './staging.js';

/** Fills device memory through pinned chunks, copying each while the next is being filled. */
export class Upload implements StagedPlace {
  readonly length: number;
  readonly #target: DeviceSpan;
  /** Oldest first. They never reject. */
  readonly #copies: Promise<void>[] = [];
  #chunk: Chunk | undefined;
  #granting: Promise<void> | undefined;
  #queued = 0;
  #filled = 0;
  #failure: TensorwireError | undefined;
  #ended = false;

  /** It holds the target until that is full, or until `cancel`. */
  constructor(target: DeviceSpan) {
    this.length = target.length;
    this.#target = target.retain();
  }

  window(): Uint8Array | Promise<void> {
    if (this.#failure) throw this.#failure;
    if (this.#granting) return this.#granting;
    if (this.#chunk) return this.#chunk.bytes.subarray(this.#filled, this.length - this.#queued);
    const [oldest] = this.#copies;
    if (oldest && this.#copies.length >= CHUNKS_IN_FLIGHT) return oldest;
    const chunk = takeChunk(this.#target.device);
    if (chunk instanceof Promise) this.#granting = chunk.then(this.#keep, this.#fail);
    else this.#keep(chunk);
    return this.window();
  }

  advance(count: number): void {
    this.#filled += count;
    if (this.#filled === CHUNK_SIZE || this.#queued + this.#filled === this.length) this.#flush();
  }

  /** Call once all has been written. Resolves when it is on the device. */
  async done(): Promise<void> {
    await this.#copies.at(-1);
    if (this.#failure) throw this.#failure;
  }

  /** Queues no more. Copies that have been queued still land. */
  cancel(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#target.release();
    this.#filled = 0;
    this.#flush();
  }

  readonly #keep = (chunk: Chunk): void => {
    this.#granting = undefined;
    this.#chunk = chunk;
    chunk.evict = this.#flush;
    if (this.#ended) this.#flush();
  };

  readonly #fail = (thrown: unknown): void => {
    this.#failure ??= inContext(`the copy to ${this.#target.device}`, asError(thrown));
  };

  readonly #flush = (): void => {
    const [chunk, size, target] = [this.#chunk, this.#filled, this.#target];
    if (chunk === undefined) return;
    this.#chunk = chunk.evict = undefined;
    this.#filled = 0;
    if (size === 0) {
      returnChunk(chunk);
      return;
    }
    const finish = (thrown?: unknown): void => {
      if (thrown) this.#fail(thrown);
      void this.#copies.shift();
      returnChunk(chunk, thrown !== undefined);
    };
    const bytes = chunk.bytes.subarray(0, size);
    const copy = submit(cuda.cudaUpload, bytes, target.handle, target.offset + this.#queued);
    this.#copies.push(copy.then(finish, finish));
    if ((this.#queued += size) === this.length) this.cancel();
  };
}
