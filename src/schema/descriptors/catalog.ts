// The descriptors of a server's services, which may come from several schemas.
import protobuf from 'protobufjs';
import { declaredIn } from '../link.js';
import { fullNameOf } from '../plan.js';
import { filesSeenBy, type ProtoFile } from '../proto-files.js';
import type { AnyMethod, Origin } from '../service.js';
import { describeFile } from './describe.js';
import { fileDescriptorType, type FileDescriptor } from './descriptor.js';
import { declaredBy, type Declared } from './walk.js';

function typesUsedBy(
  declaration: protobuf.ReflectionObject,
): (protobuf.ReflectionObject | null | undefined)[] {
  if (declaration instanceof protobuf.Type)
    return declaration.fieldsArray.map((field) => (field.declaringField ? null : field.resolvedType));
  if (declaration instanceof protobuf.Field)
    return [declaration.resolvedType, declaration.extensionField?.parent];
  if (!(declaration instanceof protobuf.Service)) return [];
  return declaration.methodsArray.flatMap((method) => [
    method.resolvedRequestType,
    method.resolvedResponseType,
  ]);
}

/** loadProto lets a file use one that it does not import, which no reader of descriptors does. */
function dependenciesOf(file: ProtoFile, { homes }: Origin): ProtoFile[] {
  const seen = filesSeenBy(file);
  const used = file.declarations.flatMap(typesUsedBy).flatMap((type) => (type && homes.get(type)) ?? []);
  return [...file.imports, ...used.filter((home) => !seen.has(home))];
}

export class Catalog {
  /** The full names of the services that came from a schema. */
  readonly services: readonly string[];
  readonly #files = new Map<string, FileDescriptor>();
  /** By a file's text, since each schema has its own copy of a file that they share. */
  readonly #names = new Map<string, string>();
  readonly #symbols = new Map<string, Declared>();
  readonly #encoded = new Map<FileDescriptor, Uint8Array>();
  readonly #hasLayout: Origin['hasLayout'];

  constructor(methods: readonly AnyMethod[]) {
    const origins = new Map(
      methods.flatMap(({ name, origin }) => (origin ? [[name.service, origin] as const] : [])),
    );
    const schemas = [...new Set(origins.values())];
    this.services = [...origins.keys()];
    this.#hasLayout = (type) =>
      schemas.some((schema) => {
        const copy = declaredIn(schema.root, fullNameOf(type));
        return copy instanceof protobuf.Type && schema.hasLayout(copy);
      });
    for (const [service, origin] of origins) {
      const home = origin.homes.get(declaredIn(origin.root, service) ?? origin.root);
      if (home) this.#add(home, origin);
    }
    // Nothing need import a file that extends a message.
    for (const origin of schemas)
      for (const [field, home] of origin.homes)
        if (field instanceof protobuf.Field && this.#symbols.has(field.extend?.slice(1) ?? ''))
          this.#add(home, origin);
  }

  fileNamed(name: string): FileDescriptor | undefined {
    return this.#files.get(name);
  }

  fileDeclaring(symbol: string): FileDescriptor | undefined {
    return this.#symbols.get(symbol)?.file;
  }

  /** By their numbers, the files that declare them. Undefined if there is no such message. */
  extensionsOf(message: string): Map<number, FileDescriptor> | undefined {
    if (!this.#symbols.get(message)?.message) return undefined;
    const found = new Map<number, FileDescriptor>();
    for (const { extension, file } of this.#symbols.values())
      if (extension?.extendee === `.${message}`) found.set(extension.number ?? 0, file);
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
    return [...this.#symbols.values()].flatMap(({ name, lines }) => (lines ? name : [])).sort();
  }

  /** A message, an enum or a service in .proto syntax, with no comments. */
  textOf(name: string): string | undefined {
    return this.#symbols.get(name)?.lines?.().concat('').join('\n');
  }

  /** Returns the name under which the file is served, which has a number in it if another file took its own. */
  #add(file: ProtoFile, origin: Origin): string {
    const known = this.#names.get(file.text);
    if (known !== undefined) return known;
    const taken = new Set(this.#names.values());
    let { name } = file;
    for (let copy = 2; taken.has(name); copy++) name = file.name.replace(/(\.proto)?$/, `_${copy}$1`);
    this.#names.set(file.text, name);
    const add = (other: ProtoFile): string => this.#add(other, origin);
    const dependency = [...new Set(dependenciesOf(file, origin).map(add))];
    const descriptor: FileDescriptor = {
      name,
      dependency,
      publicDependency: Int32Array.from(file.publicImports, (other) => dependency.indexOf(add(other))),
      weakDependency: new Int32Array(),
      ...describeFile(file, this.#hasLayout),
    };
    this.#files.set(name, descriptor);
    for (const each of declaredBy(descriptor))
      if (!this.#symbols.has(each.name)) this.#symbols.set(each.name, each);
    return name;
  }
}
