// Paddle Serving's inference call, held to a model's configuration at both ends.
import { invalid, isList } from '../../../core/checks.js';
import { fieldError } from '../../../core/errors.js';
import { checkId } from '../../../protocol/meta.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import type { Packed } from '../../../schema/payload/raw.js';
import type { Codec, Method } from '../../../schema/service.js';
import type { ServingValue } from '../codec/serving-tensor.js';
import {
  encodeServingReply,
  encodeServingRequest,
  servingReplyReader,
  servingRequestReader,
  type ServingReply,
  type ServingRequest,
} from '../codec/serving.js';
import { withJson } from '../codec/serving-json.js';
import { dialect, paddleMethod } from '../dialect.js';
import { INFERENCE } from '../services.js';
import {
  checkedFeed,
  checkValue,
  tensorsOf,
  underAliases,
  variableNamed,
  type ModelConfig,
  type ModelVariable,
  type ServingInputs,
} from './config.js';

interface InferenceRequest {
  readonly inputs: ServingInputs;
  readonly fetch?: readonly string[];
  readonly logId?: bigint;
}

export type InferenceMethod = Method<
  Codec<ServingRequest, InferenceRequest>,
  Codec<Prediction, ServingReply>
>;

/** The outputs of one of the models in a Paddle Serving reply. */
export interface ModelOutputs {
  /** The server's name for the model. It may be empty. */
  readonly engineName: string;
  /** The model's outputs, by alias. */
  readonly outputs: Map<string, ServingValue>;
}

/** The result of `ServingClient.predict`. Its tensors are yours to dispose of. */
export interface Prediction {
  /** The outputs, by alias, of the first model, which is usually the only one. */
  readonly outputs: Map<string, ServingValue>;
  /** The outputs of every model in the reply. */
  readonly models: readonly ModelOutputs[];
}

export function predictRequest(
  { inputs, fetch = [], logId = 0n }: InferenceRequest,
  config: ModelConfig | undefined,
  anyDtype: boolean,
): Packed {
  if (!isList(fetch)) throw invalid('fetch', fetch, 'it must be an array of aliases');
  // Paddle's server answers an unknown alias with its first output.
  if (config) for (const alias of fetch) variableNamed(alias, config.fetch, 'output');
  const tensors = tensorsOf(inputs, config?.feed);
  const fed = config ? checkedFeed(tensors, config) : tensors;
  const request = { tensors: fed, fetch: [...new Set(fetch)], logId: checkId('logId', logId) };
  return encodeServingRequest(request, anyDtype);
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

export function inferenceMethod(config: ModelConfig | undefined, anyDtype = false): InferenceMethod {
  const reader: PayloadReader<ServingRequest> = function* (message, placer) {
    const read = yield* servingRequestReader(message, placer);
    if (config === undefined) return read;
    for (const alias of read.fetch) variableNamed(alias, config.fetch, 'output');
    return { ...read, tensors: checkedFeed(underAliases(read.tensors, config), config) };
  };
  const request = dialect(
    (message: InferenceRequest) => predictRequest(message, config, anyDtype),
    () => reader,
  );
  const response = dialect(
    (reply: ServingReply) => encodeServingReply(reply, anyDtype),
    ({ fetch = [] }: InferenceRequest) => predictionReader(config, fetch),
  );
  return paddleMethod(INFERENCE, withJson('Request', request), withJson('Response', response));
}
