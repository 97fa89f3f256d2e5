import { performance } from 'node:perf_hooks';
import { IOBuf } from '../../core/buffer/iobuf.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { timerDelay } from '../../core/time.js';
import { COMPRESSIONS, type Compression } from '../../protocol/compression.js';
import { checksumOf, type CallMeta, type Checksum } from '../../protocol/meta.js';
import type { StreamOptions } from '../../protocol/stream/options.js';
import { CONTENT_TYPES, type ContentType } from '../../schema/content-type.js';
import type { Attachments } from '../../schema/message-type.js';
import type { Payload } from '../../schema/payload/raw.js';
import type { Codec } from '../../schema/service.js';
import { type UserFields } from '../message-options.js';
import { Prepacked } from '../prepacked.js';
import type { Stream } from '../stream.js';

/** What a handler returns. Its encoding is the call's unless it says otherwise. */
export interface ServerReply<M = unknown> extends Attachments {
  readonly message: M;
  readonly userFields?: UserFields;
  readonly compression?: Compression;
  readonly checksum?: Checksum;
  readonly contentType?: ContentType;
  /**
   * Accepts the streams that the call offers, and runs once the reply is on its way. They are closed when it has
   * finished, and reset if it throws.
   */
  readonly onStream?: (stream: Stream, ...extra: Stream[]) => unknown;
  readonly streamOptions?: StreamOptions;
  /** @internal */
  readonly prepacked?: Prepacked;
}

export type Handler<Request = unknown, Response = unknown> = (
  call: ServerCall<Request>,
) => ServerReply<Response> | Promise<ServerReply<Response>>;

/** Runs around every handler. Throw, or return without calling `next`, to answer in its place. */
export type ServerInterceptor = (
  call: ServerCall,
  next: () => Promise<ServerReply>,
) => ServerReply | Promise<ServerReply>;

interface Disposable {
  dispose(): void;
}

/** What a call knows of the connection that it came on. */
export interface Session {
  readonly peer: string;
  readonly identity: unknown;
  /** Whether the client has gone. */
  readonly ended: boolean;
}

/** A call that has arrived whole and valid. Its attachment and tensors are the handler's. */
export class ServerCall<M = unknown> {
  readonly message: M;
  /** How many streams the client offers. */
  readonly streamCount: number;
  readonly #meta: CallMeta;
  readonly #session: Session;
  #attachment: IOBuf | undefined;
  #tensors: Map<string, Tensor> | undefined;
  #controller: AbortController | undefined;
  #timer: NodeJS.Timeout | undefined;
  #toDispose: Disposable[] | undefined;
  #finished = false;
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

  /** As the client spelt it, which may be without its package. */
  get service(): string {
    return this.#meta.request?.service ?? '';
  }

  get method(): string {
    return this.#meta.request?.method ?? '';
  }

  /** Empty where the message's layout has read it into `tensors`. */
  get attachment(): IOBuf {
    return (this.#attachment ??= new IOBuf());
  }

  get tensors(): Map<string, Tensor> {
    return (this.#tensors ??= new Map<string, Tensor>());
  }

  /** @internal The same object for every call of a connection. */
  get session(): Session {
    return this.#session;
  }

  /** The client's address. */
  get peer(): string {
    return this.#session.peer;
  }

  /** What the server's `authenticate` returned for this connection. */
  get identity(): unknown {
    return this.#session.identity;
  }

  get userFields(): Map<string, string> {
    return (this.#meta.userFields ??= new Map<string, string>());
  }

  /** This and the other ids are unsigned, as in brpc's API. */
  get logId(): bigint | undefined {
    return unsigned(this.#meta.request?.logId);
  }

  get traceId(): bigint | undefined {
    return unsigned(this.#meta.request?.traceId);
  }

  get spanId(): bigint | undefined {
    return unsigned(this.#meta.request?.spanId);
  }

  get parentSpanId(): bigint | undefined {
    return unsigned(this.#meta.request?.parentSpanId);
  }

  get requestId(): string | undefined {
    return this.#meta.request?.requestId;
  }

  /** What was left of the client's deadline, if it delivered that. */
  get timeoutMs(): number | undefined {
    const { timeoutMs = 0 } = this.#meta.request ?? {};
    return timeoutMs > 0 ? timeoutMs : undefined;
  }

  get contentType(): ContentType {
    return CONTENT_TYPES[this.#meta.contentType] ?? 'protobuf';
  }

  get compression(): Compression {
    return COMPRESSIONS[this.#meta.compressType] ?? 'none';
  }

  get checksum(): Checksum {
    return checksumOf(this.#meta);
  }

  /** Fires if the client goes, or its delivered deadline passes, before the reply. */
  get signal(): AbortSignal {
    if (this.#controller) return this.#controller.signal;
    this.#controller = new AbortController();
    const { timeoutMs } = this;
    if (this.#session.ended) this.abort();
    else if (timeoutMs && !this.#finished)
      this.#timer = setTimeout(
        this.abort.bind(this),
        timerDelay(this.startedAt + timeoutMs - performance.now()),
      ).unref();
    return this.#controller.signal;
  }

  /** Disposes of these once the reply has taken its own hold on them, so that their memory is reused at once. */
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

  /** @internal Whether its signal has fired. */
  get abandoned(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  /** @internal */
  abort(): void {
    this.#controller?.abort();
  }

  /** @internal */
  finish(): void {
    this.#finished = true;
    if (this.#timer) clearTimeout(this.#timer);
    if (this.#toDispose) for (const thing of this.#toDispose.splice(0)) thing.dispose();
  }
}

const unsigned = (id: bigint | undefined): bigint | undefined =>
  id === undefined ? id : BigInt.asUintN(64, id);
