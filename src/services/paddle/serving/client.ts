import { checkObject, invalid, isList } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { onGpu } from '../../../core/tensor/host-copies.js';
import { checkId } from '../../../protocol/meta.js';
import { Caller } from '../../../rpc/client/caller.js';
import type { BaseCallOptions, BaseChannelOptions } from '../../../rpc/client/options.js';
import type { Request } from '../../../rpc/client/request.js';
import type { Target } from '../../../rpc/cluster/naming.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import { protobufOnly, type Packed } from '../../../schema/payload/raw.js';
import { encodeServingRequest, servingReplyReader } from '../codec/serving.js';
import type { ServingValue } from '../codec/serving-tensor.js';
import { INFERENCE } from '../services.js';
import {
  checkedFeed,
  checkValue,
  configOf,
  tensorsOf,
  variableNamed,
  withEncodable,
  type ModelConfig,
  type ServingInputs,
  type ModelVariable,
} from './config.js';

/** What Paddle's Python client allows. */
export const SERVING_BODY_SIZE = 512 * 1024 * 1024;

export interface ServingClientOptions extends BaseChannelOptions {
  /** The text of the model's .prototxt. Without it nothing is checked, and inputs go in the order given. */
  readonly config?: string | ModelConfig;
  /** Allows dtypes that Paddle's server drops: float64, bool, int16, bfloat16 and the complex ones. */
  readonly anyDtype?: boolean;
}

export interface PredictOptions extends BaseCallOptions {
  /** The aliases of the outputs wanted: all of them unless set. */
  readonly fetch?: readonly string[];
}

export interface ModelOutputs {
  readonly engineName: string;
  /** By alias. */
  readonly outputs: Map<string, ServingValue>;
}

export interface Prediction {
  /** Those of the first model, which is usually the only one. */
  readonly outputs: Map<string, ServingValue>;
  readonly models: readonly ModelOutputs[];
}

export function predictRequest(
  inputs: ServingInputs,
  { fetch = [], logId = 0n }: PredictOptions,
  config: ModelConfig | undefined,
  anyDtype: boolean,
): Packed {
  if (!isList(fetch)) throw invalid('fetch', fetch, 'it must be an array of aliases');
  // Paddle's server answers an unknown alias with its first output.
  if (config) for (const alias of fetch) variableNamed(alias, config.fetch, 'output');
  const tensors = tensorsOf(inputs, config?.feed);
  return encodeServingRequest(
    {
      tensors: config ? checkedFeed(tensors, config) : tensors,
      fetch: [...new Set(fetch)],
      logId: checkId('logId', logId),
    },
    anyDtype,
  );
}

function predictionReader(
  config: ModelConfig | undefined,
  fetch: readonly string[],
): PayloadReader<Prediction> {
  const variableOf = (alias: string): ModelVariable | undefined =>
    config?.fetch.find((variable) => variable.alias === alias);
  const read = servingReplyReader((alias) => variableOf(alias)?.type);
  return function* (message, placer) {
    const reply = yield* read(message, placer);
    for (const tensor of reply.models.flatMap(({ tensors }) => tensors)) {
      const variable = variableOf(tensor.alias);
      if (variable) checkValue(tensor, variable, false);
    }
    const models = reply.models.map(({ engineName, tensors }) => ({
      engineName,
      outputs: new Map(tensors.map(({ alias, value }) => [alias, value])),
    }));
    const missing = fetch.find((alias) => !models.some(({ outputs }) => outputs.has(alias)));
    if (missing !== undefined)
      throw fieldError('MISMATCH', 'fetch', missing, 'no model in the reply has that output');
    return { outputs: models[0]?.outputs ?? new Map<string, ServingValue>(), models };
  };
}

/** A client of Paddle Serving 0.7 to 0.9. It takes a channel's targets and options. */
export class ServingClient {
  readonly config: ModelConfig | undefined;
  readonly #caller: Caller;
  readonly #anyDtype: boolean;

  constructor(target: Target, options: ServingClientOptions = {}) {
    checkObject('options', options);
    this.config = configOf(options.config);
    this.#anyDtype = options.anyDtype ?? false;
    this.#caller = new Caller(target, {
      ...options,
      maxBodySize: options.maxBodySize ?? SERVING_BODY_SIZE,
      timeoutMs: options.timeoutMs ?? 200_000,
    });
  }

  /** Inputs are by alias, with the batch as their first dimension. Leave them unchanged until this resolves. */
  async predict(inputs: ServingInputs, options: PredictOptions = {}): Promise<Prediction> {
    const given: unknown[] =
      inputs instanceof Map
        ? [...(inputs as ReadonlyMap<string, unknown>).values()]
        : Object.values(Object(inputs) as object);
    if (!given.some(onGpu)) return this.#predict(inputs, options);
    return withEncodable(tensorsOf(inputs, this.config?.feed), (tensors) =>
      this.#predict(new Map(tensors.map(({ alias, value }) => [alias, value])), options),
    );
  }

  #predict(inputs: ServingInputs, options: PredictOptions): Promise<Prediction> {
    const makeRequest = (): Request<Prediction> => ({
      method: INFERENCE,
      reply: protobufOnly(predictionReader(this.config, options.fetch ?? [])),
      ...predictRequest(inputs, options, this.config, this.#anyDtype),
    });
    return this.#caller.call(INFERENCE.method, makeRequest, options);
  }

  close(): void {
    this.#caller.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
