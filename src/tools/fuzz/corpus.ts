// Seeds and a dictionary for coverage-guided fuzzers.
import { closeSync, writeFile } from 'node:fs';
import { mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { checkText, invalid } from '../../core/checks.js';
import { inContext, ioError, TensorwireError } from '../../core/errors.js';
import { DELIMITED, tag } from '../../core/protobuf/reader.js';
import { withUnfinishedFiles } from '../../files/unfinished.js';
import { Plan } from '../../schema/plan.js';
import { Choices } from './choices.js';
import { fuzzCases, Generator, type CaseOptions, type SeedOptions } from './generator.js';
import { varint } from './proto-tree.js';
import { rpcMetaPlan, streamMetaPlan } from './schemas.js';
import { int64Bytes } from './tensors.js';
import { EDGES } from './values.js';

/** What `writeCorpus` has written. */
export interface Corpus {
  /** The number of cases that were written. */
  readonly count: number;
  /** The path of a folder with nothing but the cases, one to a file. */
  readonly cases: string;
  /** The path of a dictionary of tokens, in the syntax of libFuzzer and AFL++. */
  readonly dictionary: string;
  /** The path of a file with a line of JSON for each case: its `file`, `name`, `layer`, `verdict` and `description`. */
  readonly index: string;
}

/** libFuzzer ignores longer words. */
const MAX_WORD_SIZE = 64;

function tagsOf(roots: readonly Plan[]): Uint8Array[] {
  const [plans, tags] = [new Set(roots), [] as Uint8Array[]];
  for (const { fields } of plans) {
    for (const { id, type, packed } of fields) {
      if (type instanceof Plan) plans.add(type);
      tags.push(varint(tag(id, type instanceof Plan || packed ? DELIMITED : type.wireType)));
    }
  }
  return tags;
}

/** In the syntax that libFuzzer and AFL++ share. */
function dictionaryOf({ dialects }: Generator): string {
  const names = dialects
    .map((dialect) => dialect.valid(Choices.from([])))
    .flatMap((call) => [call.service, call.method]);
  const words = [
    ...['PRPC', 'STRM', '\x1f\x8b\x08', '\x78\x9c', ...names].map((text) => Buffer.from(text, 'latin1')),
    ...tagsOf([rpcMetaPlan(), streamMetaPlan(), ...dialects.map(({ plan }) => plan)]),
    ...EDGES.flatMap((edge) => [varint(edge), int64Bytes(edge)]),
  ];
  const lines = words
    .filter(({ length }) => length <= MAX_WORD_SIZE)
    .map((word) => `"${Buffer.from(word).toString('hex').replace(/../g, '\\x$&')}"\n`);
  return [...new Set(lines)].join('');
}

async function fill(fd: number, contents: string | Uint8Array): Promise<void> {
  try {
    await promisify(writeFile)(fd, contents);
  } finally {
    closeSync(fd);
  }
}

/**
 * Writes seed cases and a dictionary for libFuzzer or AFL++ into `folder`, whose `cases` subfolder must be absent or
 * empty. A corpus that is cut short is removed, so that it can be written again.
 */
export async function writeCorpus(folder: string, options: CaseOptions & SeedOptions = {}): Promise<Corpus> {
  if (checkText('folder', folder) === '') throw invalid('folder', folder, 'it must name a folder');
  const [words, generated] = [dictionaryOf(new Generator(options)), fuzzCases(options)];
  const [cases, dictionary, index] = [
    join(folder, 'cases'),
    join(folder, 'wire.dict'),
    join(folder, 'index.jsonl'),
  ];
  let count = 0;
  try {
    await mkdir(cases, { recursive: true });
    if ((await readdir(cases)).length > 0)
      throw invalid('folder', folder, 'it has cases already, so remove them or choose another');
    await withUnfinishedFiles(async (create) => {
      const lines: string[] = [];
      for (const { bytes, name, layer, verdict, description } of generated) {
        const number = String((options.start ?? 0) + count++).padStart(6, '0');
        const file = `${number}-${verdict}-${name.replaceAll('/', '.')}.bin`;
        await fill(create(join(cases, file)), bytes);
        lines.push(`${JSON.stringify({ file, name, layer, verdict, description })}\n`);
      }
      await fill(create(dictionary, 'w'), words);
      await fill(create(index, 'w'), lines.join(''));
    });
  } catch (thrown) {
    throw thrown instanceof TensorwireError ? thrown : inContext(folder, ioError('write to it', thrown));
  }
  return { count, cases, dictionary, index };
}
