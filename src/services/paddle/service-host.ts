import { checkObject } from '../../core/checks.js';
import type { BaseServerOptions } from '../../rpc/server/options.js';
import { Server, type CloseOptions, type Listening, type ListenOptions } from '../../rpc/server/server.js';
import type { ServerCall, ServerReply } from '../../rpc/server/server-call.js';
import type { Answer, Implementation } from '../../rpc/server/services.js';
import type { PayloadReader } from '../../schema/payload/filling.js';
import { protobufOnly } from '../../schema/payload/raw.js';

/** A method whose messages have a codec of their own, and no schema loaded. */
export function dialectMethod<T>(
  read: PayloadReader<T>,
  handle: (request: T, call: ServerCall) => Answer | Promise<Answer>,
): Implementation {
  const wrap = (message: Answer): ServerReply => ({ message });
  return {
    reader: protobufOnly(read),
    payloadOf: (message) => ({ message }),
    handle(call: ServerCall<T>) {
      const answer = handle(call.message, call);
      return answer instanceof Promise ? answer.then(wrap) : wrap(answer);
    },
    pack: ({ message }) => message as Answer,
  };
}

/** What every server of one of Paddle's services has. */
export abstract class ServiceHost {
  readonly #server: Server;

  /** @internal */
  protected constructor(options: BaseServerOptions) {
    checkObject('options', options);
    // What a store or an optimizer holds must not change with a peer's memory, nor be open to a peer's writes.
    this.#server = new Server({ ...options, handsOver: false });
  }

  listen(options: ListenOptions = {}): Promise<Listening> {
    return this.#server.listen(options);
  }

  /** Stops listening, lets calls in progress finish, and closes every connection. */
  close(options: CloseOptions = {}): Promise<void> {
    return this.#server.close(options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  protected serve(service: string, methods: Readonly<Record<string, Implementation>>): void {
    this.#server.services.add(service, new Map(Object.entries(methods)));
  }
}
