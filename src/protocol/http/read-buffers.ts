import { discard } from '../../core/buffer/pool.js';

/** Of a frame of HTTP/2. */
const HEADER_SIZE = 9;

/**
 * Frees the buffers into which Node has read one connection, once they have been copied out. Such a buffer can hold the
 * frames of many calls. It is known to be spent if the chunks that were copied leave room for nothing but their own frames'
 * headers, and Node has gone on to the next.
 */
export class ReadBuffers {
  #buffer: ArrayBufferLike | undefined;
  /** Where the last chunk ended, or NaN once something else may lie before that. */
  #end = 0;

  /** For a chunk that Node has just cut from what it read, and that nothing refers to. */
  onCopied({ buffer, byteOffset, length }: Uint8Array): void {
    if (buffer !== this.#buffer) {
      if (this.#buffer && this.#buffer.byteLength - this.#end <= HEADER_SIZE)
        discard(new Uint8Array(this.#buffer));
      this.#buffer = buffer;
      this.#end = 0;
    }
    const gap = byteOffset - this.#end;
    this.#end = gap >= 0 && gap <= HEADER_SIZE ? byteOffset + length : NaN;
  }
}
