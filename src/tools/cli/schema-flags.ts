import { pathToFileURL } from 'node:url';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { suggestion } from '../../core/suggest.js';
import { show } from '../../core/text.js';
import { splitMethod } from '../../schema/method-name.js';
import type { LoadOptions, Schema } from '../../schema/schema.js';
import type { Method, Service } from '../../schema/service.js';
import { UsageError, type Values } from './command.js';
import { listFlag, pathFlag } from './flags.js';

export const importPathFlag = {
  ...listFlag('FOLDER', 'where to look for imports; can be repeated'),
  short: 'I',
};

export const schemaFlags = {
  proto: listFlag('FILE', 'a .proto file or a descriptor set that has the service; can be repeated'),
  'import-path': importPathFlag,
  layouts: pathFlag('a JavaScript module to run, whose default export maps message names to layouts'),
};

export async function layoutsIn(path: string | undefined): Promise<LoadOptions['layouts']> {
  if (path === undefined) return undefined;
  try {
    const { default: layouts } = (await import(pathToFileURL(path).href)) as {
      default?: LoadOptions['layouts'];
    };
    if (layouts === undefined) throw new Error('it has no default export');
    return layouts;
  } catch (thrown) {
    throw inContext(path, asError(thrown, 'BAD_FILE'));
  }
}

/** Undefined with no --proto. */
export async function schemaFrom(values: Values<typeof schemaFlags>): Promise<Schema | undefined> {
  const { proto, 'import-path': includeDirs, layouts } = values;
  if (proto.length === 0) return undefined;
  // On demand, since the code for schemas takes a while to load.
  const { loadProto } = await import('../../schema/schema.js');
  return loadProto(proto, { includeDirs, layouts: await layoutsIn(layouts) });
}

export function namesIn(fullMethod: string): readonly [service: string, method: string] {
  const names = splitMethod(fullMethod);
  if (names === undefined)
    throw new UsageError(`the method is ${show(fullMethod)}; it must be Service.Method`);
  return names;
}

/** Finds `Service.Method`. */
export function methodIn(
  schema: Schema | undefined,
  fullMethod: string,
): { service: Service; method: Method; name: string } {
  const [serviceName, name] = namesIn(fullMethod);
  const service = schema?.service(serviceName);
  if (service === undefined)
    throw new UsageError('--proto is required: it names the file that has the service');
  const method = service.methods.get(name);
  if (method === undefined)
    throw new TensorwireError(
      'NOT_FOUND',
      `${service.name} has no method ${show(name)}; ${suggestion(name, [...service.methods.keys()])}`,
    );
  return { service, method, name };
}
