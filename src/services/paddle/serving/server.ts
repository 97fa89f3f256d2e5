import { performance } from 'node:perf_hooks';
import { checkFunction, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { show } from '../../../core/text.js';
import { refusal } from '../../../rpc/message-options.js';
import type { ServerOptions } from '../../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../../rpc/server/server-call.js';
import { Server } from '../../../rpc/server/server.js';
import type { ServingValue } from '../codec/serving-tensor.js';
import type { ServingModel, ServingRequest } from '../codec/serving.js';
import {
  checkValue,
  configOf,
  tensorsOf,
  variableNamed,
  withEncodable,
  type ModelConfig,
  type ServingInputs,
} from './config.js';
import { inferenceMethod } from './method.js';

/** What a `ServingServer`'s function gets for one call. */
export interface PredictRequest {
  /** The inputs, by alias. They are the function's to keep or to dispose of. */
  readonly inputs: Map<string, ServingValue>;
  /** The aliases of the outputs that the client wants. An empty list means all of them. */
  readonly fetch: readonly string[];
  /** The id that the client gave for matching logs, or 0. */
  readonly logId: bigint;
}

/** What a `ServingServer`'s function returns: outputs by alias, or a list with those of several models. */
export type PredictResult =
  | ServingInputs
  | readonly {
      /** The name by which the client tells this model from the others. */
      readonly engineName: string;
      /** This model's outputs, by alias. */
      readonly outputs: ServingInputs;
    }[];

/** The function that a `ServingServer` hosts. To send the client an error's text, throw an `rpcError`. */
export type Predict = (request: PredictRequest, call: ServerCall) => PredictResult | Promise<PredictResult>;

/** The options of a `ServingServer`. */
export interface ServingServerOptions extends ServerOptions {
  /** The model's .prototxt, as text or parsed, against which inputs and outputs are checked. Without it none are. */
  readonly config?: string | ModelConfig;
  /** Allows outputs of dtypes that Paddle's client cannot read. The default is false. */
  readonly anyDtype?: boolean;
}

const micros = (): number => Math.round(1000 * (performance.timeOrigin + performance.now()));

/** As Paddle's HttpClient does after `set_response_compress`. Most clients list gzip among others, and gain little from it. */
const asksForGzip = ({ http }: ServerCall): boolean => http?.headers['accept-encoding'] === 'gzip';

/** Each model's outputs that were asked for, in that order. */
function modelsOf(
  result: PredictResult,
  fetch: readonly string[],
  config: ModelConfig | undefined,
): ServingModel[] {
  const given = isList(result)
    ? (result as Exclude<PredictResult, ServingInputs>)
    : [{ engineName: '', outputs: result as ServingInputs }];
  const wanted = fetch.length > 0 ? [...new Set(fetch)] : config?.fetch.map(({ alias }) => alias);
  const models = given.map(({ engineName, outputs }) => {
    const all = tensorsOf(outputs, config?.fetch);
    const tensors = wanted?.flatMap((alias) => all.filter((tensor) => tensor.alias === alias)) ?? all;
    // Paddle's client reads an output as its config's type, whatever was sent.
    if (config)
      for (const tensor of tensors)
        checkValue(tensor, variableNamed(tensor.alias, config.fetch, 'output'), false);
    return { engineName, tensors };
  });
  const missing = wanted?.find(
    (alias) => !models.some(({ tensors }) => tensors.some((tensor) => tensor.alias === alias)),
  );
  if (missing === undefined) return models;
  const text = `the model gave no output ${show(missing)}`;
  const error = new TensorwireError('NOT_FOUND', text, { field: 'fetch', value: missing });
  throw refusal(config ? RpcCode.EINTERNAL : RpcCode.EREQUEST, error);
}

/** A `Server` that hosts a function for Paddle Serving's clients. */
export class ServingServer extends Server {
  /** Makes a server that answers each prediction with `predict`. Call `listen` to start it. */
  constructor(predict: Predict, options: ServingServerOptions = {}) {
    super(options);
    checkFunction('predict', predict);
    const config = configOf(options.config);
    const method = inferenceMethod(config, options.anyDtype);
    const handle = async (call: ServerCall<ServingRequest>): Promise<ServerReply> => {
      const { tensors, fetch, logId } = call.message;
      const start = micros();
      const inputs = new Map(tensors.map(({ alias, value }) => [alias, value]));
      const models = modelsOf(await predict({ inputs, fetch, logId }, call), fetch, config);
      const outputs = models.flatMap((model) => model.tensors);
      const reply = await withEncodable(outputs, call.contentType !== 'protobuf', (all) =>
        call.prepackedReply(method.response, {
          models: models.map((model) => ({ ...model, tensors: all.splice(0, model.tensors.length) })),
          profileTimes: [start, micros()],
        }),
      );
      return asksForGzip(call) ? { ...reply, compression: 'gzip' } : reply;
    };
    this.serve([
      { ...method, handle },
      { ...method, name: { ...method.name, method: 'debug' }, handle },
    ]);
  }
}
