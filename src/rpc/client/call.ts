import { performance } from 'node:perf_hooks';
import type { Link } from '../../core/collections.js';
import { asError, inContext, TensorwireError, type ErrorCode } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { timerDelay } from '../../core/time.js';
import type { Body, ClientCall, ClientConnection, Exchange } from '../../protocol/client.js';
import type { MessageMeta, RequestMeta } from '../../protocol/meta.js';
import type { MessageStream } from '../../protocol/stream/message-stream.js';
import type { Backend } from '../cluster/backend.js';
import type { Cluster } from '../cluster/cluster.js';
import { CLIENT_END, CLIENT_START, type CallEvent } from '../diagnostics.js';
import { Stream } from '../stream.js';
import { callSiteAt, rejectionFrom, type CallSite } from './call-site.js';
import type { Deadlines, Pending } from './deadlines.js';
import {
  isRetriable,
  withIds,
  type BaseCallOptions,
  type CallSettings,
  type ChannelSettings,
} from './options.js';
import type { Request } from './request.js';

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
export function callError(method: string, endpoint: string, error: TensorwireError): TensorwireError {
  const rpcCode = error.rpcCode ?? NUMBERS[error.code] ?? RpcCode.EREQUEST;
  return inContext(`${method} to ${endpoint}`, error, { endpoint, rpcCode, remote: error.remote ?? false });
}

/** Undefined for a call that may be sent again only if no handler can have run. */
function repeatability(request: Request, settings: CallSettings): boolean | undefined {
  // A server that saw the first offer may have begun to use the streams.
  if (request.streams) return false;
  const implied = settings.shouldRetry !== undefined || settings.backupRequestMs < Infinity;
  return settings.repeatable ?? (implied || request.idempotent ? true : undefined);
}

/** What the calls of one channel share. */
export interface CallContext {
  readonly cluster: Cluster;
  readonly deadlines: Deadlines;
  readonly settings: ChannelSettings;
  /** The target, for an error that came before any server was chosen. */
  readonly name: string;
  nextId(): number;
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
  readonly request: Request;
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
  body: Body;
  link: Link<Pending> | undefined;
  readonly #context: CallContext;
  readonly settings: CallSettings;
  readonly #method: RequestMeta;
  /** What its errors call it. */
  readonly #label: string;
  readonly #server: string | undefined;
  readonly #requestCode: number;
  readonly #repeatable: boolean | undefined;
  readonly #startedAt = performance.now();
  readonly #site: CallSite | undefined;
  readonly #resolve: (value: unknown) => void;
  #attempt: Attempt | undefined;
  /** The attempt that a backup was started beside, while both are live. */
  #older: Attempt | undefined;
  #tried: readonly Backend[] = NONE;
  #endpoint: string | undefined;
  #launches = 0;
  #backoffs = 0;
  #settled = false;
  #lastError: TensorwireError | undefined;
  #retryTimer: NodeJS.Timeout | undefined;
  #backupTimer: NodeJS.Timeout | undefined;
  #sealing: AbortController | undefined;
  #event: CallEvent | undefined;

  constructor(
    context: CallContext,
    label: string,
    request: Request,
    options: BaseCallOptions,
    settings: CallSettings,
    resolve: (value: unknown) => void,
  ) {
    this.request = this.body = request;
    this.deadline = this.#startedAt + settings.timeoutMs;
    this.signal = options.signal;
    this.#context = context;
    this.#label = label;
    this.settings = settings;
    this.#method = withIds(request.method, options);
    this.#server = options.server;
    this.#requestCode = options.server === undefined ? context.cluster.codeOf(options.requestCode) : 0;
    this.#repeatable = repeatability(request, settings);
    this.#site = callSiteAt(this.#startedAt);
    this.#resolve = resolve;
  }

  start(): void {
    const { deadlines, cluster } = this.#context;
    deadlines.add(this);
    if (CLIENT_START.hasSubscribers || CLIENT_END.hasSubscribers)
      CLIENT_START.publish((this.#event = { ...this.#method, peer: undefined }));
    const sealing = this.#seal();
    if (this.#settled) return;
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

  onReply(exchange: Exchange, payload: unknown, meta: MessageMeta, ends: readonly MessageStream[]): void {
    const attempt = this.#attemptOf(exchange);
    const streams = ends.length === 0 ? NONE : ends.map((end) => new Stream(end));
    this.#forget(attempt, 0);
    const endpoint = (this.#endpoint = attempt.backend.name);
    this.#settle(undefined);
    this.#resolve(this.request.finish ? this.request.finish(payload, { meta, endpoint, streams }) : payload);
  }

  onFailure(exchange: Exchange, cause: TensorwireError): void {
    const attempt = this.#attemptOf(exchange);
    const error = callError(this.#label, attempt.backend.name, cause);
    this.#forget(attempt, OWN_FAULTS.includes(cause.code) ? undefined : error.rpcCode);
    // While the other attempt lives, it decides.
    if (this.#attempt !== undefined) return;
    if (this.#maySendAgain(exchange, error)) this.#retryOrReject(error);
    else this.#rejectWith(error);
  }

  expire(): void {
    const limit = this.settings.timeoutMs;
    const earlier = this.#lastError ? `; the last attempt had failed: ${this.#lastError.message}` : '';
    this.fail(
      new TensorwireError('TIMEOUT', `no reply within ${limit} ms (timeoutMs)${earlier}`, {
        field: 'timeoutMs',
        limit,
        rpcCode: RpcCode.ERPCTIMEDOUT,
      }),
    );
  }

  fail(cause: TensorwireError): void {
    this.#rejectWith(callError(this.#label, this.#endpoint ?? this.#context.name, cause));
  }

  #attemptOf(exchange: Exchange): Attempt {
    return (this.#attempt?.exchange === exchange ? this.#attempt : this.#older) as Attempt;
  }

  #maySendAgain(exchange: Exchange, error: TensorwireError): boolean {
    if (this.#repeatable === false) return !exchange.committed;
    if (exchange.oversized) return false;
    return (
      this.#repeatable ??
      (!exchange.mayHaveArrived || (error.remote === true && REFUSALS.includes(error.rpcCode)))
    );
  }

  /** A promise, which never rejects, if the body is not ready at once. */
  #seal(): Promise<void> | undefined {
    try {
      const body = this.#context.settings.protocol.seal(
        this,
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
    const backend = this.#context.cluster.pick(this.#requestCode, this.#tried, this.#server);
    if (backend instanceof TensorwireError) {
      if (this.#attempt === undefined)
        this.#retryOrReject(callError(this.#label, this.#context.name, backend));
      return;
    }
    this.#endpoint = backend.name;
    const { settings } = this.#context;
    const left = now === this.#startedAt ? this.settings.timeoutMs : this.deadline - now;
    const delivered = this.settings.deliverTimeout && left < Infinity;
    const method = delivered ? { ...this.#method, timeoutMs: timerDelay(left) } : this.#method;
    let exchange: Exchange;
    try {
      exchange = settings.protocol.newExchange(this, method, this.#context.nextId(), settings);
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
    if (!this.#settled) this.#launch(performance.now());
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
    const fresh = this.#server === undefined && this.#context.cluster.hasUntried(this.#tried);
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
    if (this.#settled) return;
    this.#settle(error);
    this.#resolve(rejectionFrom(this.#site, error));
  }

  #settle(error: TensorwireError | undefined): void {
    this.#settled = true;
    this.#context.deadlines.delete(this);
    this.#sealing?.abort();
    if (this.#retryTimer) clearTimeout(this.#retryTimer);
    if (this.#backupTimer) clearTimeout(this.#backupTimer);
    for (let attempt; (attempt = this.#attempt);) {
      this.#forget(attempt, error?.rpcCode === RpcCode.ERPCTIMEDOUT ? error.rpcCode : undefined);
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
