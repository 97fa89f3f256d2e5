import { invalid } from '../../core/checks.js';
import type { ServerOptions } from '../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../rpc/server/server-call.js';
import { Server } from '../../rpc/server/server.js';
import { forClient } from '../store/refusals.js';
import { StoreBudget, type StoreLimits } from '../store/server/budget.js';
import { Models } from '../store/server/models.js';
import type { StoreServer } from '../store/server/server.js';
import { fluidReader, type DecodedVariable } from './codec/fluid-decode.js';
import { EMPTY_REPLY, FETCHED, fluidDialect, GET, SEND } from './fluid/methods.js';
import { VariableStore } from './variable-store.js';

/** The options of a `VariableServer`. */
export interface VariableServerOptions extends ServerOptions, StoreLimits {
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. The default is false. */
  readonly strictLod?: boolean;
  /** Keeps the variables as this model store's `default` model, under that store's limits. */
  readonly store?: StoreServer;
}

/** A `Server` that keeps variables in memory, for Paddle Fluid's `SendVariable` and `GetVariable`. */
export class VariableServer extends Server {
  /** The server's variables, for your program to read and change. They outlast the server's closing. */
  readonly store: VariableStore;
  readonly #models: Models;

  /** Makes a server for Fluid's variables. Call `listen` to start it. */
  constructor(options: VariableServerOptions = {}) {
    super(options);
    const { store, maxStoreBytes } = options;
    if (store !== undefined && !((store as Partial<StoreServer> | null)?.models instanceof Models))
      throw invalid('store', store, 'it must be a StoreServer');
    if (store && maxStoreBytes !== undefined)
      throw invalid('maxStoreBytes', maxStoreBytes, 'it must be set on the store');
    this.#models = store?.models ?? new Models(new StoreBudget(options), 1);
    this.store = new VariableStore(this.#models);
    const reader = fluidReader(options.strictLod);
    this.serve([
      { ...SEND, request: fluidDialect(() => reader), handle: this.#receive.bind(this) },
      { ...GET, handle: this.#fetch.bind(this) },
    ]);
  }

  /** A push fills new memory and is stored only when whole, so a bad or broken one changes nothing. */
  #receive({ message: { name, value } }: ServerCall<DecodedVariable>): ServerReply | Promise<ServerReply> {
    const saved = value && this.#models.receiveVariable(name, value);
    return saved
      ? saved.then(
          () => EMPTY_REPLY,
          (thrown: unknown) => {
            throw forClient(thrown);
          },
        )
      : EMPTY_REPLY;
  }

  #fetch(call: ServerCall<DecodedVariable>): ServerReply {
    const { name, outName } = call.message;
    call.message.value?.dispose();
    const value = this.store.peek(name);
    // Paddle's client aborts on any error. Whoever stored the variable has chosen its dtype.
    if (value === undefined) return EMPTY_REPLY;
    try {
      return call.prepackedReply(FETCHED, { name: outName || name, value, anyDtype: true });
    } catch (thrown) {
      // A model can have a dtype or a size that Fluid cannot say.
      throw forClient(thrown);
    }
  }
}
