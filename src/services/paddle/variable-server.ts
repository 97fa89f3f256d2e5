import type { ServerOptions } from '../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../rpc/server/server-call.js';
import { Server } from '../../rpc/server/server.js';
import { fluidReader, type DecodedVariable } from './codec/fluid-decode.js';
import { EMPTY_REPLY, FETCHED, fluidDialect, GET, SEND } from './fluid/methods.js';
import { StoreBudget, type StoreLimits } from './store-budget.js';
import { VariableStore } from './variable-store.js';

export interface VariableServerOptions extends ServerOptions, StoreLimits {
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. */
  readonly strictLod?: boolean;
}

/** Paddle Fluid's `SendVariable` and `GetVariable` over an in-memory store. */
export class VariableServer extends Server {
  /** It keeps its variables when the server closes. */
  readonly store: VariableStore;

  constructor(options: VariableServerOptions = {}) {
    super(options);
    this.store = new VariableStore(new StoreBudget(options));
    const reader = fluidReader(options.strictLod);
    this.serve([
      { ...SEND, request: fluidDialect(() => reader), handle: this.#receive.bind(this) },
      { ...GET, handle: this.#fetch.bind(this) },
    ]);
  }

  /** A push fills new memory and is stored only when whole, so a bad or broken one changes nothing. */
  #receive({ message: { name, value } }: ServerCall<DecodedVariable>): ServerReply {
    if (value !== undefined) this.store.adopt(name, value);
    return EMPTY_REPLY;
  }

  #fetch(call: ServerCall<DecodedVariable>): ServerReply {
    const { name, outName } = call.message;
    call.message.value?.dispose();
    const value = this.store.peek(name);
    // Paddle's client aborts on any error. Whoever stored the variable has chosen its dtype.
    return value
      ? call.prepackedReply(FETCHED, { name: outName || name, value, anyDtype: true })
      : EMPTY_REPLY;
  }
}
