import { performance } from 'node:perf_hooks';
import { isDeepStrictEqual } from 'node:util';
import {
  checkBoolean,
  checkDuration,
  checkObject,
  checkText,
  invalid,
  isList,
} from '../../../core/checks.js';
import { checkDevice } from '../../../core/device/device.js';
import { asError, inContext, type TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { show } from '../../../core/text.js';
import { GrpcStatus, remoteError } from '../../../protocol/status.js';
import { Channel, type ChannelOptions } from '../../../rpc/client/channel.js';
import type { Replies, Requests } from '../../../rpc/client/client-types.js';
import type { CallOptions } from '../../../rpc/client/interceptors.js';
import type { BaseCallOptions } from '../../../rpc/client/options.js';
import type { Target } from '../../../rpc/cluster/naming.js';
import type { Tensors } from '../../../schema/payload/layout.js';
import {
  checkTensors,
  expectDeclared,
  tensorText,
  type Role,
  type Signature,
  type TensorSignatures,
} from '../../../schema/signature.js';
import { dtypeOf } from '../datatypes.js';
import {
  checkParameters,
  IS_FINAL,
  WANTS_EMPTY_FINAL,
  type Inference,
  type ListedModel,
  type ModelMetadataResponse,
  type ModelName,
  type Parameters,
  type ServerMetadata,
} from '../messages.js';
import { protobufMethod } from '../methods.js';
import { valuesOf, type Value, type Values } from '../values.js';
import { protobufDialect, restDialect, type Dialect } from './dialects.js';
import { SharedRegion } from './region.js';

/** The options of an `InferenceClient`. The default `protocol` is gRPC, or `http` for an HTTP URL. */
export interface InferenceClientOptions extends ChannelOptions {
  /** Over REST, whether tensors use Triton's binary extension rather than plain JSON. The default is true. */
  readonly binary?: boolean;
}

/** The call options of an `InferenceClient`'s methods. They lack `onRelease`, since a request may take several calls. */
export type QueryOptions = Omit<BaseCallOptions, 'onRelease'>;

/** The options of a question about one model. */
export interface ModelOptions extends QueryOptions {
  /** The model's version. By default the server chooses. */
  readonly version?: string;
}

/** What an inference request says beside its inputs. */
export interface RequestOptions extends Pick<ModelOptions, 'version'> {
  /** The names of the outputs to send back. The default is all of them. */
  readonly outputs?: readonly string[];
  /** Named values for the model or the server, such as Triton's `sequence_id`. */
  readonly parameters?: Parameters;
  /** A text that identifies the request, and comes back in its reply. */
  readonly id?: string;
}

/** The options of `InferenceClient.infer`. */
export interface InferOptions extends RequestOptions, QueryOptions {
  /** Your own tensors, by name, for the outputs to fill in place of new memory. */
  readonly into?: Tensors;
  /** Shared memory from `createRegion`, through which the tensors pass in place of the connection. */
  readonly region?: SharedRegion;
}

/** One request of `InferenceClient.inferMany`. Its `id` defaults to its index. */
export interface InferRequest extends RequestOptions {
  /** The name of the model to run. */
  readonly model: string;
  /** The model's inputs, by name. */
  readonly inputs: Values;
}

/** A model's reply to an inference request. */
export interface InferReply {
  /** The model's outputs, by name. They are yours to keep or to dispose of. */
  readonly outputs: Map<string, Value>;
  /** The named values that the server sent with the reply. */
  readonly parameters: Parameters;
  /** The `id` of the request that this answers. It is empty if the request had none. */
  readonly id: string;
  /** The name of the model that ran. */
  readonly modelName: string;
  /** The version of the model that ran. */
  readonly modelVersion: string;
  /** The address of the server that answered. */
  readonly endpoint: string;
}

/** One reply of `InferenceClient.inferMany`. */
export interface StreamedInferReply extends InferReply {
  /** Whether this is the last reply to its request. Such a reply may have no outputs. */
  readonly final: boolean;
  /** Why the request failed, if it did. The stream's other requests go on. */
  readonly error: TensorwireError | undefined;
}

/** What a server says about a model, including its inputs and outputs. */
export interface ModelMetadata extends Signature {
  /** The model's name. */
  readonly name: string;
  /** The versions of the model that the server has. */
  readonly versions: readonly string[];
  /** The framework or backend that runs the model, as the server names it. */
  readonly platform: string;
}

interface Prepared {
  readonly request: Inference;
  readonly signature: Signature | undefined;
  /** Whether the server has just been asked for that. */
  readonly fetched: boolean;
}

/** Signatures are kept for this many models. */
const MAX_CACHED = 1024;

function withProtocol(target: Target | Channel, options: InferenceClientOptions): ChannelOptions {
  checkObject('options', options);
  if (target instanceof Channel) return options;
  const isUrl = typeof target === 'string' && /^\s*https?:\/\//.test(target);
  return { ...options, protocol: options.protocol ?? (isUrl ? 'http' : 'h2:grpc') };
}

function modelNamed(name: unknown, options: Pick<ModelOptions, 'version'>): ModelName {
  checkObject('options', options);
  if (name === '') throw invalid('model', name, 'it must be the name of a model');
  return { name: checkText('model', name), version: checkText('version', options.version ?? '') };
}

/** Metadata does not say which inputs are optional, so it is the server that finds one missing. */
function requestOf(
  { name, version }: ModelName,
  inputs: Values,
  options: RequestOptions,
  signature: Signature | undefined,
): Inference {
  const { outputs = [], parameters, id = '' } = options;
  try {
    if (!isList(outputs)) throw invalid('outputs', outputs, 'it must be an array of names');
    const chosen = new Map(outputs.map((output) => [checkText('outputs', output), {}]));
    const tensors = valuesOf('inputs', inputs, signature);
    if (signature) checkTensors(signature, 'inputs', tensors, []);
    if (signature) for (const output of outputs) expectDeclared(signature, 'outputs', output);
    return {
      model: name,
      version,
      id: checkText('id', id),
      parameters: checkParameters('parameters', parameters),
      tensors,
      chosen,
    };
  } catch (thrown) {
    throw inContext(`model ${show(name)}`, asError(thrown), { rpcCode: RpcCode.EREQUEST, remote: false });
  }
}

const replyOf = ({ tensors, parameters, id, model, version }: Inference, endpoint: string): InferReply => ({
  outputs: tensors,
  parameters,
  id,
  modelName: model,
  modelVersion: version,
  endpoint,
});

const isBadRequest = ({ remote, rpcCode, httpStatus }: TensorwireError): boolean =>
  remote === true && (httpStatus === 400 || rpcCode === RpcCode.EREQUEST || rpcCode === RpcCode.EINVAL);

/** Whether a server would refuse the same call again. */
const isForGood = ({ grpcStatus, httpStatus, rpcCode }: TensorwireError): boolean =>
  grpcStatus === GrpcStatus.UNIMPLEMENTED ||
  httpStatus === 501 ||
  httpStatus === 403 ||
  rpcCode === RpcCode.EPERM;

/**
 * Calls models over the Open Inference Protocol (KServe v2), which Triton speaks. It is a `Channel` that uses gRPC
 * unless it is given an HTTP URL or a `protocol`.
 * @example
 * const client = new InferenceClient('127.0.0.1:8001');
 * const { outputs } = await client.infer('echo', { x: Tensor.wrap(Float32Array.of(1, 2)) });
 */
export class InferenceClient extends Channel {
  readonly #dialect: Dialect;
  /** By model and version. Undefined where the server does not tell. */
  readonly #signatures = new Map<string, Signature | undefined>();

  /** Makes a client for any target that a `Channel` takes. Given a channel, it uses that one's connections and protocol. */
  constructor(target: Target | Channel, options: InferenceClientOptions = {}) {
    super(target, withProtocol(target, options));
    const binary = checkBoolean('binary', options.binary ?? true);
    const { restful } = this.connections.settings.protocol;
    if (!binary && !restful)
      throw invalid('binary', binary, 'only the protocols "http" and "h2" can send JSON');
    this.#dialect = restful ? restDialect(this, binary) : protobufDialect(this);
  }

  /** Asks whether the server is running. It rejects if the server cannot be reached. */
  async isLive(options: QueryOptions = {}): Promise<boolean> {
    return ((await this.#dialect.ask('ServerLive', {}, options)) as { live: boolean }).live;
  }

  /** Asks whether the server is ready for inference. It rejects if the server cannot be reached. */
  async isReady(options: QueryOptions = {}): Promise<boolean> {
    return ((await this.#dialect.ask('ServerReady', {}, options)) as { ready: boolean }).ready;
  }

  /** Asks whether a model is ready for inference. It rejects if the server cannot be reached. */
  async isModelReady(model: string, options: ModelOptions = {}): Promise<boolean> {
    return (
      (await this.#dialect.ask('ModelReady', modelNamed(model, options), options)) as { ready: boolean }
    ).ready;
  }

  /** Fetches the server's name, its version and the protocol extensions that it supports. */
  async serverMetadata(options: QueryOptions = {}): Promise<ServerMetadata> {
    const { name, version, extensions } = (await this.#dialect.ask(
      'ServerMetadata',
      {},
      options,
    )) as ServerMetadata;
    return { name, version, extensions };
  }

  /** Fetches a model's versions, and its inputs and outputs in the form that `InferenceServer.addModel` takes. */
  async modelMetadata(model: string, options: ModelOptions = {}): Promise<ModelMetadata> {
    const found = (await this.#dialect.ask(
      'ModelMetadata',
      modelNamed(model, options),
      options,
    )) as ModelMetadataResponse;
    const declared = (role: Role): TensorSignatures =>
      Object.fromEntries(
        found[role].map(({ name, datatype, shape }) => [
          name,
          { dtype: dtypeOf(tensorText(role, name), datatype), shape: Array.from(shape, Number) },
        ]),
      );
    const { name, versions, platform } = found;
    return { name, versions, platform, inputs: declared('inputs'), outputs: declared('outputs') };
  }

  /** Fetches Triton's repository index, which has an entry for each version of each model. */
  async listModels(options: QueryOptions = {}): Promise<ListedModel[]> {
    const { models } = (await this.#dialect.ask('RepositoryIndex', {}, options)) as { models: ListedModel[] };
    return models.map(({ name, version, state, reason }) => ({ name, version, state, reason }));
  }

  /**
   * Makes shared memory for the `region` option, and registers it with a Triton on this host that runs as this user or
   * as root. Close the region when you are done.
   */
  async createRegion(byteLength: number, options: QueryOptions = {}): Promise<SharedRegion> {
    checkObject('options', options);
    return SharedRegion.create(byteLength, this.#dialect, options);
  }

  /**
   * Runs a model once. The inputs are sent from their own memory, so leave them unchanged until this settles. An input
   * that does not fit the model's metadata fails with `MISMATCH` before it is sent.
   */
  async infer(model: string, inputs: Values, options: InferOptions = {}): Promise<InferReply> {
    const wanted = modelNamed(model, options);
    const { region } = options;
    if (region !== undefined && !(region instanceof SharedRegion))
      throw invalid('region', region, 'it must come from createRegion');
    const deadline =
      performance.now() + checkDuration('timeoutMs', options.timeoutMs ?? this.defaults.timeoutMs);
    const device = checkDevice(options.device ?? this.defaults.device);
    const rest = (): InferOptions => ({
      ...options,
      timeoutMs: Math.max(1, Math.ceil(deadline - performance.now())),
    });
    const send = async ({ request, signature }: Prepared, own: InferOptions): Promise<InferReply> => {
      const { message, endpoint } = await (region
        ? region.infer(request, signature, { ...own, device })
        : this.#dialect.infer(request, own));
      return replyOf(message, endpoint);
    };
    const first = await this.#prepare(wanted, inputs, options, options);
    try {
      return await send(first, first.fetched ? rest() : options);
    } catch (thrown) {
      if (first.fetched || !isBadRequest(asError(thrown))) throw thrown;
      // The signature has shaped the strings and laid out the region, and may have changed since.
      this.#signatures.delete(keyOf(wanted));
      const second = await this.#prepare(wanted, inputs, options, rest());
      if (!second.signature || isDeepStrictEqual(second.signature, first.signature)) throw thrown;
      return send(second, rest());
    }
  }

  /** Runs a decoupled model and yields its replies, over gRPC or baidu_std. Leaving the loop cancels the request. */
  async *inferStream(
    model: string,
    inputs: Values,
    options: RequestOptions & QueryOptions = {},
  ): AsyncGenerator<InferReply> {
    const { request } = await this.#prepare(modelNamed(model, options), inputs, options, options);
    // The user field `triton_grpc_error` would give a failure its status, but Triton 2.51.0 can crash on it.
    for await (const { error, final, ...reply } of this.#converse([{ message: request }], options)) {
      if (error) throw error;
      if (!final || reply.outputs.size > 0) yield reply;
    }
  }

  /** Sends many requests, to any models, on one stream. Replies come as they are ready, so match them by `id`. */
  inferMany(
    requests: AsyncIterable<InferRequest> | Iterable<InferRequest>,
    options: QueryOptions = {},
  ): AsyncGenerator<StreamedInferReply> {
    checkObject('options', options);
    return this.#converse(this.#prepareEach(requests, options), options);
  }

  async *#prepareEach(
    requests: AsyncIterable<InferRequest> | Iterable<InferRequest>,
    options: QueryOptions,
  ): AsyncGenerator<{ message: Inference }> {
    let index = 0;
    for await (const each of requests) {
      checkObject('a request', each);
      const own = { ...each, id: each.id ?? String(index) };
      const { request } = await this.#prepare(modelNamed(each.model, each), each.inputs, own, options);
      yield { message: { ...request, parameters: { ...request.parameters, [WANTS_EMPTY_FINAL]: true } } };
      index++;
    }
  }

  async *#converse(requests: Requests<Inference>, options: CallOptions): AsyncGenerator<StreamedInferReply> {
    if (options.into) throw invalid('into', options.into, "each of a stream's replies has memory of its own");
    const replies = this.stream(protobufMethod('ModelStreamInfer'), requests, options) as Replies<Inference>;
    for await (const { message, endpoint } of replies) {
      const {
        errorText,
        parameters: { [IS_FINAL]: isFinal, ...parameters },
      } = message;
      const error = errorText
        ? inContext(
            `ModelStreamInfer to ${endpoint}`,
            remoteError({ rpcCode: RpcCode.EINTERNAL, errorText }),
            { endpoint },
          )
        : undefined;
      yield {
        ...replyOf(message, endpoint),
        parameters,
        final: isFinal === true || error !== undefined,
        error,
      };
    }
  }

  /** A request is refused only by a signature that has just been fetched. */
  async #prepare(
    model: ModelName,
    inputs: Values,
    own: RequestOptions,
    options: QueryOptions,
  ): Promise<Prepared> {
    const key = keyOf(model);
    if (this.#signatures.has(key)) {
      const signature = this.#signatures.get(key);
      try {
        return { request: requestOf(model, inputs, own, signature), signature, fetched: false };
      } catch {
        this.#signatures.delete(key);
      }
    }
    const signature = await this.#fetchSignature(model, options);
    return { request: requestOf(model, inputs, own, signature), signature, fetched: true };
  }

  /** Where the server will not say, or says what we cannot read, the request goes unchecked, for the server to judge. */
  async #fetchSignature(model: ModelName, options: QueryOptions): Promise<Signature | undefined> {
    let signature: Signature | undefined;
    try {
      const found = await this.modelMetadata(model.name, {
        ...options,
        version: model.version,
        into: undefined,
      } as ModelOptions);
      // Some servers list no tensors for a model that takes any.
      if (Object.keys(found.inputs).length > 0) signature = { inputs: found.inputs, outputs: found.outputs };
    } catch (thrown) {
      const error = asError(thrown);
      if (!error.remote && error.code !== 'BAD_VARIABLE' && error.rpcCode !== RpcCode.ERESPONSE) throw error;
      if (error.remote && !isForGood(error)) return undefined;
    }
    if (this.#signatures.size >= MAX_CACHED) this.#signatures.clear();
    this.#signatures.set(keyOf(model), signature);
    return signature;
  }
}

const keyOf = ({ name, version }: ModelName): string => `${version}/${name}`;
