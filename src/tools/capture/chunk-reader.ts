import { asBuffer, NO_BYTES } from '../../core/buffer/bytes.js';

/** Lets a parser ask for a count of bytes from input that comes in chunks of any size. */
export class ChunkReader {
  /** How many bytes have been taken. */
  offset = 0;
  readonly #chunks: AsyncIterator<Buffer, void> | Iterator<Buffer, void>;
  #buffered = asBuffer(NO_BYTES);

  constructor(chunks: AsyncIterable<Buffer> | Iterable<Buffer>) {
    this.#chunks =
      Symbol.asyncIterator in chunks ? chunks[Symbol.asyncIterator]() : chunks[Symbol.iterator]();
  }

  /** The next `count` bytes, which stay; fewer only at the end. Memory follows what arrives, not `count`. */
  async peek(count: number): Promise<Buffer> {
    const parts = [this.#buffered];
    for (let length = this.#buffered.length; length < count;) {
      const { done, value } = await this.#chunks.next();
      if (done) break;
      parts.push(value);
      length += value.length;
    }
    if (parts.length > 1) this.#buffered = Buffer.concat(parts);
    return this.#buffered.subarray(0, count);
  }

  async take(count: number): Promise<Buffer> {
    const bytes = await this.peek(count);
    this.#buffered = this.#buffered.subarray(bytes.length);
    this.offset += bytes.length;
    return bytes;
  }

  /** All that has not been taken. */
  async *rest(): AsyncGenerator<Buffer, void, void> {
    yield await this.take(this.#buffered.length);
    for (let next; !(next = await this.#chunks.next()).done;) yield next.value;
  }

  async close(): Promise<void> {
    await this.#chunks.return?.();
  }
}
