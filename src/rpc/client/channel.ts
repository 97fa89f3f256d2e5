import type { Bytes } from '../../core/buffer/bytes.js';
import { checkObject } from '../../core/checks.js';
import { asError } from '../../core/errors.js';
import { closedError, type Traffic } from '../../protocol/client.js';
import { contentTypeOf, type ContentType } from '../../schema/content-type.js';
import {
  checkService,
  isStreaming,
  type AnyMethod,
  type MethodOf,
  type Service,
} from '../../schema/service.js';
import type { Target } from '../cluster/naming.js';
import { checkInterceptors, refuseOptions } from '../message-options.js';
import { Prepacked } from '../prepacked.js';
import { rawMethod } from '../raw-method.js';
import type { ServerCall, ServerReply } from '../server/server-call.js';
import { Call, callError, type Finish } from './call.js';
import type { Client } from './client-types.js';
import { Connections, type ConnectionStatus, type ServerStatus } from './connections.js';
import { forward } from './forward.js';
import { intercepted, type CallOptions, type ClientInterceptor, type Reply } from './interceptors.js';
import { callSettings, NO_OPTIONS, type BaseChannelOptions, type CallSettings } from './options.js';
import { asMessage, asReply, packing, requestOf, type RequestOptions } from './request.js';
import { oneReply, replyStream, type Converse } from './streaming.js';

/** The options of a `Channel`. The call options among them are the defaults of its calls. */
export interface ChannelOptions extends BaseChannelOptions {
  /** How messages are encoded, unless a call says otherwise. The default is the protocol's, usually `protobuf`. */
  readonly contentType?: ContentType;
  /** Functions that wrap every call of the channel. The first is outermost. */
  readonly interceptors?: readonly ClientInterceptor[];
}

/**
 * Makes calls to one server or a cluster, over baidu_std, HTTP or gRPC. It connects on first use, and does not keep the
 * process running while it is idle.
 * @example
 * const channel = new Channel('127.0.0.1:8000', { timeoutMs: 1000 });
 * const { message } = await channel.client(service).Echo({ text: 'hi' });
 */
export class Channel {
  /** @internal */
  readonly connections: Connections;
  /** @internal */
  readonly defaults: CallSettings;
  /** The channel whose connections this one uses. */
  readonly #parent: Channel | undefined;
  readonly #contentType: number;
  readonly #interceptors: readonly ClientInterceptor[];
  #closed = false;

  /**
   * Makes a channel to `host:port`, `[ipv6]:port`, `unix:path`, `shm://name`, a naming URL such as `list://a:1,b:2`, or
   * a naming service. Given another channel, it shares that one's connections, and adds its own interceptors and call
   * options.
   */
  constructor(target: Target | Channel, options: ChannelOptions = {}) {
    checkObject('options', options);
    const parent = (this.#parent = target instanceof Channel ? target : undefined);
    this.#interceptors = [
      ...checkInterceptors(options.interceptors),
      ...(parent ? parent.#interceptors : []),
    ];
    if (parent) refuseOptions(options, parent.connections.settings, 'the channel that is shared');
    this.connections = target instanceof Channel ? target.connections : new Connections(target, options);
    const inherited = parent ? parent.#contentType : this.connections.settings.protocol.contentType;
    this.#contentType = options.contentType === undefined ? inherited : contentTypeOf(options.contentType);
    this.defaults = parent ? callSettings(options, parent.defaults) : this.connections.settings.defaults;
  }

  /** @internal */
  get closed(): boolean {
    return this.#closed || (this.#parent?.closed ?? false);
  }

  /** The bytes sent, received and queued over all connections, for showing progress or pacing a producer. */
  get traffic(): Traffic {
    return this.connections.traffic;
  }

  /** The server and the transport of each open connection. */
  get transports(): ConnectionStatus[] {
    return this.connections.transports;
  }

  /** Returns an object with a function for each method of a service from `loadProto`. */
  client<Methods>(service: Service<Methods>): Client<Methods> {
    checkService(service);
    const functions = Array.from(service.methods, ([name, method]) => [
      name,
      isStreaming(method)
        ? (input: unknown, options: CallOptions = NO_OPTIONS) => this.stream(method, input, options)
        : (message: unknown, options: CallOptions = NO_OPTIONS) => this.invoke(method, message, options),
    ]);
    return Object.fromEntries(functions) as Client<Methods>;
  }

  /** Calls a method with no schema. The request and the reply's message are serialized bytes. */
  call(
    service: string,
    method: string,
    message: Bytes,
    options: CallOptions = NO_OPTIONS,
  ): Promise<Reply<Uint8Array>> {
    return this.invoke(rawMethod(service, method), message, options);
  }

  /**
   * Passes on a call that a catch-all handler received, with its ids, user fields and deadline, and gives the reply or
   * the error to answer it with. The message is not parsed, the attachment is not copied, and streams are not passed
   * on.
   */
  forward(call: ServerCall<Uint8Array>, options: CallOptions = NO_OPTIONS): Promise<ServerReply<Uint8Array>> {
    return forward(call, (inherited) =>
      this.call(call.service, call.method, call.message, { ...inherited, ...options }),
    );
  }

  /** Lists the servers as they are now, after waiting for the naming service's first answer. */
  servers(): Promise<ServerStatus[]> {
    return this.connections.servers();
  }

  /** Resolves when no call is waiting to be written. Await it to keep a producer from running ahead. */
  drained(): Promise<void> {
    return this.connections.drained();
  }

  /**
   * Fails the channel's calls in flight, and later ones, with `CLOSED`. It also closes the connections and their
   * streams, unless it shares them from another channel.
   */
  close(): void {
    this.#closed = true;
    this.connections.deadlines.failClosed(closedError());
    if (this.#parent === undefined) this.connections.close();
  }

  /** Calls `close` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** @internal Every call starts here. It never throws: what a check or a codec throws rejects the call, before a byte is written. */
  invoke<Input, Output>(
    method: MethodOf<Input, Output>,
    message: Input,
    options: RequestOptions,
  ): Promise<Reply<Output>> {
    if (this.#interceptors.length === 0)
      return this.#send(method, message, options, asReply as Finish<Reply<Output>>);
    return this.withPrepacked(method, message, options, (own) =>
      intercepted(this.#interceptors, { ...method.name, message, options: own as CallOptions }, (call) =>
        this.#send(method, call.message, { ...call.options, prepacked: own.prepacked }, asReply),
      ),
    ) as Promise<Reply<Output>>;
  }

  /** @internal As `invoke`, for the reply's message alone: building the rest is a cost that a small call shows. */
  request<Input, Output>(
    method: MethodOf<Input, Output>,
    message: Input,
    options: RequestOptions,
  ): Promise<Output> {
    if (this.#interceptors.length === 0)
      return this.#send(method, message, options, asMessage as Finish<Output>);
    return this.invoke(method, message, options).then((reply) => reply.message);
  }

  /** @internal Packs a self-contained message now, for `send` to invoke later or more than once with the options that it gets. */
  async withPrepacked<T>(
    method: AnyMethod,
    message: unknown,
    options: RequestOptions,
    send: (options: RequestOptions) => Promise<T>,
  ): Promise<T> {
    checkObject('options', options);
    if (!method.request.selfContained) return send(options);
    const pack = (): Prepacked => new Prepacked(method.request, message, options.prepacked);
    const prepacked = packing(method, this.connections.name, options, pack);
    try {
      return await send({ ...options, prepacked, onRelease: undefined });
    } finally {
      prepacked.dispose();
    }
  }

  /** @internal As `invoke`, for a method that is declared with `stream`. */
  stream(method: AnyMethod, input: unknown, options: CallOptions): unknown {
    const start = (converse: Converse): Promise<Reply> =>
      intercepted(this.#interceptors, { ...method.name, message: input, options }, (call) =>
        this.#send(method, call.message, call.options, asReply, converse),
      );
    return (method.responseStream ? replyStream : oneReply)(start);
  }

  #send<T>(
    method: AnyMethod,
    message: unknown,
    options: RequestOptions,
    finish: Finish<T>,
    converse?: Converse,
  ): Promise<T> {
    return new Promise((resolve) => {
      checkObject('options', options);
      const { name, settings } = this.connections;
      const request = packing(method, name, options, () =>
        requestOf(method, message, options, this.#contentType, settings.maxBodySize),
      );
      try {
        const call = new Call(this, method, request, options, finish, resolve as (result: unknown) => void);
        call.converse = converse?.(call, message);
        call.start();
      } catch (thrown) {
        request.attachment.dispose();
        throw callError(method, name, asError(thrown));
      }
    });
  }
}
