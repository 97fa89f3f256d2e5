import { ignore } from '../../core/abort.js';
import { checkInteger, checkObject } from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import type { Variable, VariableLike } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import { Channel, type ChannelOptions } from '../../rpc/client/channel.js';
import { NO_OPTIONS, type BaseCallOptions } from '../../rpc/client/options.js';
import type { Target } from '../../rpc/cluster/naming.js';
import type { MessageLimits } from '../../schema/payload/limits.js';
import { parseAddress } from '../../transport/address.js';
import type { DecodedVariable, DecodeOptions } from './codec/fluid-decode.js';
import type { EncodeOptions } from './codec/fluid-encode.js';
import { GET, GET_AS_BARRIER, SEND, type FluidMessage } from './fluid/methods.js';
import { FETCH_BARRIER } from './fluid/signals.js';
import { Replicas } from './replicas.js';

/** The encoding options that a `VariableClient` can have as defaults, and that each call can override. */
type CodecDefaults = Pick<EncodeOptions, 'anyDtype' | 'strictLod' | 'trainerId'>;

/** The options of a `VariableClient`. */
export interface VariableClientOptions extends ChannelOptions, CodecDefaults {}
/** The options of `VariableClient.send`. */
export interface SendOptions extends BaseCallOptions, CodecDefaults, Pick<EncodeOptions, 'copy'> {}
/** The options of `VariableClient.get`. */
export interface GetOptions
  extends
    Omit<BaseCallOptions, 'onRelease'>,
    Omit<DecodeOptions, keyof MessageLimits>,
    Pick<EncodeOptions, 'trainerId'> {}

function isOneAddress(target: Target): boolean {
  try {
    parseAddress(target);
    return true;
  } catch {
    return false;
  }
}

function found({ value }: DecodedVariable, name: string, server: string): Variable {
  if (value !== undefined) return value;
  const text = `the server ${server} has no variable ${show(name)}`;
  throw new TensorwireError('NOT_FOUND', text, { field: 'name', value: name });
}

/**
 * A `Channel` that sends and fetches Paddle Fluid's variables. A target's servers are replicas: each gets every `send`
 * and `notify`, and `get` keeps to one of them unless a `loadBalancer` is set. Under a consistent hash they are shards,
 * and each call goes to the server of its `requestCode`.
 */
export class VariableClient extends Channel {
  readonly #oneAddress = isOneAddress(this.connections.target);
  readonly #replicas: Replicas | undefined;
  readonly #codec: CodecDefaults;

  /** Makes a client for any target that a `Channel` takes, or over another channel's connections. */
  constructor(target: Target | Channel, options: VariableClientOptions = {}) {
    checkObject('options', options);
    const { anyDtype, strictLod, trainerId = 0 } = options;
    checkInteger('trainerId', trainerId);
    super(target, options);
    this.#codec = { anyDtype, strictLod, trainerId };
    if (this.connections.settings.balancer.hash === undefined && !this.#oneAddress)
      this.#replicas = new Replicas(this);
  }

  /**
   * Stores a variable on each server. It is sent from its own memory, so leave it unchanged until this settles, or set
   * `copy`. Disposing of it is always safe.
   */
  send(name: string, variable: VariableLike, options: SendOptions = NO_OPTIONS): Promise<void> {
    const { anyDtype, strictLod, trainerId, copy } = this.#codecOptions(options);
    const message = { name, value: variable, anyDtype, strictLod, trainerId, copy };
    return this.#write(message, options, name);
  }

  /** Sends a name with no tensor, which is how Fluid signals events such as `BATCH_BARRIER@RECV`. */
  notify(name: string, options: Omit<GetOptions, keyof DecodeOptions> = NO_OPTIONS): Promise<void> {
    return this.#write({ name, trainerId: this.#codecOptions(options).trainerId }, options);
  }

  /**
   * Fetches a variable, read from the socket straight into pooled memory or `into`. Once this has settled,
   * nothing more is written to `into`. A name that the server lacks is `NOT_FOUND`.
   */
  async get(name: string, options: GetOptions = NO_OPTIONS): Promise<Variable> {
    checkObject('options', options);
    const { trainerId, strictLod } = this.#codecOptions(options);
    // The reply takes its name from `outName`, and Paddle's own reader refuses one that has none.
    const request = { name, outName: name, trainerId, strictLod };
    const method = name === FETCH_BARRIER ? GET_AS_BARRIER : GET;
    // Only a choice of servers needs the whole reply, whose objects bring the collector sooner.
    if (this.#oneAddress)
      return found(await this.request(method, request, options), name, this.connections.name);
    const routed = this.connections.settings.loadBalancer !== undefined || options.server !== undefined;
    const replicas = method === GET && routed ? undefined : this.#replicas;
    const { message, endpoint } = await ((method === GET
      ? replicas?.read(GET, request, options, name)
      : replicas?.write(method, request, options)) ?? this.invoke(method, request, options));
    return found(message, name, endpoint);
  }

  #write(message: FluidMessage, options: BaseCallOptions, stored?: string): Promise<void> {
    return (
      this.#replicas?.write(SEND, message, options, stored).then(ignore) ??
      this.request(SEND, message, options)
    );
  }

  /** It never throws: options that are no object are refused by the call. */
  #codecOptions(options: SendOptions): EncodeOptions {
    if (options === NO_OPTIONS) return this.#codec;
    const { anyDtype, strictLod, trainerId } = this.#codec;
    const given = Object(options) as SendOptions;
    return {
      anyDtype: given.anyDtype ?? anyDtype,
      strictLod: given.strictLod ?? strictLod,
      trainerId: given.trainerId ?? trainerId,
      copy: given.copy,
    };
  }
}
