import { checkObject } from '../base/checks.js';
import { NO_BYTES } from '../buffer/bytes.js';
import { fluidReader, type DecodedVariable } from '../codec/fluid-decode.js';
import { encodeFluid } from '../codec/fluid-encode.js';
import { protobufOnly } from '../codec/raw.js';
import type { BaseServerOptions } from '../rpc/server/options.js';
import type { ServerCall } from '../rpc/server/server-call.js';
import { Server, type CloseOptions, type Listening, type ListenOptions } from '../rpc/server/server.js';
import type { Implementation } from '../rpc/server/services.js';
import { FLUID_SERVICE } from './fluid-service.js';
import { VariableStore } from './variable-store.js';

export interface VariableServerOptions extends BaseServerOptions {
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. */
  readonly strictLod?: boolean;
}

type Reply = ReturnType<Implementation['pack']>;

const EMPTY_REPLY: Reply = { message: NO_BYTES };

/** Paddle Fluid's `SendVariable` and `GetVariable` over an in-memory store. */
export class VariableServer {
  readonly store = new VariableStore();
  readonly #server: Server;

  constructor(options: VariableServerOptions = {}) {
    checkObject('options', options);
    const read = fluidReader(options.strictLod);
    const reader = protobufOnly(function* (message, placer) {
      return { message: yield* read(message, placer) };
    });
    const method = (handle: (request: DecodedVariable) => Reply): Implementation => ({
      reader,
      handle: (call: ServerCall<DecodedVariable>) => ({ message: handle(call.message) }),
      pack: ({ message }) => message as Reply,
    });
    this.#server = new Server(options);
    const methods = {
      SendVariable: method(this.#receive.bind(this)),
      GetVariable: method(this.#fetch.bind(this)),
    };
    this.#server.services.add(FLUID_SERVICE, new Map(Object.entries(methods)));
  }

  listen(options: ListenOptions = {}): Promise<Listening> {
    return this.#server.listen(options);
  }

  /** Stops listening, lets calls in progress finish, and closes every connection. The store keeps its variables. */
  close(options: CloseOptions = {}): Promise<void> {
    return this.#server.close(options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A push fills new memory and is stored only when whole, so a bad or broken one changes nothing. */
  #receive({ name, value }: DecodedVariable): Reply {
    if (value !== undefined) this.store.adopt(name, value);
    return EMPTY_REPLY;
  }

  #fetch({ name, outName, value }: DecodedVariable): Reply {
    value?.dispose();
    const variable = this.store.peek(name);
    // Paddle answers an unknown name with an empty success, and its client aborts on any error.
    if (variable === undefined) return EMPTY_REPLY;
    // Whoever stored it has chosen its dtype.
    return encodeFluid(outName || name, variable, { anyDtype: true });
  }
}
