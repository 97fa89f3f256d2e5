import { NO_BYTES } from '../../core/buffer/bytes.js';
import type { BaseServerOptions } from '../../rpc/server/options.js';
import type { Answer } from '../../rpc/server/services.js';
import { fluidReader, type DecodedVariable } from './codec/fluid-decode.js';
import { encodeFluid } from './codec/fluid-encode.js';
import { dialectMethod, ServiceHost } from './service-host.js';
import { FLUID_SERVICE } from './services.js';
import { StoreBudget, type StoreLimits } from './store-budget.js';
import { VariableStore } from './variable-store.js';

export interface VariableServerOptions extends BaseServerOptions, StoreLimits {
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. */
  readonly strictLod?: boolean;
}

const EMPTY_REPLY: Answer = { message: NO_BYTES };

/** Paddle Fluid's `SendVariable` and `GetVariable` over an in-memory store. */
export class VariableServer extends ServiceHost {
  /** It keeps its variables when the server closes. */
  readonly store: VariableStore;

  constructor(options: VariableServerOptions = {}) {
    super(options);
    this.store = new VariableStore(new StoreBudget(options));
    const reader = fluidReader(options.strictLod);
    this.serve(FLUID_SERVICE, {
      SendVariable: dialectMethod(reader, this.#receive.bind(this)),
      GetVariable: dialectMethod(reader, this.#fetch.bind(this)),
    });
  }

  /** A push fills new memory and is stored only when whole, so a bad or broken one changes nothing. */
  #receive({ name, value }: DecodedVariable): Answer {
    if (value !== undefined) this.store.adopt(name, value);
    return EMPTY_REPLY;
  }

  #fetch({ name, outName, value }: DecodedVariable): Answer {
    value?.dispose();
    const variable = this.store.peek(name);
    // Paddle answers an unknown name with an empty success, and its client aborts on any error.
    if (variable === undefined) return EMPTY_REPLY;
    // Whoever stored it has chosen its dtype.
    return encodeFluid(outName || name, variable, { anyDtype: true });
  }
}
