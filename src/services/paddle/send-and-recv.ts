// Paddle 2.x's SendAndRecvVariable, with which the stages of a pipeline pass variables on.
import { checkFunction, checkObject } from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { suggestion } from '../../core/suggest.js';
import { variableMap, type NamedVariables, type Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import { Caller } from '../../rpc/client/caller.js';
import type { BaseCallOptions, BaseChannelOptions } from '../../rpc/client/options.js';
import type { Request } from '../../rpc/client/request.js';
import type { Target } from '../../rpc/cluster/naming.js';
import { refusal } from '../../rpc/message-options.js';
import type { BaseServerOptions } from '../../rpc/server/options.js';
import type { ServerCall } from '../../rpc/server/server-call.js';
import { tensorMap } from '../../schema/payload/layout.js';
import type { MessageLimits } from '../../schema/payload/limits.js';
import { protobufOnly } from '../../schema/payload/raw.js';
import {
  encodeVariables,
  multiVariableReader,
  type DecodeVariablesOptions,
  type EncodeVariablesOptions,
  type MultiVariables,
} from './codec/multi-variable.js';
import { dialectMethod, ServiceHost } from './service-host.js';
import { PS_SERVICE, SEND_AND_RECV } from './services.js';

type CodecOptions = Omit<EncodeVariablesOptions, 'recvNames'>;

export interface SendAndRecvClientOptions extends BaseChannelOptions, CodecOptions {}
export interface SendAndRecvOptions
  extends BaseCallOptions, EncodeVariablesOptions, Omit<DecodeVariablesOptions, keyof MessageLimits> {}

/** It takes a channel's targets and options. */
export class SendAndRecvClient {
  readonly #caller: Caller;
  readonly #defaults: CodecOptions;

  constructor(target: Target, options: SendAndRecvClientOptions = {}) {
    checkObject('options', options);
    this.#defaults = { anyDtype: options.anyDtype, strictLod: options.strictLod };
    this.#caller = new Caller(target, options);
  }

  /** Sends the variables by reference, and gives those of the reply, which should be the `recvNames`. */
  async sendAndRecv(
    messageName: string,
    variables: NamedVariables,
    options: SendAndRecvOptions = {},
  ): Promise<MultiVariables['variables']> {
    const makeRequest = (): Request<MultiVariables> => {
      const settings = { ...this.#defaults, ...options };
      const into = options.into && tensorMap('into', options.into);
      return {
        method: SEND_AND_RECV,
        into,
        reply: protobufOnly(multiVariableReader(settings.strictLod)),
        ...encodeVariables(messageName, variables, settings),
      };
    };
    return (await this.#caller.call(SEND_AND_RECV.method, makeRequest, options)).variables;
  }

  close(): void {
    this.#caller.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

/** Owns the variables that it gets. It returns at least those in `recvNames`; returning nothing echoes them, as Paddle does. */
export type SendAndRecvHandler = (
  request: MultiVariables,
  call: ServerCall,
) => NamedVariables | undefined | Promise<NamedVariables | undefined>;

export interface SendAndRecvServerOptions extends BaseServerOptions, CodecOptions {}

const notFound = (field: string, value: string, text: string): TensorwireError =>
  refusal(RpcCode.EREQUEST, new TensorwireError('NOT_FOUND', text, { field, value }));

function wanted(available: ReadonlyMap<string, Variable>, names: readonly string[]): [string, Variable][] {
  return [...new Set(names)].map((name) => {
    const variable = available.get(name);
    if (variable) return [name, variable];
    throw notFound('recv_var_names', name, `there is no variable ${show(name)} to send back`);
  });
}

export class SendAndRecvServer extends ServiceHost {
  /** `handlers` are by message name. */
  constructor(
    handlers: Readonly<Record<string, SendAndRecvHandler>>,
    options: SendAndRecvServerOptions = {},
  ) {
    super(options);
    checkObject('handlers', handlers);
    const byName = new Map(Object.entries(handlers));
    for (const [name, handler] of byName) checkFunction(`handlers.${name}`, handler);
    const answer = dialectMethod(multiVariableReader(options.strictLod), async (request, call) => {
      const { messageName, recvNames, variables } = request;
      const handler = byName.get(messageName);
      if (handler === undefined) {
        for (const variable of variables.values()) variable.dispose();
        const text = `there is no handler for ${show(messageName)}; ${suggestion(messageName, [...byName.keys()])}`;
        throw notFound('message_name', messageName, text);
      }
      const result = await handler(request, call);
      return encodeVariables(
        messageName,
        wanted(result ? variableMap('the result', result) : variables, recvNames),
        options,
      );
    });
    this.serve(PS_SERVICE, { [SEND_AND_RECV.method]: answer });
  }
}
