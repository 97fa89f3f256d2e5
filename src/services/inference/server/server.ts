import { checkText } from '../../../core/checks.js';
import { inContext } from '../../../core/errors.js';
import { VERSION } from '../../../core/package.js';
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

function refuseRegion(): never {
  throw noSharedMemory();
}

/**
 * Serves functions as models of the Open Inference Protocol, over gRPC, REST and baidu_std on one address.
 * @example
 * const x = { dtype: 'float32', shape: [-1] } as const;
 * const server = new InferenceServer().addModel('echo', { inputs: { x }, outputs: { x }, run: (inputs) => inputs });
 * await server.listen({ port: 8001 });
 */
export class InferenceServer extends Server {
  /** @internal */
  readonly models = new Repository();

  /** Makes a server with no models. Add them with `addModel`, and call `listen`. */
  constructor(options: ServerOptions = {}) {
    super(options);
    const { models } = this;
    const version = VERSION;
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

  /** Adds one version of a model. It can be called at any time, even while the server is listening. */
  addModel<const Inputs extends TensorSignatures>(name: string, model: ModelDefinition<Inputs>): this {
    this.models.add(new Model(name, model));
    return this;
  }

  /**
   * Also serves one model to Paddle Serving's clients, whose calls name no model, and returns the text of the .prototxt
   * that they load. With no version, each call gets the highest at that time.
   */
  addServing(name: string, version = ''): string {
    const wanted = { name: checkText('name', name), version: checkText('version', version) };
    const config = servingConfigOf(this.models.get(wanted));
    this.addService(servingServerOf(() => this.models.get(wanted)));
    return config;
  }

  /** Removes one version of a model, or all, and returns whether there was any. Requests in progress still finish. */
  removeModel(name: string, version = ''): boolean {
    return this.models.remove({ name: checkText('name', name), version: checkText('version', version) });
  }
}
