import { performance } from 'node:perf_hooks';
import { checkSignal, throwIfAborted } from '../../core/abort.js';
import type { Link } from '../../core/collections.js';
import { asError, inContext, TensorwireError, type ErrorCode } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { TIMER_SLACK_MS, timerDelay } from '../../core/time.js';
import type { ClientStream } from '../../protocol/call-stream.js';
import {
  closedError,
  type ClientCall,
  type ClientConnection,
  type Exchange,
  type PackedRequest,
} from '../../protocol/client.js';
import type { MessageMeta, RequestMeta } from '../../protocol/meta.js';
import type { Body } from '../../protocol/seal.js';
import { CALL_ENDED } from '../../protocol/status.js';
import type { MessageStream } from '../../protocol/stream/message-stream.js';
import { isStreaming, type AnyMethod } from '../../schema/service.js';
import type { Backend } from '../cluster/backend.js';
import { CLIENT_END, CLIENT_START, type CallEvent } from '../diagnostics.js';
import { inherited } from '../inherited.js';
import { Stream } from '../stream.js';
import { callSiteAt, rejectionFrom, type CallSite } from './call-site.js';
import type { Connections } from './connections.js';
import type { Pending } from './deadlines.js';
import {
  callSettings,
  isRetriable,
  NO_OPTIONS,
  withIds,
  type BaseCallOptions,
  type CallSettings,
} from './options.js';

const MAX_BACKOFF_MS = 1000;
/** These say nothing about a server. */
const OWN_FAULTS: readonly ErrorCode[] = ['BUFFER_DETACHED', 'DEVICE', 'OUT_OF_MEMORY'];
/** A server answers with these in place of running a handler. */
const REFUSALS: readonly unknown[] = [RpcCode.ELOGOFF, RpcCode.ELIMIT, RpcCode.EOVERCROWDED];
const NONE: readonly never[] = Object.freeze([]);

/** brpc's number for a failure of ours that has none of its own. */
const NUMBERS: Partial<Record<ErrorCode, number>> = {
  CONNECTION: RpcCode.EFAILEDSOCKET,
  TIMEOUT: RpcCode.ETIMEDOUT,
  BAD_FRAME: RpcCode.EINVAL,
  INVALID_ARGUMENT: RpcCode.EINVAL,
  INTERNAL: RpcCode.EINTERNAL,
};

/** Says which call to which server an error belongs to. */
export function callError(method: AnyMethod, endpoint: string, error: TensorwireError): TensorwireError {
  const rpcCode = error.rpcCode ?? NUMBERS[error.code] ?? RpcCode.EREQUEST;
  const context = `${method.label ?? method.name.method} to ${endpoint}`;
  return inContext(context, error, { endpoint, rpcCode, remote: error.remote ?? false });
}

/** Undefined for a call that may be sent again only if no handler can have run. */
function repeatability(
  { idempotent }: AnyMethod,
  request: PackedRequest,
  settings: CallSettings,
): boolean | undefined {
  // A server that saw the first offer may have begun to use the streams.
  if (request.streams) return false;
  const implied = settings.shouldRetry !== undefined || settings.backupRequestMs < Infinity;
  return settings.repeatable ?? (implied || idempotent ? true : undefined);
}

/** Spelt out, since V8 gives each object that is spread and then extended a shape of its own. */
function withTimeout(meta: RequestMeta, timeoutMs: number): RequestMeta {
  const { service, method, logId, traceId, spanId, parentSpanId, requestId } = meta;
  return { service, method, logId, traceId, spanId, parentSpanId, requestId, timeoutMs };
}

/** Makes a call's result from what its method's reader gave. */
export type Finish<T> = (
  method: AnyMethod,
  read: unknown,
  meta: MessageMeta,
  endpoint: string,
  streams: readonly Stream[],
) => T;

interface CallingChannel {
  readonly connections: Connections;
  readonly defaults: CallSettings;
  readonly closed: boolean;
}

/** One try of a call, on one server. */
interface Attempt {
  readonly exchange: Exchange;
  readonly backend: Backend;
  readonly connection: ClientConnection;
  readonly startedAt: number;
}

/** One call, from its first attempt through its retries and its backup until it settles. */
export class Call implements Pending, ClientCall {
  readonly request: PackedRequest;
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
  body: Body;
  link: Link<Pending> | undefined;
  readonly channel: CallingChannel;
  readonly #connections: Connections;
  readonly settings: CallSettings;
  readonly method: AnyMethod;
  /** For a method that is declared with `stream`: runs once that has opened, and is to `succeed` or `fail` the call. */
  converse: ((stream: ClientStream, endpoint: string) => void) | undefined;
  onSettled: (() => void) | undefined;
  settled = false;
  readonly #meta: RequestMeta;
  readonly #server: string | undefined;
  readonly #requestCode: number;
  readonly #repeatable: boolean | undefined;
  readonly #startedAt = performance.now();
  readonly #site: CallSite | undefined;
  readonly #finish: Finish<unknown>;
  readonly #resolve: (result: unknown) => void;
  #attempt: Attempt | undefined;
  /** The attempt that a backup was started beside, while both are live. */
  #older: Attempt | undefined;
  #tried: readonly Backend[] = NONE;
  #endpoint: string | undefined;
  #launches = 0;
  #backoffs = 0;
  #lastError: TensorwireError | undefined;
  #retryTimer: NodeJS.Timeout | undefined;
  #backupTimer: NodeJS.Timeout | undefined;
  #sealing: AbortController | undefined;
  #event: CallEvent | undefined;
  #stream: ClientStream | undefined;

  constructor(
    channel: CallingChannel,
    method: AnyMethod,
    request: PackedRequest,
    options: BaseCallOptions,
    finish: Finish<unknown>,
    resolve: (result: unknown) => void,
  ) {
    checkSignal(options.signal);
    if (channel.closed) throw closedError();
    throwIfAborted('the call', options.signal);
    const own = options === NO_OPTIONS ? channel.defaults : callSettings(options, channel.defaults);
    // Two streams could not share one reader.
    const settings = inherited(
      isStreaming(method) ? { ...own, timeoutMs: own.streamTimeoutMs, backupRequestMs: Infinity } : own,
      this.#startedAt,
    );
    this.request = this.body = request;
    this.deadline = this.#startedAt + settings.timeoutMs;
    this.signal = options.signal;
    this.channel = channel;
    this.#connections = channel.connections;
    this.method = method;
    this.settings = settings;
    this.#meta = withIds(method.name, options);
    this.#server = options.server;
    this.#requestCode =
      options.server === undefined ? this.#connections.cluster.codeOf(options.requestCode) : 0;
    this.#repeatable = repeatability(method, request, settings);
    this.#site = callSiteAt(this.#startedAt);
    this.#finish = finish;
    this.#resolve = resolve;
  }

  start(): void {
    const { deadlines, cluster } = this.#connections;
    deadlines.add(this);
    if (CLIENT_START.hasSubscribers || CLIENT_END.hasSubscribers)
      CLIENT_START.publish((this.#event = { ...this.#meta, peer: undefined }));
    if (this.deadline <= this.#startedAt) this.expire();
    const sealing = this.settled ? undefined : this.#seal();
    if (this.settled) return;
    // Two replies could not share one destination.
    const { backupRequestMs, timeoutMs } = this.settings;
    if (backupRequestMs < timeoutMs && this.#repeatable && !this.request.into)
      this.#backupTimer = setTimeout(this.#backUp.bind(this), timerDelay(backupRequestMs)).unref();
    if (cluster.starting === undefined && sealing === undefined) {
      this.#launch(this.#startedAt);
    } else {
      // Nothing else may be keeping the process running meanwhile.
      this.#retryTimer = setInterval(() => undefined, timerDelay(Infinity));
      void Promise.all([cluster.starting, sealing]).then(this.#relaunch.bind(this));
    }
  }

  onCommitted(): void {
    if (this.#repeatable === false) this.request.attachment.dispose();
  }

  onOpened(exchange: Exchange, stream: ClientStream): void {
    this.#stream = stream;
    this.converse?.(stream, this.#attemptOf(exchange).backend.name);
  }

  /** Its stream has ended in order. `read` is the reply, unless there was a stream of them. */
  succeed(read: unknown, meta: MessageMeta): void {
    const attempt = this.#attempt;
    if (attempt === undefined) return;
    attempt.connection.abandon(attempt.exchange, undefined);
    this.onReply(attempt.exchange, read, meta, NONE);
  }

  onReply(exchange: Exchange, payload: unknown, meta: MessageMeta, ends: readonly MessageStream[]): void {
    const attempt = this.#attemptOf(exchange);
    const streams = ends.length === 0 ? NONE : ends.map((end) => new Stream(end));
    this.#forget(attempt, 0);
    const endpoint = (this.#endpoint = attempt.backend.name);
    this.#settle(undefined);
    this.#resolve(this.#finish(this.method, payload, meta, endpoint, streams));
  }

  onFailure(exchange: Exchange, cause: TensorwireError): void {
    if (this.#stream || this.#expiredThere(cause)) {
      this.fail(cause);
      return;
    }
    const attempt = this.#attemptOf(exchange);
    const error = callError(this.method, attempt.backend.name, cause);
    this.#forget(attempt, OWN_FAULTS.includes(cause.code) ? undefined : error.rpcCode);
    // While the other attempt lives, it decides.
    if (this.#attempt !== undefined) return;
    if (this.#maySendAgain(exchange, error)) this.#retryOrReject(error);
    else this.#rejectWith(error);
  }

  expire(): void {
    this.fail(this.#timeout());
  }

  fail(cause: TensorwireError): void {
    const error = this.#expiredThere(cause) ? this.#timeout() : cause;
    this.#rejectWith(callError(this.method, this.#endpoint ?? this.#connections.name, error));
  }

  #timeout(): TensorwireError {
    const limit = this.settings.timeoutMs;
    const earlier = this.#lastError ? `; the last attempt had failed: ${this.#lastError.message}` : '';
    const text = `${this.#stream ? 'it did not end' : 'no reply'} within ${limit} ms (timeoutMs)${earlier}`;
    return new TensorwireError('TIMEOUT', text, { field: 'timeoutMs', limit, rpcCode: RpcCode.ERPCTIMEDOUT });
  }

  /** A server that was told the deadline may answer or reset the call just before our own timer fires. */
  #expiredThere({ remote, field }: TensorwireError): boolean {
    return (remote === true || field === 'RST_STREAM') && performance.now() > this.deadline - TIMER_SLACK_MS;
  }

  #attemptOf(exchange: Exchange): Attempt {
    return (this.#attempt?.exchange === exchange ? this.#attempt : this.#older) as Attempt;
  }

  #maySendAgain(exchange: Exchange, error: TensorwireError): boolean {
    if (this.#repeatable === false) return !exchange.committed;
    if (exchange.oversized) return false;
    return (
      this.#repeatable ??
      (!exchange.mayHaveArrived ||
        (error.remote === true && exchange.hasOwnCode && REFUSALS.includes(error.rpcCode)))
    );
  }

  /** A promise, which never rejects, if the body is not ready at once. */
  #seal(): Promise<void> | undefined {
    try {
      const body = this.#connections.settings.protocol.seal(
        this,
        this.#connections.settings,
        () => (this.#sealing = new AbortController()).signal,
      );
      if (body instanceof Promise)
        return body.then(
          (sealed) => void (this.body = sealed),
          (thrown: unknown) => {
            this.fail(asError(thrown));
          },
        );
      this.body = body;
    } catch (thrown) {
      this.fail(asError(thrown));
    }
    return undefined;
  }

  #launch(now: number): void {
    this.#launches++;
    const backend = this.#connections.cluster.pick(this.#requestCode, this.#tried, this.#server);
    if (backend instanceof TensorwireError) {
      if (this.#attempt === undefined)
        this.#retryOrReject(callError(this.method, this.#connections.name, backend));
      return;
    }
    this.#endpoint = backend.name;
    const { settings } = this.#connections;
    const left = now === this.#startedAt ? this.settings.timeoutMs : this.deadline - now;
    const delivered = (this.settings.deliverTimeout || settings.protocol.deliversTimeout) && left < Infinity;
    const method = delivered ? withTimeout(this.#meta, timerDelay(left)) : this.#meta;
    let exchange: Exchange;
    try {
      exchange = settings.protocol.newExchange(this, method, this.#connections.nextId(), settings);
    } catch (thrown) {
      this.fail(asError(thrown));
      return;
    }
    const connection = backend.pool.take();
    this.#older = this.#attempt;
    this.#attempt = { exchange, backend, connection, startedAt: now };
    backend.begin(now);
    connection.start(exchange);
  }

  #relaunch(): void {
    clearTimeout(this.#retryTimer);
    if (!this.settled) this.#launch(performance.now());
  }

  #backUp(): void {
    if (this.#attempt === undefined || this.#launches > this.settings.maxRetries) return;
    this.#tried = [...this.#tried, this.#attempt.backend];
    this.#launch(performance.now());
  }

  #retryOrReject(error: TensorwireError): void {
    const { maxRetries, shouldRetry = isRetriable, retryBackoffMs } = this.settings;
    try {
      if (this.#launches > maxRetries || !shouldRetry(error)) throw error;
    } catch (thrown) {
      this.#rejectWith(asError(thrown));
      return;
    }
    this.#lastError = error;
    const fresh = this.#server === undefined && this.#connections.cluster.hasUntried(this.#tried);
    const backoff = fresh
      ? 0
      : Math.min(Math.max(MAX_BACKOFF_MS, retryBackoffMs), retryBackoffMs * 2 ** this.#backoffs++);
    // From a timer even with no wait, since this may be running inside a connection's close.
    this.#retryTimer = setTimeout(
      this.#relaunch.bind(this),
      timerDelay(backoff * (0.75 + Math.random() / 2)),
    );
  }

  #forget(attempt: Attempt, code: number | undefined): void {
    attempt.backend.end(attempt.startedAt, code);
    if (code !== 0 && !this.#tried.includes(attempt.backend)) this.#tried = [...this.#tried, attempt.backend];
    if (attempt === this.#attempt) this.#attempt = this.#older;
    this.#older = undefined;
  }

  #rejectWith(error: TensorwireError): void {
    if (this.settled) return;
    this.#settle(error);
    this.#resolve(rejectionFrom(this.#site, error));
  }

  #settle(error: TensorwireError | undefined): void {
    this.settled = true;
    this.#connections.deadlines.delete(this);
    this.#sealing?.abort();
    this.#stream?.close(error ?? CALL_ENDED);
    this.onSettled?.();
    if (this.#retryTimer) clearTimeout(this.#retryTimer);
    if (this.#backupTimer) clearTimeout(this.#backupTimer);
    for (let attempt; (attempt = this.#attempt);) {
      this.#forget(
        attempt,
        error?.remote || error?.rpcCode === RpcCode.ERPCTIMEDOUT ? error.rpcCode : undefined,
      );
      attempt.connection.abandon(attempt.exchange, error);
    }
    this.request.attachment.dispose();
    if (this.#event === undefined) return;
    CLIENT_END.publish(
      Object.assign(this.#event, {
        peer: this.#endpoint,
        durationMs: performance.now() - this.#startedAt,
        error,
        attempts: this.#launches,
      }),
    );
  }
}
