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

/** The options of a `ServingClient`. As in Paddle's client, the defaults allow 512 MiB and 200 s for a call. */
export interface ServingClientOptions extends ChannelOptions {
  /** The model's .prototxt, as text or parsed. Without it nothing is checked, and inputs go by name rather than by alias. */
  readonly config?: string | ModelConfig;
  /** Allows the dtypes that Paddle's server drops: float64, bool, int16, bfloat16 and the complex ones. */
  readonly anyDtype?: boolean;
}

/** The options of `ServingClient.predict`. */
export interface PredictOptions extends BaseCallOptions {
  /** The aliases of the outputs to send back. The default is all of them. */
  readonly fetch?: readonly string[];
}

/** A `Channel` that calls a model on Paddle Serving 0.7 to 0.9. Its protocol decides the content type. */
export class ServingClient extends Channel {
  /** The model's inputs and outputs, parsed from the `config` option if that was given. */
  readonly config: ModelConfig | undefined;
  readonly #method: InferenceMethod;

  /** Makes a client for any target that a `Channel` takes, or over another channel's connections. */
  constructor(target: Target | Channel, options: ServingClientOptions = {}) {
    checkObject('options', options);
    const config = configOf(options.config);
    const { maxBodySize = SERVING_BODY_SIZE, timeoutMs = 200_000 } = options;
    super(target, target instanceof Channel ? options : { ...options, maxBodySize, timeoutMs });
    this.config = config;
    const { contentType } = this.connections.settings.protocol;
    this.#method = { ...inferenceMethod(config, options.anyDtype), contentType };
  }

  /** Runs the model on inputs by alias, whose first dimension is the batch. Leave them unchanged until this settles. */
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
