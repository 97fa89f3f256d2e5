// One request to a server over HTTP or gRPC, from its headers until its response has gone.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { performance } from 'node:perf_hooks';
import type { Readable, Writable } from 'node:stream';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { built } from '../../core/protobuf/parts.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { ATTACHMENT_NAME, ATTACHMENT_NUMBER } from '../../schema/attachment-field.js';
import { isStreaming, type AnyMethod } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import { settled, type Reading } from '../body/reading.js';
import type { PackedMessage, ServerStream } from '../call-stream.js';
import type { CallMeta, ProtocolName } from '../meta.js';
import type { Host, IncomingCall, ReplyOptions, Session, Target } from '../server.js';
import { LOOKS } from '../stall-watch.js';
import { CALL_ENDED, cancelledError, refusalOf, type Refusal } from '../status.js';
import { admitVisit, type Visit } from './browsers.js';
import { contentTypeIn, readRequestMeta } from './headers.js';
import { Inflow, type Input } from './inflow.js';
import { Outflow } from './outflow.js';
import { readUserFields, writeReplyHeaders, writeUserFields } from './user-fields.js';

/** A request and its response, as either version of HTTP provides them. */
export interface Transaction extends Visit {
  readonly version: 1 | 2;
  /** The path and the query. */
  readonly url: string;
  readonly body: Readable;
  readonly response: Writable;
  /** Once the body's stream has ended or closed: whether all of it came. */
  isWhole(): boolean;
  /** Tells a client that has asked that it may send the body. */
  proceed(): void;
  /** It takes `headers`. Without `hasBody` that is the whole response. Only HTTP/2 has `trailers`, which is asked after the last byte. */
  respond(
    status: number,
    headers: OutgoingHttpHeaders,
    hasBody: boolean,
    trailers?: () => OutgoingHttpHeaders,
  ): void;
  /** Cuts the response short, in a way that the client cannot take for its end. */
  reset(): void;
}

/** What a call needs of its connection. */
export interface Carrier {
  readonly host: Host;
  readonly client: Client;
  readonly session: Session;
  readonly input: Input;
  /** A promise while too many replies wait to be written for another call to be read. */
  room(): Promise<void> | undefined;
  /** The bytes of the replies that wait to be written have changed by this much. */
  onReplyBytes(change: number): void;
  /** A call has a `deadline`. */
  onDeadline(deadline: number): void;
  /** A call has begun to stream, and needs backpressure. */
  onStreaming(): void;
}

export interface HttpMeta extends CallMeta {
  readonly call: HttpCall;
}

/** The likeliest cause is a stub whose .proto lacks the field. */
function withHint(fault: TensorwireError): TensorwireError {
  if (fault.field !== 'attachment_size' || fault.value !== 0) return fault;
  const hint = `the tensors' bytes go in the message's field "bytes ${ATTACHMENT_NAME} = ${ATTACHMENT_NUMBER}"`;
  return inContext(hint, fault);
}

export abstract class HttpCall {
  /** On the clock of `performance.now()`. Its connection is to call `expire` then. */
  deadline = Infinity;
  protected readonly meta: HttpMeta;
  protected readonly transaction: Transaction;
  protected readonly carrier: Carrier;
  protected readonly inflow: Inflow;
  /** What every response to this request has. */
  protected commonHeaders: OutgoingHttpHeaders | undefined;
  /** Whether its outcome is decided, so that any other is ignored. */
  protected answered = false;
  protected streaming = false;
  /** Set once its path has been looked up. */
  protected target: Target | undefined;
  readonly #outflow: Outflow;
  #incoming: IncomingCall | undefined;
  #timeoutMs = 0;
  #replyBytes = 0;
  /** How many bytes had moved when it was last looked at, and for how many looks that has been so. */
  #moved = -1;
  #quietLooks = 0;
  #closed = false;

  constructor(transaction: Transaction, carrier: Carrier, protocol: ProtocolName) {
    const { headers, body, response } = transaction;
    // Every member is there from the start, so that all metas have one shape in the engine.
    this.meta = {
      // As in brpc, a body of any other type is read as JSON, which is what curl's `-d` needs.
      contentType: contentTypeIn(headers) ?? 1,
      compressType: 0,
      checksumType: 0,
      checksumWithAttachment: false,
      userFields: undefined,
      request: undefined,
      http: undefined,
      identity: undefined,
      replyHeaders: undefined,
      protocol,
      call: this,
    };
    this.transaction = transaction;
    this.carrier = carrier;
    this.inflow = new Inflow(carrier.host.budget);
    this.inflow.join(carrier.input);
    this.inflow.attach(body, () => (transaction.isWhole() ? undefined : cancelledError()));
    this.#outflow = new Outflow(response);
  }

  protected get headers(): IncomingHttpHeaders {
    return this.transaction.headers;
  }

  /** A call is `late` if it came after its connection was told to finish. It never throws. */
  *serve(late: boolean): Reading {
    const { meta, carrier } = this;
    let incoming: IncomingCall;
    try {
      const target = this.#admit();
      if (target === undefined) return;
      this.#timeoutMs = meta.request?.timeoutMs ?? 0;
      if (this.#timeoutMs > 0) carrier.onDeadline((this.deadline = performance.now() + this.#timeoutMs));
      if (carrier.host.settings.authenticate && !target.open)
        meta.identity = yield* settled(carrier.session.identify(this.credential));
      for (let full; (full = carrier.room());) yield full;
      this.inflow.check();
      incoming = this.#incoming = carrier.session.begin(meta, 0, late);
    } catch (thrown) {
      carrier.session.refuse(meta, asError(thrown));
      return;
    }
    let fault: TensorwireError | undefined;
    try {
      const method = incoming.admitted();
      // Now, since an interceptor may take its time before the stream is opened.
      if (isStreaming(method)) carrier.onStreaming();
      if (!method.requestStream) yield* this.readRequest(incoming);
      incoming.settle();
      // Other calls' replies may have been queued meanwhile.
      for (let full; (full = carrier.room());) yield full;
      this.inflow.check();
    } catch (thrown) {
      fault = withHint(asError(thrown));
    }
    if (meta.request && this.deadline < Infinity)
      meta.request.timeoutMs = Math.max(1, Math.ceil(this.deadline - performance.now()));
    incoming.end(fault);
  }

  /** Throws or rejects, having sent nothing, if the reply cannot be sent. */
  abstract reply(reply: PackedMessage, options: ReplyOptions): Promise<void> | undefined;

  /** Throws if this kind of call cannot carry the method's streams. */
  abstract checkStreams(method: AnyMethod): void;

  openStream(method: AnyMethod): ServerStream {
    this.streaming = true;
    return this.streamFor(method);
  }

  refuse(refusal: Refusal): void {
    if (this.answered) return;
    this.markAnswered();
    // Half of a message cannot be followed by an error.
    if (this.#outflow.queued > 0) this.#reset();
    else this.sendRefusal(refusal);
  }

  /** For `LOOKS` times in each `stallTimeoutMs`. It has stalled if the client owes us bytes, or does not take its reply. */
  checkProgress(): void {
    const { inflow } = this;
    // A stream may wait for as long as it likes, between two messages.
    const waits = this.streaming ? inflow.starved && inflow.midMessage : inflow.starved || this.answered;
    const moved = inflow.received + this.#outflow.written;
    this.#quietLooks = waits && moved === this.#moved ? this.#quietLooks + 1 : 0;
    this.#moved = moved;
    if (this.#quietLooks < LOOKS) return;
    const limit = this.carrier.host.settings.stallTimeoutMs;
    const details = { field: 'stallTimeoutMs', limit, rpcCode: RpcCode.ETIMEDOUT, httpStatus: 408 };
    this.#interrupt(
      new TensorwireError('TIMEOUT', `the call made no progress for ${limit} ms (stallTimeoutMs)`, details),
    );
  }

  expire(): void {
    const details = { field: 'grpc-timeout', limit: this.#timeoutMs, rpcCode: RpcCode.ERPCTIMEDOUT };
    this.#interrupt(
      new TensorwireError('TIMEOUT', `the deadline of ${this.#timeoutMs} ms has passed`, details),
    );
  }

  /** Its response has gone, or never will. */
  onClosed(): void {
    if (this.#closed) return;
    this.#closed = true;
    if (!this.answered) {
      const error = cancelledError();
      this.inflow.fail(error);
      this.markAnswered();
      this.#incoming?.cancel(error);
    }
    this.#outflow.close();
    this.carrier.onReplyBytes(-this.#replyBytes);
  }

  /** As in brpc, this header is the credential, with no scheme. */
  protected get credential(): Uint8Array {
    return Buffer.from(this.headers.authorization ?? '', 'latin1');
  }

  /** False if it has answered the request itself, which then is no call. */
  protected abstract isCall(target: Target): boolean;

  protected abstract readRequest(incoming: IncomingCall): Reading;

  protected abstract streamFor(method: AnyMethod): ServerStream;

  /** Never throws. */
  protected abstract sendRefusal(refusal: Refusal): void;

  protected markAnswered(): void {
    this.answered = true;
    this.deadline = Infinity;
    this.inflow.fail(CALL_ENDED);
  }

  /** The headers that carry a refusal's fields. Those that cannot be sent must not keep it from being told. */
  protected fieldsOfRefusal({ userFields }: Refusal, withReplyHeaders: boolean): OutgoingHttpHeaders {
    const headers = {};
    try {
      writeUserFields(headers, userFields);
      if (withReplyHeaders) writeReplyHeaders(headers, this.meta.replyHeaders);
    } catch {
      // The number and the text still go.
    }
    return headers;
  }

  /** Takes the bytes of a stream's message. `begin` sends the response's headers, unless they have gone. */
  protected async writeAfter(begin: () => void, bytes: IOBuf): Promise<void> {
    built(bytes, () => {
      if (this.answered) throw CALL_ENDED;
      begin();
    });
    try {
      await this.#outflow.write(bytes, false);
    } catch (thrown) {
      this.#reset();
      throw thrown;
    }
  }

  /** Takes the last bytes of the response. */
  protected end(bytes: IOBuf): void {
    this.#replyBytes = this.#closed ? 0 : bytes.length;
    this.carrier.onReplyBytes(this.#replyBytes);
    this.#outflow.write(bytes, true)?.catch((thrown: unknown) => {
      if (this.#closed) return;
      this.#reset();
      if (thrown !== CALL_ENDED) this.carrier.session.onReplyLost(this.meta, asError(thrown));
    });
  }

  /** Undefined if the request is no call. */
  #admit(): Target | undefined {
    const { transaction, meta, headers } = this;
    const { host, client } = this.carrier;
    const { method, url } = transaction;
    const mark = url.indexOf('?');
    const [path, query] = mark < 0 ? [url, ''] : [url.slice(0, mark), url.slice(mark + 1)];
    const target = (this.target = host.route(path));
    const { name, unresolvedPath } = target;
    meta.http = { method, path, query, unresolvedPath, headers };
    // A probe tells nothing, and comes under any name.
    if (!target.open || name || headers.origin !== undefined)
      this.commonHeaders = admitVisit(transaction, client, host.settings, name !== undefined);
    if (!this.isCall(target)) return undefined;
    readRequestMeta(headers, (meta.request = { service: name?.service ?? '', method: name?.method ?? '' }));
    meta.userFields = readUserFields(headers);
    return target;
  }

  /** Ends the call now, whatever its handler is doing. */
  #interrupt(error: TensorwireError): void {
    this.inflow.fail(error);
    if (this.answered) this.#reset();
    else this.refuse(refusalOf(error));
    this.#incoming?.cancel(error);
  }

  #reset(): void {
    this.markAnswered();
    this.#outflow.close();
    this.transaction.reset();
  }
}
