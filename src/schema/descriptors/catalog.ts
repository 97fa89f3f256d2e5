// The descriptors of a server's services, which may come from several schemas.
import { ProtoWriter } from '../../core/protobuf/writer.js';
import { ATTACHMENT_NAME, ATTACHMENT_NUMBER, formOf } from '../attachment-field.js';
import type { ProtoFile } from '../proto-files.js';
import type { AnyMethod, Origin } from '../service.js';
import { fileDescriptorType } from './descriptor-types.js';
import type { FieldDescriptor, FileDescriptor, MessageDescriptor, NumberRange } from './descriptor.js';
import { isPrintable, linesOf } from './print.js';
import { declaredBy, inScope, type Declared } from './walk.js';

const ATTACHMENT: FieldDescriptor = {
  name: ATTACHMENT_NAME,
  number: ATTACHMENT_NUMBER,
  label: 'LABEL_OPTIONAL',
  type: 'TYPE_BYTES',
  jsonName: ATTACHMENT_NAME,
};

/** A range that goes "to max" gives way to the attachment. */
const belowAttachment = <Range extends NumberRange>(ranges: readonly Range[]): Range[] =>
  ranges
    .filter(({ start = 0 }) => start < ATTACHMENT_NUMBER)
    .map((range) => ({ ...range, end: Math.min(range.end ?? 0, ATTACHMENT_NUMBER) }));

/** Gives the attachment's field to each message that `carries` tensors, if it has no other use for the name. */
function withAttachments(
  message: MessageDescriptor,
  scope: string,
  carries: (name: string) => boolean,
): MessageDescriptor {
  const { field, oneofDecl, enumType, extension, extensionRange, reservedRange, reservedName } = message;
  const name = inScope(scope, message.name);
  const nestedType = message.nestedType.map((inner) => withAttachments(inner, name, carries));
  const names = [...field, ...oneofDecl, ...nestedType, ...enumType, ...extension].map((each) => each.name);
  if (!carries(name) || [...names, ...reservedName].includes(ATTACHMENT_NAME))
    return { ...message, nestedType };
  return {
    ...message,
    nestedType,
    field: [...field, ATTACHMENT],
    extensionRange: belowAttachment(extensionRange),
    reservedRange: belowAttachment(reservedRange),
  };
}

export class Catalog {
  /** The full names of the services that came from a schema. */
  readonly services: readonly string[];
  readonly #files = new Map<string, FileDescriptor>();
  /** By a file's content, since each schema has its own copy of a file that they share. */
  readonly #names = new Map<string, string>();
  readonly #symbols = new Map<string, Declared>();
  readonly #encoded = new Map<FileDescriptor, Uint8Array>();
  readonly #carries: (message: string) => boolean;

  constructor(methods: readonly AnyMethod[]) {
    const origins = new Map(
      methods.flatMap(({ name, origin }) => (origin ? [[name.service, origin] as const] : [])),
    );
    const schemas = [...new Set(origins.values())];
    this.services = [...origins.keys()];
    this.#carries = (name) =>
      schemas.some((schema) => {
        const type = schema.types.get(name);
        return type !== undefined && schema.hasLayout(type) && formOf(type).inBinary && formOf(type).inJson;
      });
    const addEach = (wanted: (declared: Declared, schema: Origin) => boolean): void => {
      for (const schema of schemas)
        for (const file of schema.files)
          if (file.declarations.some((each) => wanted(each, schema))) this.#add(file);
    };
    addEach(({ kind, name }, schema) => kind === 'service' && origins.get(name) === schema);
    // Nothing need import a file that extends a message.
    addEach(
      ({ kind, descriptor }) =>
        kind === 'extension' && this.#symbols.has(descriptor.extendee?.slice(1) ?? ''),
    );
  }

  /** A descriptor set that loads as these files did, wherever they were. It leaves out those that are built in. */
  static descriptorSet(files: readonly ProtoFile[]): Uint8Array {
    const catalog = new Catalog([]);
    const builtIn = new Set<string>();
    for (const file of files)
      if (catalog.#add(file) === file.name && file.source.place === 'built in') builtIn.add(file.name);
    const set = new ProtoWriter().begin();
    for (const [name, file] of catalog.#files) if (!builtIn.has(name)) set.bytes(1, catalog.bytesOf(file));
    return set.finish();
  }

  fileNamed(name: string): FileDescriptor | undefined {
    return this.#files.get(name);
  }

  fileDeclaring(symbol: string): FileDescriptor | undefined {
    return this.#symbols.get(symbol)?.file;
  }

  /** By their numbers, the files that declare them. Undefined if there is no such message. */
  extensionsOf(message: string): Map<number, FileDescriptor> | undefined {
    if (this.#symbols.get(message)?.kind !== 'message') return undefined;
    const found = new Map<number, FileDescriptor>();
    for (const { kind, descriptor, file } of this.#symbols.values())
      if (kind === 'extension' && descriptor.extendee === `.${message}`)
        found.set(descriptor.number ?? 0, file);
    return found;
  }

  /** The file first, and then all that it imports at any depth. */
  withImports(file: FileDescriptor): Set<FileDescriptor> {
    const all = new Set([file]);
    for (const { dependency } of all) for (const name of dependency) all.add(this.#files.get(name) ?? file);
    return all;
  }

  /** As a FileDescriptorProto. */
  bytesOf(file: FileDescriptor): Uint8Array {
    const bytes = this.#encoded.get(file) ?? fileDescriptorType().encode(file);
    this.#encoded.set(file, bytes);
    return bytes;
  }

  /** The names that `textOf` knows, in order. */
  get printable(): string[] {
    return [...this.#symbols.values()]
      .filter(isPrintable)
      .map(({ name }) => name)
      .sort();
  }

  /** A message, an enum or a service in .proto syntax, with no comments. */
  textOf(name: string): string | undefined {
    const declared = this.#symbols.get(name);
    return declared && isPrintable(declared) ? [...linesOf(declared), ''].join('\n') : undefined;
  }

  /** Returns the name under which the file is served, which has a number in it if another file took its own. */
  #add(file: ProtoFile): string {
    const known = this.#names.get(file.content);
    if (known !== undefined) return known;
    const taken = new Set(this.#names.values());
    let { name } = file;
    for (let copy = 2; taken.has(name); copy++) name = file.name.replace(/(\.proto)?$/, `_${copy}$1`);
    this.#names.set(file.content, name);
    const add = (other: ProtoFile): string => this.#add(other);
    const dependency = [...new Set(Array.from(file.imports, add))];
    const { messageType, package: scope = '' } = file.descriptor;
    const descriptor: FileDescriptor = {
      ...file.descriptor,
      name,
      dependency,
      publicDependency: Int32Array.from(file.publicImports, (other) => dependency.indexOf(add(other))),
      weakDependency: new Int32Array(),
      optionDependency: [],
      messageType: messageType.map((message) => withAttachments(message, scope, this.#carries)),
    };
    this.#files.set(name, descriptor);
    for (const each of declaredBy(descriptor))
      if (!this.#symbols.has(each.name)) this.#symbols.set(each.name, each);
    return name;
  }
}
