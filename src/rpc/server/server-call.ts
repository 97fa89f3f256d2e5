import { performance } from 'node:perf_hooks';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { TIMER_SLACK_MS, timerDelay } from '../../core/time.js';
import { COMPRESSIONS, type Compression } from '../../protocol/compression.js';
import {
  checksumOf,
  type CallMeta,
  type Checksum,
  type HttpRequest,
  type ProtocolName,
} from '../../protocol/meta.js';
import type { StreamOptions } from '../../protocol/stream/options.js';
import { CONTENT_TYPES, type ContentType } from '../../schema/content-type.js';
import type { Attachments } from '../../schema/message-type.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { Codec } from '../../schema/service.js';
import type { TransportName } from '../../transport/link.js';
import { type UserFields } from '../message-options.js';
import { Prepacked } from '../prepacked.js';
import type { Stream } from '../stream.js';

/** What a handler returns to answer a call. */
export interface ServerReply<M = unknown> extends Attachments {
  /** The reply's message. */
  readonly message: M;
  /** Strings by name to send with the reply. They are headers over HTTP and trailers over gRPC. */
  readonly userFields?: UserFields;
  /** How the reply is compressed. The default is the same as the call. */
  readonly compression?: Compression;
  /** Over baidu_std, whether the reply carries a CRC32C. The default is the same as the call. */
  readonly checksum?: Checksum;
  /** How the reply's message is encoded. The default is the same as the call. */
  readonly contentType?: ContentType;
  /** The status of the reply over plain HTTP. The default is 200. */
  readonly httpStatus?: number;
  /**
   * Accepts the streams of bytes that the call offers, and runs once the reply is on its way. The streams are closed
   * when it finishes, and reset if it throws.
   */
  readonly onStream?: (stream: Stream, ...extra: Stream[]) => unknown;
  /** The window and the limits of the streams that `onStream` accepts. */
  readonly streamOptions?: StreamOptions;
  /** @internal */
  readonly prepacked?: Prepacked;
}

/** Answers a call with one reply. To answer with an error of your own, throw an `rpcError` or a `grpcError`. */
export type Handler<Request = unknown, Response = unknown, Streamed = Request> = (
  call: ServerCall<Request, Streamed>,
) => ServerReply<Response> | Promise<ServerReply<Response>>;

/** One message to send on a stream of requests or replies, with its attachment or tensors. */
export interface StreamItem<M = unknown> extends Attachments {
  /** The request or the reply to send. */
  readonly message: M;
  /** How this message is compressed. The default is the same as the call. */
  readonly compression?: Compression;
}

/** One request of a stream. Its attachment and tensors are the handler's to dispose of. */
export interface StreamedRequest<M = unknown> extends Payload<M> {
  /** How the request was compressed on the wire. */
  readonly compression: Compression;
}

/** Answers a call with a stream of replies, usually as an async generator. It may return `{ userFields }` to end with. */
export type StreamHandler<Request = unknown, Response = unknown, Streamed = Request> = (
  call: ServerCall<Request, Streamed>,
) => AsyncIterable<StreamItem<Response>> | Iterable<StreamItem<Response>>;

/**
 * Runs around every handler, which `next` calls. Throw, or return without calling `next`, to answer in its place. For a
 * stream of replies, `next` resolves after the last one, with a reply whose message is undefined.
 */
export type ServerInterceptor = (
  call: ServerCall,
  next: () => Promise<ServerReply>,
) => ServerReply | Promise<ServerReply>;

/** Anything that holds memory until it is disposed of, such as a tensor or an IOBuf. */
interface Disposable {
  /** Frees the memory. */
  dispose(): void;
}

/** What a call knows of the connection that it came on. */
export interface Session {
  readonly peer: string;
  /** What carries the client's connection. */
  readonly transport: TransportName;
  readonly identity: unknown;
  /** Whether the client has gone. */
  readonly ended: boolean;
}

/** A call as its handler gets it, already read and validated. Its attachment and tensors are the handler's own. */
export class ServerCall<M = unknown, Streamed = M> {
  /** The request's decoded message. It is undefined for a stream of requests, which are in `requests`. */
  readonly message: M;
  /** The number of streams of bytes that the client offers. A reply's `onStream` accepts them. */
  readonly streamCount: number;
  readonly #meta: CallMeta;
  readonly #session: Session;
  #attachment: IOBuf | undefined;
  #tensors: Map<string, Tensor> | undefined;
  #controller: AbortController | undefined;
  #timer: NodeJS.Timeout | undefined;
  #toDispose: Disposable[] | undefined;
  #finished = false;
  #aborted = false;
  /** @internal Why nobody waits for its reply any more. */
  cancelled: TensorwireError | undefined;
  /** @internal Set if the requests are a stream. */
  streamed: AsyncIterable<StreamedRequest<Streamed>> | undefined;
  /** @internal On the clock of `performance.now()`. */
  readonly startedAt = performance.now();

  /** @internal */
  constructor(payload: Partial<Payload<M>>, meta: CallMeta, streamCount: number, session: Session) {
    this.streamCount = streamCount;
    this.message = payload.message as M;
    this.#attachment = payload.attachment;
    this.#tensors = payload.tensors;
    this.#meta = meta;
    this.#session = session;
  }

  /** The service's name as the client spelt it, which may lack the package. */
  get service(): string {
    return this.#meta.request?.service ?? '';
  }

  /** The name of the method that was called. */
  get method(): string {
    return this.#meta.request?.method ?? '';
  }

  /** The protocol that the call arrived in. */
  get protocol(): ProtocolName {
    return this.#meta.protocol ?? 'baidu_std';
  }

  /** The HTTP request that carried the call. It is undefined over baidu_std. */
  get http(): HttpRequest | undefined {
    return this.#meta.http;
  }

  /**
   * The requests of a method that takes a `stream`. Each is read only when you ask for it, so a slow handler slows the
   * client. For any other method it throws `UNSUPPORTED`.
   */
  get requests(): AsyncIterable<StreamedRequest<Streamed>> {
    if (this.streamed) return this.streamed;
    throw new TensorwireError('UNSUPPORTED', `${this.method} has one request, which is the call's message`);
  }

  /** A map to fill before the first reply. It is sent as HTTP headers, gRPC's initial metadata or baidu_std's user fields. */
  get replyHeaders(): Map<string, string> {
    return (this.#meta.replyHeaders ??= new Map<string, string>());
  }

  /** The raw bytes that came with the message. It is empty if a layout has read them into `tensors`. */
  get attachment(): IOBuf {
    return (this.#attachment ??= new IOBuf());
  }

  /** The tensors that the message's layout describes, by name. It is empty if there is no layout. */
  get tensors(): Map<string, Tensor> {
    return (this.#tensors ??= new Map<string, Tensor>());
  }

  /** @internal The same object for every call of a connection. */
  get session(): Session {
    return this.#session;
  }

  /** What carries the client's connection. */
  get transport(): TransportName {
    return this.#session.transport;
  }

  /** The client's address. */
  get peer(): string {
    return this.#session.peer;
  }

  /** What the server's `authenticate` returned for this connection, or over HTTP and gRPC for this request. */
  get identity(): unknown {
    return this.#meta.identity ?? this.#session.identity;
  }

  /** The user fields that the client sent, which over HTTP and gRPC are headers and metadata. */
  get userFields(): Map<string, string> {
    return (this.#meta.userFields ??= new Map<string, string>());
  }

  /** The id that the client gave for matching logs, as an unsigned 64-bit integer. */
  get logId(): bigint | undefined {
    return unsigned(this.#meta.request?.logId);
  }

  /** The id of the client's trace, as an unsigned 64-bit integer. */
  get traceId(): bigint | undefined {
    return unsigned(this.#meta.request?.traceId);
  }

  /** The id of the call's span in its trace, as an unsigned 64-bit integer. */
  get spanId(): bigint | undefined {
    return unsigned(this.#meta.request?.spanId);
  }

  /** The id of the span that made the call, as an unsigned 64-bit integer. */
  get parentSpanId(): bigint | undefined {
    return unsigned(this.#meta.request?.parentSpanId);
  }

  /** The text that the client gave to identify the request, which is `x-request-id` over HTTP. */
  get requestId(): string | undefined {
    return this.#meta.request?.requestId;
  }

  /** The milliseconds that were left of the client's deadline when it sent the call, if it told the server. */
  get timeoutMs(): number | undefined {
    const { timeoutMs = 0 } = this.#meta.request ?? {};
    return timeoutMs > 0 ? timeoutMs : undefined;
  }

  /** How the request's message was encoded on the wire. */
  get contentType(): ContentType {
    return CONTENT_TYPES[this.#meta.contentType] ?? 'protobuf';
  }

  /** How the request was compressed on the wire. */
  get compression(): Compression {
    return COMPRESSIONS[this.#meta.compressType] ?? 'none';
  }

  /** Whether the request carried a CRC32C, and whether that covered the attachment. */
  get checksum(): Checksum {
    return checksumOf(this.#meta);
  }

  /** Fires if, before the reply, the client disconnects or cancels the call, or the deadline that it sent passes. */
  get signal(): AbortSignal {
    if (this.#controller) return this.#controller.signal;
    this.#controller = new AbortController();
    const { timeoutMs } = this;
    if (this.#aborted || this.#session.ended) this.abort();
    else if (timeoutMs && !this.#finished)
      this.#timer = setTimeout(this.abort.bind(this), timerDelay(this.deadline - performance.now())).unref();
    return this.#controller.signal;
  }

  /**
   * Disposes of these tensors or IOBufs once the reply holds its own reference to them, so that their memory is reused
   * as soon as it has been sent. In a stream, it acts after the next reply.
   */
  disposeAfterReply(...things: readonly Disposable[]): void {
    (this.#toDispose ??= []).push(...things);
    if (this.#finished) this.finish();
  }

  /** @internal A reply that is packed now, since its tensors may be replaced or disposed of before it is sent. */
  prepackedReply<Input>(codec: Codec<unknown, Input>, message: Input): ServerReply {
    const prepacked = new Prepacked(codec, message);
    this.disposeAfterReply(prepacked);
    return { message, prepacked };
  }

  /** @internal On the clock of `performance.now()`. */
  get deadline(): number {
    return this.startedAt + (this.timeoutMs ?? Infinity);
  }

  /** @internal Once its signal has fired or is about to, the number that says why. */
  get abandonedWith(): number | undefined {
    if (performance.now() >= this.deadline - TIMER_SLACK_MS) return RpcCode.ERPCTIMEDOUT;
    return this.#aborted ? RpcCode.ECANCELED : undefined;
  }

  /** @internal */
  cancel(reason: TensorwireError): void {
    this.cancelled ??= reason;
    this.abort();
  }

  /** @internal */
  abort(): void {
    this.#aborted = true;
    this.#controller?.abort();
  }

  /** @internal */
  finish(): void {
    this.#finished = true;
    if (this.#timer) clearTimeout(this.#timer);
    this.onReplyTaken();
  }

  /** @internal */
  onReplyTaken(): void {
    if (this.#toDispose) for (const thing of this.#toDispose.splice(0)) thing.dispose();
  }
}

const unsigned = (id: bigint | undefined): bigint | undefined =>
  id === undefined ? id : BigInt.asUintN(64, id);
