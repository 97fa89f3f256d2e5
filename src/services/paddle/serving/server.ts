import { performance } from 'node:perf_hooks';
import { checkFunction, isList } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { show } from '../../../core/text.js';
import { refusal } from '../../../rpc/message-options.js';
import type { BaseServerOptions } from '../../../rpc/server/options.js';
import type { ServerCall } from '../../../rpc/server/server-call.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import {
  encodeServingReply,
  servingRequestReader,
  type ServingModel,
  type ServingRequest,
} from '../codec/serving.js';
import type { ServingValue } from '../codec/serving-tensor.js';
import { dialectMethod, ServiceHost } from '../service-host.js';
import { SERVING_SERVICE } from '../services.js';
import {
  checkedFeed,
  checkValue,
  configOf,
  tensorsOf,
  variableNamed,
  withEncodable,
  type ModelConfig,
  type ServingInputs,
} from './config.js';

export interface PredictRequest {
  /** By alias. They are the function's own. */
  readonly inputs: Map<string, ServingValue>;
  /** The outputs wanted; none means all. */
  readonly fetch: readonly string[];
  readonly logId: bigint;
}

/** Outputs by alias, or those of several models. */
export type PredictResult =
  ServingInputs | readonly { readonly engineName: string; readonly outputs: ServingInputs }[];

export type Predict = (request: PredictRequest, call: ServerCall) => PredictResult | Promise<PredictResult>;

export interface ServingServerOptions extends BaseServerOptions {
  /** The text of the model's .prototxt, to which inputs and outputs are then held. */
  readonly config?: string | ModelConfig;
  /** Allows outputs of dtypes that Paddle's client cannot read. */
  readonly anyDtype?: boolean;
}

const micros = (): number => Math.round(1000 * (performance.timeOrigin + performance.now()));

function checkedReader(config: ModelConfig | undefined): PayloadReader<ServingRequest> {
  return function* (message, placer) {
    const request = yield* servingRequestReader(message, placer);
    if (config === undefined) return request;
    for (const alias of request.fetch) variableNamed(alias, config.fetch, 'output');
    return { ...request, tensors: checkedFeed(request.tensors, config) };
  };
}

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

/** Hosts a function for Paddle Serving's clients. */
export class ServingServer extends ServiceHost {
  constructor(predict: Predict, options: ServingServerOptions = {}) {
    super(options);
    checkFunction('predict', predict);
    const config = configOf(options.config);
    const method = dialectMethod(checkedReader(config), async ({ tensors, fetch, logId }, call) => {
      const start = micros();
      const result = await predict(
        { inputs: new Map(tensors.map(({ alias, value }) => [alias, value])), fetch, logId },
        call,
      );
      const models = modelsOf(result, fetch, config);
      return withEncodable(
        models.flatMap((model) => model.tensors),
        (all) =>
          encodeServingReply(
            {
              models: models.map((model) => ({ ...model, tensors: all.splice(0, model.tensors.length) })),
              profileTimes: [start, micros()],
            },
            options.anyDtype ?? false,
          ),
      );
    });
    this.serve(SERVING_SERVICE, { inference: method, debug: method });
  }
}
