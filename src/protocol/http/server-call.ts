// One request to a server over HTTP or gRPC, from its headers until its response has gone.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { performance } from 'node:perf_hooks';
import type { Readable, Writable } from 'node:stream';
// Not the globals, which a user's fake timers would replace.
import { clearTimeout, setTimeout } from 'node:timers';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { built } from '../../core/protobuf/parts.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { timerDelay } from '../../core/time.js';
import { ATTACHMENT_NAME, ATTACHMENT_NUMBER } from '../../schema/attachment-field.js';
import type { AnyMethod } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import type { PackedMessage, ServerStream } from '../call-stream.js';
import type { CallMeta, ProtocolName } from '../meta.js';
import type { Host, IncomingCall, ReplyOptions, Session, Target } from '../server.js';
import { StallWatch } from '../stall-watch.js';
import { CALL_ENDED, cancelledError, refusalOf, type Refusal } from '../status.js';
import { admitVisit, type Visit } from './browsers.js';
import { contentTypeIn, metaOf, readRequestMeta } from './headers.js';
import { Inflow } from './inflow.js';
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
  /** Without `hasBody` that is the whole response. Only HTTP/2 has `trailers`, which is asked after the last byte. */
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
  /** A promise while too many replies wait to be written for another call to be read. */
  room(): Promise<void> | undefined;
  /** The bytes of the replies that wait to be written have changed by this much. */
  onReplyBytes(change: number): void;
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
  protected readonly meta: HttpMeta;
  protected readonly transaction: Transaction;
  protected readonly carrier: Carrier;
  protected readonly inflow: Inflow;
  /** What every response to this request has. */
  protected commonHeaders: OutgoingHttpHeaders = {};
  /** Whether its outcome is decided, so that any other is ignored. */
  protected answered = false;
  protected streaming = false;
  readonly #outflow: Outflow;
  readonly #stall: StallWatch;
  #incoming: IncomingCall | undefined;
  #deadline: NodeJS.Timeout | undefined;
  #replyBytes = 0;
  #ticks = 0;
  #closed = false;

  constructor(transaction: Transaction, carrier: Carrier, protocol: ProtocolName) {
    const { headers, body, response } = transaction;
    // As in brpc, a body of any other type is read as JSON, which is what curl's `-d` needs.
    this.meta = { ...metaOf(contentTypeIn(headers) ?? 1, undefined), protocol, call: this };
    this.transaction = transaction;
    this.carrier = carrier;
    this.inflow = new Inflow(carrier.host.budget);
    this.inflow.attach(body, () => (transaction.isWhole() ? undefined : cancelledError()));
    this.#outflow = new Outflow(response);
    const limit = carrier.host.settings.stallTimeoutMs;
    this.#stall = new StallWatch(limit, this.#progress.bind(this), () => {
      const text = `the call made no progress for ${limit} ms (stallTimeoutMs)`;
      const details = { field: 'stallTimeoutMs', limit, rpcCode: RpcCode.ETIMEDOUT, httpStatus: 408 };
      this.#interrupt(new TensorwireError('TIMEOUT', text, details));
    });
  }

  protected get headers(): IncomingHttpHeaders {
    return this.transaction.headers;
  }

  /** A call is `late` if it came after its connection was told to finish. It never rejects. */
  async start(late: boolean): Promise<void> {
    const { meta, carrier } = this;
    const startedAt = performance.now();
    this.#stall.start();
    let incoming: IncomingCall;
    try {
      const target = this.#admit();
      if (target === undefined) return;
      const timeoutMs = meta.request?.timeoutMs;
      if (timeoutMs)
        this.#deadline = setTimeout(this.#expire.bind(this, timeoutMs), timerDelay(timeoutMs)).unref();
      if (carrier.host.settings.authenticate && !target.open)
        meta.identity = await carrier.session.identify(this.credential);
      for (let full; (full = carrier.room());) await full;
      this.inflow.check();
      incoming = this.#incoming = carrier.session.begin(meta, 0, late);
    } catch (thrown) {
      carrier.session.refuse(meta, asError(thrown));
      return;
    }
    let fault: TensorwireError | undefined;
    try {
      const method = incoming.admitted();
      if (!method.requestStream) await this.readRequest(incoming);
      // Other calls' replies may have been queued meanwhile.
      for (let full; (full = carrier.room());) await full;
      this.inflow.check();
    } catch (thrown) {
      fault = withHint(asError(thrown));
    }
    if (meta.request?.timeoutMs)
      meta.request.timeoutMs = Math.max(
        1,
        meta.request.timeoutMs - Math.floor(performance.now() - startedAt),
      );
    incoming.end(fault);
  }

  /** Throws or rejects, having sent nothing, if the reply cannot be sent. */
  abstract reply(reply: PackedMessage, options: ReplyOptions): Promise<void> | undefined;

  /** Throws if this kind of call cannot carry the method's streams. */
  abstract checkStreams(method: AnyMethod): void;

  openStream(method: AnyMethod): ServerStream {
    this.streaming = true;
    this.carrier.onStreaming();
    return this.streamFor(method);
  }

  refuse(refusal: Refusal): void {
    if (this.answered) return;
    this.markAnswered();
    // Half of a message cannot be followed by an error.
    if (this.#outflow.queued > 0) this.#reset();
    else this.sendRefusal(refusal);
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
    this.#stall.stop();
    this.#outflow.close();
    this.carrier.onReplyBytes(-this.#replyBytes);
  }

  /** As in brpc, this header is the credential, with no scheme. */
  protected get credential(): Uint8Array {
    return Buffer.from(this.headers.authorization ?? '', 'latin1');
  }

  /** False if it has answered the request itself, which then is no call. */
  protected abstract isCall(target: Target): boolean;

  protected abstract readRequest(incoming: IncomingCall): Promise<void>;

  protected abstract streamFor(method: AnyMethod): ServerStream;

  /** Never throws. */
  protected abstract sendRefusal(refusal: Refusal): void;

  protected markAnswered(): void {
    this.answered = true;
    clearTimeout(this.#deadline);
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
    this.#outflow.write(bytes, true).catch((thrown: unknown) => {
      if (this.#closed) return;
      this.#reset();
      this.carrier.session.onReplyLost(this.meta, asError(thrown));
    });
  }

  /** Undefined if the request is no call. */
  #admit(): Target | undefined {
    const { transaction, meta, headers } = this;
    const { host, client } = this.carrier;
    const { method, url } = transaction;
    const mark = url.indexOf('?');
    const [path, query] = mark < 0 ? [url, ''] : [url.slice(0, mark), url.slice(mark + 1)];
    const target = host.route(path);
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

  /** It stands still only while the client owes us bytes, or does not take its reply. A stream may wait for as long as it likes. */
  #progress(): number {
    const { inflow } = this;
    const owed = inflow.starved && (!this.streaming || inflow.midMessage);
    const unread = this.answered && !this.streaming;
    return owed || unread ? inflow.received + this.#outflow.written : --this.#ticks;
  }

  #expire(limit: number): void {
    const details = { field: 'grpc-timeout', limit, rpcCode: RpcCode.ERPCTIMEDOUT };
    this.#interrupt(new TensorwireError('TIMEOUT', `the deadline of ${limit} ms has passed`, details));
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
