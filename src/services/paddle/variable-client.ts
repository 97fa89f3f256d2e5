import { checkInteger, checkObject, invalid } from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import type { Variable, VariableLike } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import type { Traffic } from '../../protocol/client.js';
import { Caller, NO_OPTIONS, type ServerStatus } from '../../rpc/client/caller.js';
import type { BaseCallOptions, BaseChannelOptions } from '../../rpc/client/options.js';
import type { Request } from '../../rpc/client/request.js';
import type { Target } from '../../rpc/cluster/naming.js';
import type { MessageLimits } from '../../schema/payload/limits.js';
import { protobufOnly } from '../../schema/payload/raw.js';
import { parseAddress } from '../../transport/address.js';
import {
  destinationOf,
  fluidReader,
  voidReader,
  type DecodedVariable,
  type DecodeOptions,
} from './codec/fluid-decode.js';
import { encodeFluid, type EncodeOptions } from './codec/fluid-encode.js';
import { FETCH_BARRIER } from './fluid/signals.js';
import { Replicas } from './replicas.js';
import { GET_VARIABLE, SEND_VARIABLE } from './services.js';

type CodecDefaults = Pick<EncodeOptions, 'anyDtype' | 'strictLod' | 'trainerId'>;

export interface VariableClientOptions extends BaseChannelOptions, CodecDefaults {}
export interface SendOptions extends BaseCallOptions, CodecDefaults, Pick<EncodeOptions, 'copy'> {}
export interface GetOptions
  extends
    Omit<BaseCallOptions, 'onRelease'>,
    Omit<DecodeOptions, keyof MessageLimits>,
    Pick<EncodeOptions, 'trainerId'> {}

const VOID_REPLY = protobufOnly(voidReader);

function isOneAddress(target: Target): boolean {
  try {
    parseAddress(target);
    return true;
  } catch {
    return false;
  }
}

/**
 * A client of Paddle Fluid's variable service, which takes a `Channel`'s targets and options. A target's servers are
 * replicas: each gets every `send` and `notify`, and `get` keeps to one of them unless a `loadBalancer` is set. Under a
 * consistent hash they are shards, and each call goes to the server of its `requestCode`.
 */
export class VariableClient {
  readonly #caller: Caller;
  readonly #replicas: Replicas | undefined;
  readonly #defaults: CodecDefaults;
  readonly #repeatsReads: boolean;
  readonly #balancesReads: boolean;

  constructor(target: Target, options: VariableClientOptions = {}) {
    checkObject('options', options);
    const { anyDtype, strictLod, trainerId = 0 } = options;
    this.#defaults = { anyDtype, strictLod, trainerId: checkInteger('trainerId', trainerId) };
    this.#caller = new Caller(target, options);
    this.#repeatsReads = options.repeatable ?? true;
    this.#balancesReads = options.loadBalancer !== undefined;
    if (this.#caller.settings.balancer.hash === undefined && !isOneAddress(target))
      this.#replicas = new Replicas(this.#caller);
  }

  /** Byte counts, for showing progress and for pacing a producer. */
  get traffic(): Traffic {
    return this.#caller.traffic;
  }

  /**
   * Stores a variable on each server. Its memory is written to the socket as it is, with no copy, so leave it
   * unchanged until this has settled, or set `copy`. Disposing is always safe.
   */
  send(name: string, variable: VariableLike, options: SendOptions = NO_OPTIONS): Promise<void> {
    return this.#write(
      SEND_VARIABLE.method,
      () => {
        if ((variable as unknown) === undefined)
          throw invalid('variable', variable, 'to send a name alone, use notify');
        const { message, attachment } = encodeFluid(name, variable, this.#encodeOptions(options));
        return { method: SEND_VARIABLE, message, attachment, reply: VOID_REPLY };
      },
      options,
      name,
    );
  }

  /** Sends a name with no tensor, which is how Fluid signals: `BATCH_BARRIER@RECV`, say. */
  notify(name: string, options: Omit<GetOptions, keyof DecodeOptions> = NO_OPTIONS): Promise<void> {
    return this.#write(
      SEND_VARIABLE.method,
      () => {
        const { message, attachment } = encodeFluid(name, undefined, this.#encodeOptions(options));
        return { method: SEND_VARIABLE, message, attachment, reply: VOID_REPLY };
      },
      options,
    );
  }

  /**
   * Fetches a variable, read from the socket straight into pooled memory or `into`. Once this has settled,
   * nothing more is written to `into`. A name that the server lacks is `NOT_FOUND`.
   */
  async get(name: string, options: GetOptions = NO_OPTIONS): Promise<Variable> {
    checkObject('options', options);
    const { trainerId, strictLod } = this.#encodeOptions(options);
    let answered = '';
    const makeRequest = (): Request<DecodedVariable> => {
      const into = destinationOf(options);
      // The reply takes its name from `outName`, and Paddle's own reader refuses one that has none.
      const { message, attachment } = encodeFluid(name, undefined, { outName: name, trainerId });
      return {
        method: GET_VARIABLE,
        message,
        attachment,
        reply: protobufOnly(fluidReader(strictLod)),
        into,
        finish: (reply, { endpoint }) => ((answered = endpoint), reply),
      };
    };
    // Fluid sends this barrier as a fetch, but a server counts it.
    const { value } = await (name === FETCH_BARRIER
      ? this.#write(GET_VARIABLE.method, makeRequest, options)
      : this.#read(makeRequest, options, name));
    if (value !== undefined) return value;
    throw new TensorwireError('NOT_FOUND', `the server ${answered} has no variable ${show(name)}`, {
      field: 'name',
      value: name,
    });
  }

  /** The servers as they are now, once the naming has first answered. A call's `server` is the address of one. */
  servers(): Promise<ServerStatus[]> {
    return this.#caller.servers();
  }

  /** Resolves when no call is waiting to be written. Await it to keep a producer from running ahead. */
  drained(): Promise<void> {
    return this.#caller.drained();
  }

  /** Closes the connection now. Calls in flight, and later ones, fail with `CLOSED`. */
  close(): void {
    this.#caller.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #write<T>(
    method: string,
    makeRequest: () => Request<T>,
    options: BaseCallOptions,
    stored?: string,
  ): Promise<T> {
    return this.#replicas
      ? this.#replicas.write(method, makeRequest, options, stored)
      : this.#caller.call(method, makeRequest, options);
  }

  #read<T>(makeRequest: () => Request<T>, given: BaseCallOptions, name: string): Promise<T> {
    const options = { ...given, repeatable: given.repeatable ?? this.#repeatsReads };
    return this.#replicas && !this.#balancesReads && options.server === undefined
      ? this.#replicas.read(GET_VARIABLE.method, makeRequest, options, name)
      : this.#caller.call(GET_VARIABLE.method, makeRequest, options);
  }

  #encodeOptions(options: SendOptions): EncodeOptions {
    const defaults = this.#defaults;
    if (options === NO_OPTIONS) return defaults;
    const {
      anyDtype = defaults.anyDtype,
      strictLod = defaults.strictLod,
      trainerId = defaults.trainerId,
    } = options;
    return { anyDtype, strictLod, trainerId, copy: options.copy };
  }
}
