import { asBytes, type Bytes } from '../../core/buffer/bytes.js';
import { checkInteger, checkObject, checkText, invalid } from '../../core/checks.js';
import { asError, inContext, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { Traffic } from '../../protocol/client.js';
import { checkStreamOptions, MAX_STREAMS, type StreamOptions } from '../../protocol/stream/options.js';
import { CONTENT_TYPES, contentTypeOf, type ContentType } from '../../schema/content-type.js';
import type { Attachments } from '../../schema/message-type.js';
import { tensorMap, type Tensors } from '../../schema/payload/layout.js';
import {
  rawReader,
  sharedAttachment,
  type Packed,
  type Payload,
  type ReaderFor,
} from '../../schema/payload/raw.js';
import { checkService, type MethodTypes, type Service } from '../../schema/service.js';
import type { Target } from '../cluster/naming.js';
import { checkInterceptors } from '../message-options.js';
import type { ServerCall, ServerReply } from '../server/server-call.js';
import type { Stream } from '../stream.js';
import { Caller, NO_OPTIONS, type ServerStatus } from './caller.js';
import type { BaseCallOptions, BaseChannelOptions } from './options.js';
import type { ReplyContext, Request } from './request.js';

export interface CallOptions extends BaseCallOptions, Attachments {
  readonly contentType?: ContentType;
  /** By name, tensors for the reply to fill in place of pooled memory. Such a call gets no backup request. */
  readonly into?: Tensors;
  /** Opens streams with the call: a count, or options with a `count` of 1 unless set. */
  readonly streams?: number | (StreamOptions & { readonly count?: number });
}

export interface Reply<M = unknown> extends Payload<M> {
  /** The server that answered. */
  readonly endpoint: string;
  readonly contentType: ContentType;
  readonly userFields: Map<string, string>;
  /** As many as the call asked for. */
  readonly streams: readonly Stream[];
}

export interface OutgoingCall {
  readonly service: string;
  readonly method: string;
  readonly message: unknown;
  readonly options: CallOptions;
}

/** Wraps a whole call, with its retries. `next` takes a message or options to use in place of the call's. */
export type ClientInterceptor = (
  call: OutgoingCall,
  next: (changes?: Partial<Pick<OutgoingCall, 'message' | 'options'>>) => Promise<Reply>,
) => Promise<Reply>;

export interface ChannelOptions extends BaseChannelOptions {
  /** `protobuf` unless set. Each call can override it. */
  readonly contentType?: ContentType;
  /** The first is outermost. */
  readonly interceptors?: readonly ClientInterceptor[];
}

type MethodOf<T> = T extends MethodTypes
  ? (message: T['requestInput'], options?: CallOptions) => Promise<Reply<T['response']>>
  : never;

/** A function for each method of a service. */
export type Client<Methods> = { readonly [Name in keyof Methods]: MethodOf<Methods[Name]> };

/** How one method's messages become bytes and back. */
interface Codec {
  pack(message: unknown, options: CallOptions, contentType: number): Packed;
  readonly reader: ReaderFor<Payload<unknown>>;
  readonly idempotent?: boolean;
}

const RAW: Codec = {
  pack(message, { attachment, tensors, into }) {
    if (tensors ?? into)
      throw invalid(
        into ? 'into' : 'tensors',
        into ?? tensors,
        'a raw call has no layout to describe tensors',
      );
    // A copy, since a retry encodes it again later.
    return { message: new Uint8Array(asBytes('message', message)), attachment: sharedAttachment(attachment) };
  },
  reader: () => rawReader,
};

function finish(payload: Payload<unknown>, { meta, endpoint, streams }: ReplyContext): Reply {
  const { message, attachment, tensors } = payload;
  return {
    message,
    attachment,
    tensors,
    endpoint,
    contentType: CONTENT_TYPES[meta.contentType] ?? 'protobuf',
    userFields: meta.userFields ?? new Map<string, string>(),
    streams,
  };
}

/** These would tell the client that the gateway itself is stopping, or has refused its credential. */
const FORWARDED_AS = new Map<number, number>([
  [RpcCode.ELOGOFF, RpcCode.ELIMIT],
  [RpcCode.ERPCAUTH, RpcCode.EINTERNAL],
]);

/** What a gateway answers with. The text of a failure that arose here names the servers behind it, so it is only logged. */
function forwardedError(error: TensorwireError): TensorwireError {
  const { rpcCode = RpcCode.EINTERNAL, errorText = 'the gateway could not complete the call' } = error;
  const details = { errorText, endpoint: undefined, remote: undefined };
  return inContext('forwarding', error, { ...details, rpcCode: FORWARDED_AS.get(rpcCode) ?? rpcCode });
}

/**
 * Calls to one server or to a cluster. It connects on first use, and while idle does not keep the process running.
 * The target is `host:port`, `[ipv6]:port`, `unix:path`, a naming URL such as `list://a:1,b:2`, or a naming service.
 */
export class Channel {
  readonly #caller: Caller;
  readonly #contentType: number;
  readonly #interceptors: readonly ClientInterceptor[];

  constructor(target: Target, options: ChannelOptions = {}) {
    checkObject('options', options);
    this.#contentType = contentTypeOf(options.contentType);
    this.#interceptors = checkInterceptors(options.interceptors);
    this.#caller = new Caller(target, options);
  }

  /** Byte counts, for showing progress and for pacing a producer. */
  get traffic(): Traffic {
    return this.#caller.traffic;
  }

  /** A client for a service of a loaded schema. */
  client<Methods>(service: Service<Methods>): Client<Methods> {
    checkService(service);
    const methods = Array.from(service.methods, ([method, { request, response, idempotent }]) => {
      const codec = { pack: request.packShared.bind(request), reader: response.reader, idempotent };
      return [
        method,
        (message: unknown, options: CallOptions = NO_OPTIONS) =>
          this.#intercepted({ service: service.name, method, message, options }, codec, 0),
      ];
    });
    return Object.fromEntries(methods) as Client<Methods>;
  }

  /** A call with no schema: bytes out, and bytes back. */
  call(
    service: string,
    method: string,
    message: Bytes,
    options: CallOptions = NO_OPTIONS,
  ): Promise<Reply<Uint8Array>> {
    return this.#intercepted({ service, method, message, options }, RAW, 0) as Promise<Reply<Uint8Array>>;
  }

  /**
   * Passes on a call that a catch-all handler got, with its ids, fields and deadline, and gives the reply or the error
   * to answer it with. Messages are not parsed, and attachments are not copied. Streams are not passed on.
   */
  async forward(
    call: ServerCall<Uint8Array>,
    options: CallOptions = NO_OPTIONS,
  ): Promise<ServerReply<Uint8Array>> {
    const {
      service,
      method,
      message,
      attachment,
      contentType,
      compression,
      checksum,
      userFields,
      signal,
      timeoutMs,
    } = call;
    const { logId, traceId, spanId, parentSpanId, requestId } = call;
    const inherited = {
      attachment,
      contentType,
      compression,
      checksum,
      userFields,
      signal,
      logId,
      traceId,
      spanId,
      parentSpanId,
      requestId,
    };
    call.disposeAfterReply(attachment);
    try {
      const reply = await this.call(service, method, message, {
        ...inherited,
        // Only the client knows whether it may be repeated, and the errors that it would retry reach it.
        repeatable: false,
        ...(timeoutMs && { timeoutMs, deliverTimeout: true }),
        ...options,
      });
      call.disposeAfterReply(reply.attachment);
      return reply;
    } catch (thrown) {
      throw forwardedError(asError(thrown));
    }
  }

  /** The servers as they are now, once the naming has first answered. */
  servers(): Promise<ServerStatus[]> {
    return this.#caller.servers();
  }

  /** Resolves when no call is waiting to be written. Await it to keep a producer from running ahead. */
  drained(): Promise<void> {
    return this.#caller.drained();
  }

  /** Closes every connection now. Calls and streams in flight, and later calls, fail with `CLOSED`. */
  close(): void {
    this.#caller.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #intercepted(call: OutgoingCall, codec: Codec, index: number): Promise<Reply> {
    const interceptor = this.#interceptors[index];
    if (interceptor === undefined)
      return this.#caller.call(call.method, () => this.#request(call, codec), call.options);
    return new Promise((resolve) => {
      resolve(interceptor(call, (changes) => this.#intercepted({ ...call, ...changes }, codec, index + 1)));
    });
  }

  #request(
    { service, method, message, options }: OutgoingCall,
    codec: Codec,
  ): Request<Payload<unknown>, Reply> {
    const contentType =
      options.contentType === undefined ? this.#contentType : contentTypeOf(options.contentType);
    const asked = typeof options.streams === 'number' ? { count: options.streams } : options.streams;
    const streams = asked && {
      settings: checkStreamOptions(asked, this.#caller.settings.maxBodySize),
      count: checkInteger('streams', asked.count ?? 1, 1, MAX_STREAMS),
    };
    const named = { service: checkText('service', service), method: checkText('method', method) };
    const into = options.into && tensorMap('into', options.into);
    return {
      method: named,
      contentType,
      streams,
      into,
      reply: codec.reader,
      idempotent: codec.idempotent,
      finish,
      ...codec.pack(message, options, contentType),
    };
  }
}
