// A schema from a peer's descriptors. They are printed as .proto files and read as any others are, so they mean the same.
import { runInNewContext } from 'node:vm';
import protobuf from 'protobufjs';
import { asError, inContext, limitError, TensorwireError } from '../../core/errors.js';
import { show } from '../../core/text.js';
import type { Layout } from '../payload/layout.js';
import type { Message } from '../plan.js';
import { readProtos, type Sources } from '../proto-files.js';
import { Schema, type LoadOptions } from '../schema.js';
import { fileDescriptorType, type FileDescriptor } from './descriptor.js';
import { fileLines } from './print.js';
import { declaredBy } from './walk.js';

const LIMITS = { bytes: 16 * 1024 * 1024, files: 1000, declarations: 100_000, 'characters of a name': 1024 };
/** protobufjs's time grows with the square of many of a schema's sizes, so the time itself is bounded. */
const MAX_LOAD_MS = 5000;

function checkCount(what: keyof typeof LIMITS, count: number): void {
  if (count > LIMITS[what]) throw limitError(`the number of ${what}`, count, LIMITS[what]);
}

/** A peer's files, as they are collected. */
export class Descriptors {
  readonly #files = new Map<string, { file: FileDescriptor; text: string }>();
  readonly #counts = { bytes: 0, files: 0, declarations: 0 };

  /** The files that are imported and have not been added. Those that protobufjs has built in are never needed. */
  get missing(): string[] {
    const imports = new Set([...this.#files.values()].flatMap(({ file }) => file.dependency));
    return [...imports].filter((name) => !this.#files.has(name) && !protobuf.common.get(name));
  }

  /** Takes a FileDescriptorProto. Of two with one name, the first counts. */
  add(bytes: Uint8Array): void {
    this.#count('bytes', bytes.length);
    const file = fileDescriptorType().decode(bytes);
    const { name = '' } = file;
    if (this.#files.has(name) || protobuf.common.get(name)) return;
    try {
      this.#measure(file);
      this.#files.set(name, { file, text: fileLines(file).join('\n') });
    } catch (thrown) {
      throw inContext(`the descriptor of ${show(name)}`, asError(thrown, 'BAD_MESSAGE'));
    }
  }

  load(
    { keepCase = false, layouts = {} }: Omit<LoadOptions, 'includeDirs'> = {},
    timeout = MAX_LOAD_MS,
  ): Schema {
    const sources: Sources = {
      find: (name) => (this.#files.has(name) ? name : undefined),
      identify: (name) => name,
      read: (name) => Buffer.from(this.#files.get(name)?.text ?? ''),
      nameOf: (name) => name,
      advice: 'there is no descriptor of it',
    };
    const load = (): Schema =>
      new Schema(
        readProtos([...this.#files.keys()], sources, keepCase),
        layouts as Record<string, Layout<Message>>,
      );
    try {
      return runInNewContext('load()', { load }, { timeout }) as Schema;
    } catch (thrown) {
      if ((thrown as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT')
        throw new TensorwireError('LIMIT_EXCEEDED', `the descriptors take over ${timeout} ms to load`, {
          limit: timeout,
        });
      // Messages that hold each other in a long enough chain overflow the stack.
      throw asError(thrown, 'BAD_FILE');
    }
  }

  #measure(file: FileDescriptor): void {
    this.#count('files', 1);
    this.#count('declarations', file.dependency.length);
    for (const { name, message, enumType } of declaredBy(file)) {
      checkCount('characters of a name', name.length);
      const type = message ?? enumType;
      const ranges = [message?.extensionRange, type?.reservedRange, type?.reservedName];
      this.#count(
        'declarations',
        ranges.reduce((count, each = []) => count + each.length, 1),
      );
    }
  }

  #count(what: 'bytes' | 'files' | 'declarations', more: number): void {
    checkCount(what, (this.#counts[what] += more));
  }
}
