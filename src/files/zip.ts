// The members of a zip archive, each streamed from our own cursors into place.
import { crc32, createInflateRaw } from 'node:zlib';
import { NO_BYTES } from '../core/buffer/bytes.js';
import { asError, TensorwireError } from '../core/errors.js';
import { Cursor, type FileCursor } from './cursor.js';
import { fileError } from './errors.js';
import type { Source } from './source.js';
import { through } from './streams.js';
import type { Member } from './zip-directory.js';

const STORED = 0;
const DEFLATED = 8;
/** Deflate's densest coding makes 258 bytes from 2 bits. */
const DEFLATE_MAX_RATIO = 1032;
const CHUNK = 256 * 1024;

async function* chunksAt(cursor: FileCursor): AsyncGenerator<Buffer, void, void> {
  while (cursor.remaining > 0)
    yield await cursor.read('the compressed data', Math.min(CHUNK, cursor.remaining));
}

/** A member's contents, checked against its CRC as the last byte is read. Close it when done. */
export class MemberCursor extends Cursor {
  remaining: number;
  readonly #member: Member;
  readonly #raw: FileCursor;
  readonly #inflated: AsyncIterator<Buffer, void> | undefined;
  #chunk = NO_BYTES;
  #crc = 0;

  constructor(source: Source, member: Member) {
    super();
    const { start, entry } = member;
    const { compressionMethod: method, compressedSize, uncompressedSize: size } = entry;
    if (entry.isEncrypted() || (method !== STORED && method !== DEFLATED)) {
      const what = entry.isEncrypted() ? 'encrypted' : `compressed with method ${method}`;
      throw new TensorwireError('UNSUPPORTED', `it is ${what}; only stored and deflated members are read`, {
        field: 'method',
        value: method,
      });
    }
    const most = compressedSize * (method === STORED ? 1 : DEFLATE_MAX_RATIO);
    if (size > most) {
      const problem = `its ${compressedSize} bytes cannot hold the ${size} that it claims`;
      throw fileError(start, 'size', problem, size, most);
    }
    this.#member = member;
    this.#raw = source.at(start, start + compressedSize);
    this.remaining = size;
    if (method === STORED) return;
    const inflated = through(chunksAt(this.#raw), createInflateRaw({ chunkSize: CHUNK }));
    this.#inflated = inflated[Symbol.asyncIterator]();
  }

  get offset(): number {
    return this.#inflated ? this.#member.start : this.#raw.offset;
  }

  async fill(field: string, target: Uint8Array): Promise<void> {
    this.expect(field, target.length);
    if (this.#inflated) await this.#inflateInto(field, target);
    else await this.#raw.fill(field, target);
    // In parts, since zlib takes a 32-bit length.
    for (let at = 0; at < target.length; at += 2 ** 30)
      this.#crc = crc32(target.subarray(at, at + 2 ** 30), this.#crc);
    this.remaining -= target.length;
    const { start, entry } = this.#member;
    if (this.remaining > 0 || this.#crc === entry.crc32) return;
    const problem = `its CRC is ${this.#crc}, but the directory says ${entry.crc32}`;
    throw fileError(start, 'crc32', problem, this.#crc, entry.crc32);
  }

  async close(): Promise<void> {
    await this.#inflated?.return?.();
  }

  async #inflateInto(field: string, target: Uint8Array): Promise<void> {
    for (let done = 0; done < target.length;) {
      if (this.#chunk.length === 0) {
        const next = await this.#inflated?.next().catch((thrown: unknown) => {
          throw fileError(this.offset, field, `the deflated data is damaged: ${asError(thrown).message}`);
        });
        if (!next?.value) {
          const problem = `the deflated data ends inside ${field}`;
          throw fileError(this.#raw.offset, field, problem, target.length, done);
        }
        this.#chunk = next.value;
      }
      const part = this.#chunk.subarray(0, target.length - done);
      target.set(part, done);
      done += part.length;
      this.#chunk = this.#chunk.subarray(part.length);
    }
  }
}
