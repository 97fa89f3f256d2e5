// Zip archives: yauzl reads the directory, and each member is streamed from our own cursors into place.
import { promisify } from 'node:util';
import { crc32, createInflateRaw } from 'node:zlib';
import yauzl from 'yauzl';
import { NO_BYTES } from '../core/buffer/bytes.js';
import { asError, TensorwireError } from '../core/errors.js';
import { fileError } from './errors.js';
import { Cursor, type FileCursor, type Source } from './source.js';
import { through } from './streams.js';

const STORED = 0;
const DEFLATED = 8;
/** Deflate's densest coding makes 258 bytes from 2 bits. */
const DEFLATE_MAX_RATIO = 1032;
const CHUNK = 256 * 1024;

export interface Member {
  readonly name: string;
  /** Where its data starts in the archive. */
  readonly start: number;
  readonly entry: yauzl.Entry;
}

/** yauzl's errors give no position, so this remembers where it last looked. */
class TrackingReader extends yauzl.RandomAccessReader {
  lastOffset = 0;
  readonly #source: Source;

  constructor(source: Source) {
    super();
    this.#source = source;
  }

  override read(
    buffer: Buffer,
    start: number,
    length: number,
    offset: number,
    done: (error: Error | null) => void,
  ): void {
    this.lastOffset = offset;
    const target = buffer.subarray(start, start + length);
    this.#source
      .at(offset)
      .fill("the archive's directory", target)
      .then(() => {
        process.nextTick(done, null);
      }, done);
  }
}

/** The archive's files, without its folders. */
export async function listMembers(source: Source): Promise<Member[]> {
  const reader = new TrackingReader(source);
  let opened = false;
  try {
    // Names never become paths here, so yauzl's checks of them are left off.
    const zip = await yauzl.fromRandomAccessReaderPromise(reader, source.size, {
      decodeStrings: false,
      autoClose: false,
    });
    opened = true;
    const locate = promisify<yauzl.Entry, yauzl.LocalFileHeader>(zip.readLocalFileHeader.bind(zip));
    const members: Member[] = [];
    for await (const entry of zip.eachEntry()) {
      const name = yauzl.getFileNameLowLevel(
        entry.generalPurposeBitFlag,
        entry.fileNameRaw,
        entry.extraFields,
        true,
      );
      if (!name.endsWith('/')) members.push({ name, entry, start: (await locate(entry)).fileDataStart });
    }
    return members;
  } catch (thrown) {
    if (thrown instanceof TensorwireError) throw thrown;
    const offset = opened ? reader.lastOffset : source.size;
    throw fileError(offset, 'zip', `the zip archive is cut or damaged: ${asError(thrown).message}`);
  }
}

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
