// What `loadProto` is given, as files: paths, text and descriptor sets.
import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isAnyArrayBuffer } from 'node:util/types';
import { asBuffer, asBytes, type Bytes } from '../core/buffer/bytes.js';
import { checkText, invalid } from '../core/checks.js';
import { ProtoReader } from '../core/protobuf/reader.js';
import { show } from '../core/text.js';
import { inFile, readProtos, staysInside, type Protos } from './proto-files.js';
import {
  describedSource,
  importsAmong,
  readText,
  textSource,
  type Imports,
  type ProtoSource,
} from './proto-source.js';

/** What `loadProto` reads: a path or `file:` URL, a .proto file's text, a descriptor set, or texts by import name. */
export type ProtoInput = string | URL | Bytes | Readonly<Record<string, string>>;

/** Text has more than one line, or ends a statement. */
const isText = (given: string): boolean => /\n|[;}]\s*(\/[/*]|$)/.test(given);

/** A descriptor set starts with its first file's name. So can text with blank lines, but that has no control bytes. */
const isDescriptorSet = (bytes: Buffer): boolean =>
  /^\n[\x80-\xff]{0,4}[^]\n/.test(bytes.toString('latin1', 0, 8)) &&
  bytes.some((byte) => byte < 0x20 && (byte < 0x09 || byte > 0x0d));

/** Each file is decoded by itself, since a whole tree's can pass the limits on one message. */
function filesOfSet(bytes: Uint8Array): ProtoSource[] {
  const reader = new ProtoReader('the descriptor set', bytes);
  const files: ProtoSource[] = [];
  while (reader.more) {
    if (reader.field() === 1) files.push(describedSource(reader.view()));
    else reader.skip();
  }
  return files;
}

/** Imports are written from a project's root, which is often some folder above the file. */
function foldersAbove(path: string): string[] {
  const folder = dirname(path);
  return folder === path ? [] : [folder, ...foldersAbove(folder)];
}

const isFile = (path: string): boolean => existsSync(path) && !statSync(path).isDirectory();

class Disk implements Imports {
  readonly advice = 'add its folder to includeDirs';
  readonly #includeDirs: readonly string[];
  readonly #outerFirst: boolean;

  constructor(includeDirs: readonly string[], outerFirst = false) {
    this.#outerFirst = outerFirst;
    this.#includeDirs = includeDirs;
  }

  *find(name: string, from: ProtoSource): Iterable<ProtoSource> {
    const above = from.place === 'disk' ? foldersAbove(resolve(from.path)) : [];
    for (const folder of [...this.#includeDirs, ...(this.#outerFirst ? above.reverse() : above), '.'])
      if (isFile(join(folder, name))) yield this.#source(join(folder, name));
  }

  filesAt(path: string): ProtoSource[] {
    const bytes = inFile(path, () => readFileSync(path));
    const isSet = !path.endsWith('.proto') && isDescriptorSet(bytes);
    return isSet ? inFile(path, () => filesOfSet(bytes)) : [this.#source(path, bytes)];
  }

  #source(path: string, bytes?: Buffer): ProtoSource {
    return {
      key: inFile(path, () => realpathSync(path)),
      path,
      name: this.#includeDirs.map((folder) => relative(folder, path)).find(staysInside) ?? basename(path),
      place: 'disk',
      read: () => readText(bytes ?? readFileSync(path)),
    };
  }
}

export function readInputs(
  inputs: readonly unknown[],
  includeDirs: readonly string[],
  keepCase: boolean,
): Protos {
  const disk = new Disk(includeDirs);
  const sources = inputs.flatMap((input, index): ProtoSource[] => {
    const unnamed = inputs.length > 1 ? `schema_${index + 1}.proto` : 'schema.proto';
    if (input instanceof URL) return disk.filesAt(fileURLToPath(input));
    if (typeof input === 'string')
      return isText(input)
        ? [textSource(unnamed, Buffer.from(input))]
        : disk.filesAt(checkText('files', input));
    if (ArrayBuffer.isView(input) || isAnyArrayBuffer(input)) {
      const bytes = asBuffer(asBytes('files', input));
      return isDescriptorSet(bytes) ? inFile('files', () => filesOfSet(bytes)) : [textSource(unnamed, bytes)];
    }
    if (Object.prototype.toString.call(input) !== '[object Object]')
      throw invalid('files', input, 'it must be a path, a URL, text, a descriptor set, or texts by name');
    return Object.entries(input as object).map(([name, text]) =>
      textSource(name, Buffer.from(checkText(`files[${show(name)}]`, text))),
    );
  });
  const given = sources.filter(({ place }) => place === 'memory');
  const read = (from: Disk): Protos => readProtos(sources, importsAmong(given, from), keepCase);
  try {
    return read(disk);
  } catch (thrown) {
    // A file beside its importer may only share its name with the one that is meant, at the project's root.
    try {
      return read(new Disk(includeDirs, true));
    } catch {
      throw thrown;
    }
  }
}
