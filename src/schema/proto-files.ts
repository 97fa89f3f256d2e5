// Reads .proto files and their imports into protobufjs's reflection.
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import protobuf from 'protobufjs';
import { asError, inContext, TensorwireError } from '../base/errors.js';
import { decodeText, show } from '../base/text.js';
import { ioError } from '../files/errors.js';

const OUR_PROTOS = fileURLToPath(new URL('../../proto', import.meta.url));
const PROTOBUFJS = dirname(createRequire(import.meta.url).resolve('protobufjs/package.json'));

/** Imports are written from a project's root, which is often some folder above the file. */
function foldersAbove(path: string): string[] {
  const folder = dirname(path);
  return folder === path ? [] : [folder, ...foldersAbove(folder)];
}

export function readProtos(
  paths: readonly string[],
  includeDirs: readonly string[],
  keepCase: boolean,
): protobuf.Root {
  const root = new protobuf.Root();
  const seen = new Set<string>();

  const readImport = (name: string, from: string, weak: boolean): void => {
    const bundled = protobuf.common.get(name);
    if (bundled && !seen.has(name)) root.addJSON(bundled.nested ?? {});
    if (bundled) seen.add(name);
    const folders = [...includeDirs, ...foldersAbove(resolve(from)), '.', OUR_PROTOS, PROTOBUFJS];
    const found = bundled ? undefined : folders.map((folder) => join(folder, name)).find(existsSync);
    if (found !== undefined) read(found);
    // brpc's own file declares only options, which do not change the wire.
    else if (!bundled && !weak && name !== 'brpc/options.proto' && name !== 'idl_options.proto') {
      throw new TensorwireError(
        'NOT_FOUND',
        `${from}: it imports ${show(name)}, which is not found; add its folder to includeDirs`,
        { field: 'import', value: name },
      );
    }
  };

  const read = (path: string): void => {
    let parsed: protobuf.IParserResult;
    try {
      const real = realpathSync(path);
      if (seen.has(real)) return;
      seen.add(real);
      parsed = protobuf.parse(decodeText(readFileSync(real)).replace(/\r\n?/g, '\n'), root, {
        keepCase,
        alternateCommentMode: true,
      });
    } catch (thrown) {
      throw inContext(
        path,
        'errno' in (thrown as Error) ? ioError('read it', thrown) : asError(thrown, 'BAD_FILE'),
      );
    }
    for (const name of parsed.imports ?? []) readImport(name, path, false);
    for (const name of parsed.weakImports ?? []) readImport(name, path, true);
  };

  paths.forEach(read);
  try {
    root.resolveAll();
  } catch (thrown) {
    throw inContext(paths.join(', '), asError(thrown, 'BAD_FILE'));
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
