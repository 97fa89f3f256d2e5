import { isMap } from 'node:util/types';
import { checkObject } from '../../../core/checks.js';
import { onGpu } from '../../../core/tensor/host-copies.js';
import { Channel, type ChannelOptions } from '../../../rpc/client/channel.js';
import type { BaseCallOptions } from '../../../rpc/client/options.js';
import type { Target } from '../../../rpc/cluster/naming.js';
import { configOf, tensorsOf, withEncodable, type ModelConfig, type ServingInputs } from './config.js';
import { inferenceMethod, type InferenceMethod, type Prediction } from './method.js';

/** What Paddle's Python client allows. */
export const SERVING_BODY_SIZE = 512 * 1024 * 1024;

export interface ServingClientOptions extends ChannelOptions {
  /** The text of the model's .prototxt. Without it nothing is checked, and each input's key must be the model's own name for it. */
  readonly config?: string | ModelConfig;
  /** Allows dtypes that Paddle's server drops: float64, bool, int16, bfloat16 and the complex ones. */
  readonly anyDtype?: boolean;
}

export interface PredictOptions extends BaseCallOptions {
  /** The aliases of the outputs wanted: all of them unless set. */
  readonly fetch?: readonly string[];
}

/** A channel that calls Paddle Serving 0.7 to 0.9, in the content type of its protocol. */
export class ServingClient extends Channel {
  readonly config: ModelConfig | undefined;
  readonly #method: InferenceMethod;

  constructor(target: Target | Channel, options: ServingClientOptions = {}) {
    checkObject('options', options);
    const config = configOf(options.config);
    const { maxBodySize = SERVING_BODY_SIZE, timeoutMs = 200_000 } = options;
    super(target, target instanceof Channel ? options : { ...options, maxBodySize, timeoutMs });
    this.config = config;
    const { contentType } = this.connections.settings.protocol;
    this.#method = { ...inferenceMethod(config, options.anyDtype), contentType };
  }

  /** Inputs are by alias, with the batch as their first dimension. Leave them unchanged until this resolves. */
  async predict(inputs: ServingInputs, options: PredictOptions = {}): Promise<Prediction> {
    const given = isMap(inputs) ? [...inputs.values()] : Object.values(Object(inputs) as object);
    if (!given.some(onGpu)) return this.#predict(inputs, options);
    return withEncodable(tensorsOf(inputs, this.config?.feed), this.#method.contentType !== 0, (tensors) =>
      this.#predict(new Map(tensors.map(({ alias, value }) => [alias, value])), options),
    );
  }

  async #predict(inputs: ServingInputs, options: PredictOptions): Promise<Prediction> {
    checkObject('options', options);
    const { fetch, logId } = options;
    return this.request(this.#method, { inputs, fetch, logId }, options);
  }
}
