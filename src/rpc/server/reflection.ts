// gRPC's reflection service, in both its versions.
import { show } from '../../core/text.js';
import { GrpcStatus } from '../../protocol/status.js';
import { Catalog } from '../../schema/descriptors/catalog.js';
import type { FileDescriptor } from '../../schema/descriptors/descriptor.js';
import {
  reflectionServices,
  type ReflectionAnswer,
  type ReflectionRequest,
} from '../../schema/descriptors/reflection-services.js';
import { disposePayload } from '../../schema/payload/raw.js';
import { HEALTH_SERVICE } from './health.js';
import type { ServerCall, StreamItem } from './server-call.js';
import type { ServerState } from './server-state.js';
import { routesOf, type Route, type Services } from './services.js';

export const REFLECTION_SERVICES = ['v1', 'v1alpha'].map(
  (version) => `grpc.reflection.${version}.ServerReflection`,
);

/** By a server's list of methods, which is replaced whenever a service comes or goes. */
const catalogs = new WeakMap<object, Catalog>();

function catalogOf(services: Services): Catalog {
  const { named } = services;
  const builtin = (name: string): Route[] => [...(services.methodsOf(name)?.values() ?? [])];
  const catalog =
    catalogs.get(named) ??
    new Catalog([...named, ...[HEALTH_SERVICE, ...REFLECTION_SERVICES].flatMap(builtin)]);
  catalogs.set(named, catalog);
  return catalog;
}

const notFound = (what: string): ReflectionAnswer => ({
  errorResponse: { errorCode: GrpcStatus.NOT_FOUND, errorMessage: `there is no ${what}` },
});

/** `sent` has the files that this stream has had, which go again only when they are asked for. */
function answer(request: ReflectionRequest, catalog: Catalog, sent: Set<FileDescriptor>): ReflectionAnswer {
  const {
    fileByFilename: name,
    fileContainingSymbol: symbol,
    allExtensionNumbersOfType: baseTypeName,
  } = request;
  const give = (file: FileDescriptor | undefined, what: string): ReflectionAnswer => {
    if (file === undefined) return notFound(what);
    const files = [...catalog.withImports(file)].filter((each) => each === file || !sent.has(each));
    for (const each of files) sent.add(each);
    return { fileDescriptorResponse: { fileDescriptorProto: files.map((each) => catalog.bytesOf(each)) } };
  };
  if (name !== undefined) return give(catalog.fileNamed(name), `file ${show(name)}`);
  if (symbol !== undefined) return give(catalog.fileDeclaring(symbol), `symbol ${show(symbol)}`);
  if (request.fileContainingExtension) {
    const { containingType: type, extensionNumber: number } = request.fileContainingExtension;
    return give(catalog.extensionsOf(type)?.get(number), `extension ${number} of ${show(type)}`);
  }
  if (baseTypeName !== undefined) {
    const extensions = catalog.extensionsOf(baseTypeName);
    if (extensions === undefined) return notFound(`message ${show(baseTypeName)}`);
    return { allExtensionNumbersResponse: { baseTypeName, extensionNumber: [...extensions.keys()] } };
  }
  if (request.listServices !== undefined)
    return { listServicesResponse: { service: catalog.services.map((each) => ({ name: each })) } };
  return {
    errorResponse: {
      errorCode: GrpcStatus.INVALID_ARGUMENT,
      errorMessage: 'the request asks for nothing that is known',
    },
  };
}

export function reflectionRoutes(name: string, { services }: ServerState): Route[] | undefined {
  const service = reflectionServices().find((each) => each.name === name);
  async function* ServerReflectionInfo({
    requests,
  }: ServerCall<ReflectionRequest>): AsyncGenerator<StreamItem> {
    const sent = new Set<FileDescriptor>();
    for await (const request of requests) {
      const { message } = request;
      disposePayload(request);
      yield {
        message: {
          validHost: message.host,
          originalRequest: message,
          ...answer(message, catalogOf(services), sent),
        },
      };
    }
  }
  return service && routesOf(service, { ServerReflectionInfo });
}
