// Reads .proto files and their imports into protobufjs's reflection.
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import protobuf from 'protobufjs';
import { asError, inContext, ioError, TensorwireError } from '../core/errors.js';
import { show } from '../core/text.js';
import { declaredIn, link, separateJsonNames, type Sees } from './link.js';
import { checkDefaults } from './plan.js';
import { prepareSource } from './proto-source.js';
import { replaceCodec } from './reflected-codec.js';

const OUR_PROTOS = fileURLToPath(new URL('../../proto', import.meta.url));
const PROTOBUFJS = dirname(createRequire(import.meta.url).resolve('protobufjs/package.json'));

/** Imports are written from a project's root, which is often some folder above the file. */
function foldersAbove(path: string): string[] {
  const folder = dirname(path);
  return folder === path ? [] : [folder, ...foldersAbove(folder)];
}

interface ProtoFile {
  readonly path: string;
  readonly package: protobuf.ReflectionObject | undefined;
  /** Its messages, enums, services and extensions, at any depth. */
  readonly declarations: readonly protobuf.ReflectionObject[];
  readonly imports: Set<ProtoFile>;
  readonly publicImports: Set<ProtoFile>;
}

const isPackage = ({ constructor }: protobuf.ReflectionObject): boolean => constructor === protobuf.Namespace;

function inFile<T>(path: string, action: () => T): T {
  try {
    return action();
  } catch (thrown) {
    const error = 'errno' in (thrown as Error) ? ioError('read it', thrown) : asError(thrown, 'BAD_FILE');
    throw inContext(path, error);
  }
}

/** A file sees its own declarations and packages, its imports', and those that they import publicly. */
function sightOf(file: ProtoFile, homes: ReadonlyMap<protobuf.ReflectionObject, ProtoFile>): Sees {
  const files = new Set(file.imports);
  for (const { publicImports } of files) for (const other of publicImports) files.add(other);
  files.add(file);
  const packages = new Set<protobuf.ReflectionObject>();
  for (const each of files)
    for (let scope = each.package ?? null; scope; scope = scope.parent) packages.add(scope);
  return (declaration) => packages.has(declaration) || files.has(homes.get(declaration) as ProtoFile);
}

export function readProtos(
  paths: readonly string[],
  includeDirs: readonly string[],
  keepCase: boolean,
): protobuf.Root {
  const root = new protobuf.Root();
  const files = new Map<string, ProtoFile>();
  const homes = new Map<protobuf.ReflectionObject, ProtoFile>();

  /** Notes what has just been added to the root. */
  const added = (key: string, path: string, packageName = ''): ProtoFile => {
    const scope = declaredIn(root, packageName);
    const declarations = (scope instanceof protobuf.Namespace ? scope : root).nestedArray
      .filter((top) => !isPackage(top) && !homes.has(top))
      .flatMap((top) => [top, ...(top instanceof protobuf.Namespace ? declarationsIn(top) : [])])
      .filter((declaration) => !(declaration instanceof protobuf.OneOf));
    const file: ProtoFile = {
      path,
      package: scope,
      declarations,
      imports: new Set(),
      publicImports: new Set(),
    };
    for (const declaration of declarations) homes.set(declaration, file);
    files.set(key, file);
    return file;
  };

  const readImport = (name: string, from: string, weak: boolean): ProtoFile | undefined => {
    const bundled = protobuf.common.get(name);
    if (bundled) {
      if (!files.has(name)) inFile(name, () => root.addJSON(bundled.nested ?? {}));
      return files.get(name) ?? added(name, name, 'google.protobuf');
    }
    const folders = [...includeDirs, ...foldersAbove(resolve(from)), '.', OUR_PROTOS, PROTOBUFJS];
    const found = folders.map((folder) => join(folder, name)).find(existsSync);
    if (found !== undefined) return read(found);
    // brpc's own file declares only options, which do not change the wire.
    if (weak || name === 'brpc/options.proto' || name === 'idl_options.proto') return undefined;
    throw new TensorwireError(
      'NOT_FOUND',
      `${from}: it imports ${show(name)}, which is not found; add its folder to includeDirs`,
      { field: 'import', value: name },
    );
  };

  const read = (path: string): ProtoFile => {
    const real = inFile(path, () => realpathSync(path));
    const known = files.get(real);
    if (known) return known;
    const { text, publicImports } = inFile(path, () => prepareSource(readFileSync(real)));
    const parsed = inFile(path, () => protobuf.parse(text, root, { keepCase, alternateCommentMode: true }));
    const { imports = [], weakImports = [] } = parsed;
    const file = added(real, path, parsed.package);
    for (const name of [...imports, ...weakImports]) {
      const imported = readImport(name, path, weakImports.includes(name));
      if (imported) file.imports.add(imported);
      if (imported && publicImports.includes(name)) file.publicImports.add(imported);
    }
    return file;
  };

  paths.forEach(read);
  for (const file of files.values()) {
    inFile(file.path, () => {
      link(file.declarations, sightOf(file, homes));
    });
  }
  inFile(paths.join(', '), () => root.resolveAll());
  for (const [type, { path }] of homes) {
    if (!(type instanceof protobuf.Type)) continue;
    separateJsonNames(type);
    replaceCodec(type);
    inFile(path, () => {
      checkDefaults(type);
    });
  }
  return root;
}

/** Everything that is declared in a namespace, at any depth. */
export function* declarationsIn(
  namespace: protobuf.NamespaceBase,
): Generator<protobuf.ReflectionObject, void, void> {
  for (const object of namespace.nestedArray) {
    yield object;
    if (object instanceof protobuf.Namespace) yield* declarationsIn(object);
  }
}
