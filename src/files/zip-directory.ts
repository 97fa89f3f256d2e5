// The directory of a zip archive, which yauzl reads.
import { promisify } from 'node:util';
import yauzl from 'yauzl';
import { asError, TensorwireError } from '../core/errors.js';
import { fileError } from './errors.js';
import type { Source } from './source.js';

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
