import { readFileSync } from 'node:fs';
import { checkText } from '../../../core/checks.js';
import { inContext } from '../../../core/errors.js';
import type { ServerOptions } from '../../../rpc/server/options.js';
import type { ServerCall } from '../../../rpc/server/server-call.js';
import { Server } from '../../../rpc/server/server.js';
import type { Route } from '../../../rpc/server/services.js';
import type { TensorSignatures } from '../../../schema/signature.js';
import type { Inference, ModelName } from '../messages.js';
import { protobufMethod } from '../methods.js';
import { Model, type ModelDefinition } from './model.js';
import { noSharedMemory, PLATFORM, Repository } from './repository.js';
import { restRoutes, type Queries } from './rest-routes.js';
import { servingConfigOf, servingServerOf } from './serving.js';
import { serveStream } from './stream.js';

const EXTENSIONS = ['binary_tensor_data', 'model_configuration', 'parameters'];
const PROBES = ['ServerLive', 'ServerReady', 'ModelReady'];

const ownVersion = (): string =>
  (
    JSON.parse(readFileSync(new URL('../../../../package.json', import.meta.url), 'utf8')) as {
      version: string;
    }
  ).version;

function refuseRegion(): never {
  throw noSharedMemory();
}

/** Serves functions as models of the Open Inference Protocol, over gRPC, REST and baidu_std on one address. */
export class InferenceServer extends Server {
  /** @internal */
  readonly models = new Repository();

  constructor(options: ServerOptions = {}) {
    super(options);
    const { models } = this;
    const version = ownVersion();
    const queries: Queries = {
      ServerLive: () => ({ live: true }),
      ServerReady: async () => ({ ready: await this.isReady() }),
      ModelReady: async (model) => ({ ready: models.find(model) !== undefined && (await this.isReady()) }),
      ServerMetadata: () => ({
        name: PLATFORM,
        version: this.settings.version ?? version,
        extensions: EXTENSIONS,
      }),
      ModelMetadata: (model) => models.metadata(model),
      ModelConfig: (model) => ({ config: models.config(model) }),
      RepositoryIndex: () => ({ models: models.index() }),
      SystemSharedMemoryRegister: refuseRegion,
      SystemSharedMemoryUnregister: refuseRegion,
    };
    const routes: Route[] = [
      ...(Object.keys(queries) as (keyof Queries)[]).map((name) => ({
        ...protobufMethod(name),
        handle: async ({ message }: ServerCall<ModelName>) => ({ message: await queries[name](message) }),
      })),
      {
        ...protobufMethod('ModelInfer'),
        handle: async ({ message, signal }: ServerCall<Inference>) => ({
          message: await models.infer(message, signal),
        }),
      },
      {
        ...protobufMethod('ModelStreamInfer'),
        handle: (call: ServerCall<Inference>) =>
          serveStream(call, models, (error) => {
            this.settings.report(
              inContext(`refused a request in a stream from ${call.peer}`, error, { endpoint: call.peer }),
            );
          }),
      },
      ...restRoutes(queries, models, () => this.settings.maxBodySize),
    ];
    this.serve(routes.map((route) => ({ ...route, open: PROBES.includes(route.name.method) })));
  }

  /** Adds one version of a model, which can be done at any time. */
  addModel<const Inputs extends TensorSignatures>(name: string, model: ModelDefinition<Inputs>): this {
    this.models.add(new Model(name, model));
    return this;
  }

  /**
   * Answers Paddle Serving's clients too, with one of the models: their call names none. With no version it is the
   * highest at the time of each call. Returns the text of the .prototxt that those clients load.
   */
  addServing(name: string, version = ''): string {
    const wanted = { name: checkText('name', name), version: checkText('version', version) };
    const config = servingConfigOf(this.models.get(wanted));
    this.addService(servingServerOf(() => this.models.get(wanted)));
    return config;
  }

  /** Removes one version, or all of them, and says whether there was any. Requests that have begun still finish. */
  removeModel(name: string, version = ''): boolean {
    return this.models.remove({ name: checkText('name', name), version: checkText('version', version) });
  }
}
