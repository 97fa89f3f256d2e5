import { checkInteger, checkObject, invalid } from '../base/checks.js';
import { TensorwireError } from '../base/errors.js';
import { show } from '../base/text.js';
import { destinationOf, fluidLayout, type DecodeOptions } from '../codec/fluid-decode.js';
import { encodeFluid, type EncodeOptions } from '../codec/fluid-encode.js';
import type { Layout } from '../codec/layout.js';
import type { CallOptions } from '../rpc/call.js';
import { Channel, type ChannelOptions, type Traffic } from '../rpc/channel.js';
import type { Variable, VariableLike } from '../tensor/variable.js';
import { ProtoReader } from '../wire/proto-reader.js';
import { GET_VARIABLE, SEND_VARIABLE } from './fluid-service.js';

type CodecDefaults = Pick<EncodeOptions, 'anyDtype' | 'strictLod' | 'trainerId'>;

export interface VariableClientOptions extends ChannelOptions, CodecDefaults {}
export interface SendOptions extends CallOptions, CodecDefaults, Pick<EncodeOptions, 'copy'> {}
export interface GetOptions
  extends Omit<CallOptions, 'onRelease'>, DecodeOptions, Pick<EncodeOptions, 'trainerId'> {}

const NO_OPTIONS = {};

// eslint-disable-next-line require-yield -- a VoidMessage describes no attachment
const voidLayout: Layout<void> = function* (message) {
  if (message.length === 0) return;
  for (const reader = new ProtoReader('VoidMessage', message); reader.more;) {
    reader.field();
    reader.skip();
  }
};

/**
 * A client of Paddle Fluid's variable service, on one connection that all its calls share. It connects on first
 * use and again after a failure, and never repeats a call. While idle it does not keep the process running.
 */
export class VariableClient {
  readonly #channel: Channel;
  readonly #defaults: CodecDefaults;

  /** `address` is `host:port` or `[ipv6]:port`. */
  constructor(address: string, options: VariableClientOptions = {}) {
    this.#channel = new Channel(address, options);
    const { anyDtype, strictLod, trainerId = 0 } = options;
    this.#defaults = { anyDtype, strictLod, trainerId: checkInteger('trainerId', trainerId) };
  }

  /** Byte counts, for showing progress and for pacing a producer. */
  get traffic(): Traffic {
    return this.#channel.traffic;
  }

  /**
   * Stores a variable on the server. Its memory is written to the socket as it is, with no copy, so leave it
   * unchanged until this resolves, or after a failure until `onRelease`; or set `copy`. Disposing is always safe.
   */
  send(name: string, variable: VariableLike, options: SendOptions = NO_OPTIONS): Promise<void> {
    return this.#channel.call(() => {
      if ((variable as unknown) === undefined)
        throw invalid('variable', variable, 'to send a name alone, use notify');
      const { message, attachment } = encodeFluid(name, variable, this.#encodeOptions(options));
      return { method: SEND_VARIABLE, message, attachment, reply: voidLayout };
    }, options);
  }

  /** Sends a name with no tensor, which is how Fluid signals: `BATCH_BARRIER@RECV`, say. */
  notify(name: string, options: Omit<GetOptions, keyof DecodeOptions> = NO_OPTIONS): Promise<void> {
    return this.#channel.call(() => {
      const { message, attachment } = encodeFluid(name, undefined, this.#encodeOptions(options));
      return { method: SEND_VARIABLE, message, attachment, reply: voidLayout };
    }, options);
  }

  /**
   * Fetches a variable, read from the socket straight into pooled memory or `into`. Once this has settled,
   * nothing more is written to `into`. A name that the server lacks is `NOT_FOUND`.
   */
  async get(name: string, options: GetOptions = NO_OPTIONS): Promise<Variable> {
    checkObject('options', options);
    const { trainerId, strictLod } = this.#encodeOptions(options);
    const { value } = await this.#channel.call(() => {
      const into = destinationOf(options);
      // The reply takes its name from `outName`, and Paddle's own reader refuses one that has none.
      const { message, attachment } = encodeFluid(name, undefined, { outName: name, trainerId });
      return { method: GET_VARIABLE, message, attachment, reply: fluidLayout(strictLod), into };
    }, options);
    if (value !== undefined) return value;
    throw new TensorwireError('NOT_FOUND', `the server has no variable ${show(name)}`, {
      field: 'name',
      value: name,
    });
  }

  /** Resolves when no call is waiting to be written. Await it to keep a producer from running ahead. */
  drained(): Promise<void> {
    return this.#channel.drained();
  }

  /** Closes the connection now. Calls in flight, and later ones, fail with `CLOSED`. */
  close(): void {
    this.#channel.close();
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
