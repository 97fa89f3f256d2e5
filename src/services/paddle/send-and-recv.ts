// Paddle 2.x's SendAndRecvVariable, with which the stages of a pipeline pass variables on.
import { checkFunction, checkObject } from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { suggestion } from '../../core/suggest.js';
import { variableMap, type NamedVariables, type Variable } from '../../core/tensor/variable.js';
import { show } from '../../core/text.js';
import { Channel, type ChannelOptions } from '../../rpc/client/channel.js';
import type { BaseCallOptions } from '../../rpc/client/options.js';
import type { Target } from '../../rpc/cluster/naming.js';
import { refusal } from '../../rpc/message-options.js';
import type { ServerOptions } from '../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../rpc/server/server-call.js';
import { Server } from '../../rpc/server/server.js';
import type { MessageLimits } from '../../schema/payload/limits.js';
import type { Codec } from '../../schema/service.js';
import {
  encodeVariables,
  multiVariableReader,
  type DecodeVariablesOptions,
  type EncodeVariablesOptions,
  type MultiVariables,
} from './codec/multi-variable.js';
import { dialect, paddleMethod } from './dialect.js';
import { SEND_AND_RECV } from './services.js';

/** The options that say which variables may be sent and received. */
type CodecOptions = Omit<EncodeVariablesOptions, 'recvNames'>;

/** The options of a `SendAndRecvClient`. */
export interface SendAndRecvClientOptions extends ChannelOptions, CodecOptions {}
/** The options of `SendAndRecvClient.sendAndRecv`. */
export interface SendAndRecvOptions
  extends BaseCallOptions, EncodeVariablesOptions, Omit<DecodeVariablesOptions, keyof MessageLimits> {}

interface OutgoingVariables extends EncodeVariablesOptions {
  readonly messageName: string;
  readonly variables: NamedVariables;
}

/** Requests and replies are the same message. */
function variablesDialect(strictLod: boolean | undefined): Codec<MultiVariables, OutgoingVariables> {
  const reader = multiVariableReader(strictLod);
  return dialect(
    (message: OutgoingVariables) => encodeVariables(message.messageName, message.variables, message),
    () => reader,
  );
}

/** A `Channel` that calls Paddle 2.x's `SendAndRecvVariable`, with which a pipeline's stages pass variables on. */
export class SendAndRecvClient extends Channel {
  readonly #codec: CodecOptions;

  /** Makes a client for any target that a `Channel` takes, or over another channel's connections. */
  constructor(target: Target | Channel, options: SendAndRecvClientOptions = {}) {
    super(target, options);
    this.#codec = { anyDtype: options.anyDtype, strictLod: options.strictLod };
  }

  /** Sends variables by reference to the handler named `messageName`, and resolves with those that `recvNames` asked for. */
  async sendAndRecv(
    messageName: string,
    variables: NamedVariables,
    options: SendAndRecvOptions = {},
  ): Promise<MultiVariables['variables']> {
    const { anyDtype, strictLod, recvNames } = { ...this.#codec, ...options };
    const codec = variablesDialect(strictLod);
    const request = { messageName, variables, recvNames, anyDtype, strictLod };
    return (await this.request(paddleMethod(SEND_AND_RECV, codec, codec), request, options)).variables;
  }
}

/**
 * Handles one message, and owns its variables. It returns at least those in `recvNames`, or returns nothing to have
 * them taken from the request, as Paddle's server does.
 */
export type SendAndRecvHandler = (
  request: MultiVariables,
  call: ServerCall,
) => NamedVariables | undefined | Promise<NamedVariables | undefined>;

/** The options of a `SendAndRecvServer`. */
export interface SendAndRecvServerOptions extends ServerOptions, CodecOptions {}

const notFound = (field: string, value: string, text: string): TensorwireError =>
  refusal(RpcCode.EREQUEST, new TensorwireError('NOT_FOUND', text, { field, value }));

function wanted(available: ReadonlyMap<string, Variable>, names: readonly string[]): [string, Variable][] {
  return [...new Set(names)].map((name) => {
    const variable = available.get(name);
    if (variable) return [name, variable];
    throw notFound('recv_var_names', name, `there is no variable ${show(name)} to send back`);
  });
}

/** A `Server` that answers Paddle 2.x's `SendAndRecvVariable`, with which a pipeline's stages pass variables on. */
export class SendAndRecvServer extends Server {
  /** Makes a server with a handler for each message name. Call `listen` to start it. */
  constructor(
    handlers: Readonly<Record<string, SendAndRecvHandler>>,
    options: SendAndRecvServerOptions = {},
  ) {
    super(options);
    checkObject('handlers', handlers);
    const byName = new Map(Object.entries(handlers));
    for (const [name, handler] of byName) checkFunction(`handlers.${name}`, handler);
    const { anyDtype, strictLod } = options;
    const codec = variablesDialect(strictLod);
    const handle = async (call: ServerCall<MultiVariables>): Promise<ServerReply> => {
      const { messageName, recvNames, variables } = call.message;
      const handler = byName.get(messageName);
      if (handler === undefined) {
        for (const variable of variables.values()) variable.dispose();
        const text = `there is no handler for ${show(messageName)}; ${suggestion(messageName, [...byName.keys()])}`;
        throw notFound('message_name', messageName, text);
      }
      const result = await handler(call.message, call);
      const chosen = wanted(result ? variableMap('the result', result) : variables, recvNames);
      return call.prepackedReply(codec, { messageName, variables: chosen, anyDtype, strictLod });
    };
    this.serve([{ ...paddleMethod(SEND_AND_RECV, codec, codec), handle }]);
  }
}
