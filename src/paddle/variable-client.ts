import { checkInteger, checkObject, invalid } from '../base/checks.js';
import { TensorwireError } from '../base/errors.js';
import { show } from '../base/text.js';
import { destinationOf, fluidReader, voidReader, type DecodeOptions } from '../codec/fluid-decode.js';
import { encodeFluid, type EncodeOptions } from '../codec/fluid-encode.js';
import type { MessageLimits } from '../codec/limits.js';
import { protobufOnly } from '../codec/raw.js';
import { Caller, NO_OPTIONS, type Traffic } from '../rpc/client/caller.js';
import type { BaseCallOptions, BaseChannelOptions } from '../rpc/client/options.js';
import type { Target } from '../rpc/cluster/naming.js';
import type { Variable, VariableLike } from '../tensor/variable.js';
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

/**
 * A client of Paddle Fluid's variable service, which takes a `Channel`'s targets and options. Unless `repeatable` is
 * set, a call is retried only if none of it has been sent: a gradient or a barrier must not count twice.
 */
export class VariableClient {
  readonly #caller: Caller;
  readonly #defaults: CodecDefaults;

  constructor(target: Target, options: VariableClientOptions = {}) {
    checkObject('options', options);
    const { anyDtype, strictLod, trainerId = 0 } = options;
    this.#defaults = { anyDtype, strictLod, trainerId: checkInteger('trainerId', trainerId) };
    this.#caller = new Caller(target, { ...options, repeatable: options.repeatable ?? false });
  }

  /** Byte counts, for showing progress and for pacing a producer. */
  get traffic(): Traffic {
    return this.#caller.traffic;
  }

  /**
   * Stores a variable on the server. Its memory is written to the socket as it is, with no copy, so leave it
   * unchanged until this resolves, or after a failure until `onRelease`; or set `copy`. Disposing is always safe.
   */
  send(name: string, variable: VariableLike, options: SendOptions = NO_OPTIONS): Promise<void> {
    return this.#caller.call(
      SEND_VARIABLE.method,
      () => {
        if ((variable as unknown) === undefined)
          throw invalid('variable', variable, 'to send a name alone, use notify');
        const { message, attachment } = encodeFluid(name, variable, this.#encodeOptions(options));
        return { method: SEND_VARIABLE, message, attachment, reply: VOID_REPLY };
      },
      options,
    );
  }

  /** Sends a name with no tensor, which is how Fluid signals: `BATCH_BARRIER@RECV`, say. */
  notify(name: string, options: Omit<GetOptions, keyof DecodeOptions> = NO_OPTIONS): Promise<void> {
    return this.#caller.call(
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
    const { value } = await this.#caller.call(
      GET_VARIABLE.method,
      () => {
        const into = destinationOf(options);
        // The reply takes its name from `outName`, and Paddle's own reader refuses one that has none.
        const { message, attachment } = encodeFluid(name, undefined, { outName: name, trainerId });
        return {
          method: GET_VARIABLE,
          message,
          attachment,
          reply: protobufOnly(fluidReader(strictLod)),
          into,
        };
      },
      options,
    );
    if (value !== undefined) return value;
    throw new TensorwireError('NOT_FOUND', `the server has no variable ${show(name)}`, {
      field: 'name',
      value: name,
    });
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
