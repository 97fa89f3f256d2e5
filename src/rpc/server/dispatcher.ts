import { performance } from 'node:perf_hooks';
import { ignore } from '../../base/abort.js';
import { asError, inContext, limitError, type TensorwireError } from '../../base/errors.js';
import { RpcCode } from '../../base/rpc-codes.js';
import type { Payload } from '../../codec/raw.js';
import type { RpcMeta } from '../../wire/meta.js';
import { SERVER_END, SERVER_START, type CallEvent } from '../diagnostics.js';
import { ReceiveBudget } from '../receive-budget.js';
import { isThenable } from './gate.js';
import type { ServerSettings } from './options.js';
import type { Responder } from './responder.js';
import { ServerCall, type ServerReply, type Session } from './server-call.js';
import { Services, type Method } from './services.js';

/** A call that has been read whole. */
export interface Arrival {
  readonly meta: RpcMeta;
  readonly method: Method;
  readonly payload: Partial<Payload<unknown>>;
  readonly size: number;
}

/** The connection that a call came on. */
export interface Origin extends Session {
  readonly responder: Responder;
  /** Its calls whose handlers have yet to finish. */
  readonly running: Set<ServerCall>;
  onCallFinished(): void;
}

/** An error from a call that the handler made in turn has that call's number, which would mislead our own client. */
function handlerError(thrown: unknown): TensorwireError {
  const error = asError(thrown);
  const own = error.rpcCode !== undefined && error.endpoint === undefined;
  return own
    ? error
    : inContext('the handler failed', error, {
        rpcCode: RpcCode.EINTERNAL,
        errorText: undefined,
        userFields: undefined,
        remote: undefined,
      });
}

const replyError = (thrown: unknown): TensorwireError =>
  inContext("the server's reply", asError(thrown), { rpcCode: RpcCode.ERESPONSE });

/** Gives the reason if the reply could not be sent. */
function sendReply(
  { meta, method }: Arrival,
  { responder }: Origin,
  reply: ServerReply,
): TensorwireError | undefined | Promise<TensorwireError | undefined> {
  try {
    return responder.reply(meta, method, reply)?.then(ignore, replyError);
  } catch (thrown) {
    return replyError(thrown);
  }
}

/** Runs a server's handlers, within its limits, and keeps count. */
export class Dispatcher {
  readonly services = new Services();
  readonly settings: ServerSettings;
  readonly budget: ReceiveBudget;
  running = 0;
  #runningBytes = 0;

  constructor(settings: ServerSettings) {
    this.settings = settings;
    this.budget = new ReceiveBudget(settings.maxReceivingBytes);
  }

  /** Throws 2004 if there is no room for another call. */
  checkRoom(method: Method, size: number): void {
    if (this.running === 0) return;
    const { maxConcurrency, maxConcurrentBytes } = this.settings;
    checkBelow('the calls in progress', this.running + 1, maxConcurrency, 'maxConcurrency');
    checkBelow(
      'the bytes of calls in progress',
      this.#runningBytes + size,
      maxConcurrentBytes,
      'maxConcurrentBytes',
    );
    checkBelow(
      "this method's calls in progress",
      method.stats.running + 1,
      method.maxConcurrency,
      'maxConcurrency',
    );
  }

  /** Answers the call, now or when its handler is done. */
  run(arrival: Arrival, origin: Origin): void {
    const { meta, method, payload, size } = arrival;
    const call = new ServerCall(payload, meta, origin);
    let event: CallEvent | undefined;
    if (meta.request && (SERVER_START.hasSubscribers || SERVER_END.hasSubscribers))
      SERVER_START.publish((event = { ...meta.request, peer: origin.peer }));
    this.#count(method, size, 1);
    let result: ServerReply | PromiseLike<ServerReply>;
    try {
      result = this.#invoke(method, call, 0);
    } catch (thrown) {
      this.#finish(arrival, origin, call, event, handlerError(thrown));
      return;
    }
    const outcome = isThenable(result)
      ? Promise.resolve(result).then((reply) => sendReply(arrival, origin, reply), handlerError)
      : sendReply(arrival, origin, result);
    if (!(outcome instanceof Promise)) {
      this.#finish(arrival, origin, call, event, outcome);
      return;
    }
    origin.running.add(call);
    void outcome.then((error) => {
      origin.running.delete(call);
      this.#finish(arrival, origin, call, event, error);
      origin.onCallFinished();
    });
  }

  #invoke(method: Method, call: ServerCall, index: number): ServerReply | Promise<ServerReply> {
    const interceptor = this.settings.interceptors[index];
    return interceptor
      ? interceptor(call, async () => this.#invoke(method, call, index + 1))
      : method.handle(call as ServerCall<never>);
  }

  #count(method: Method, size: number, change: number): void {
    this.running += change;
    this.#runningBytes += change * size;
    method.stats.running += change;
  }

  /** Never throws. */
  #finish(
    { meta, method, size }: Arrival,
    { responder }: Origin,
    call: ServerCall,
    event: CallEvent | undefined,
    error: TensorwireError | undefined,
  ): void {
    this.#count(method, size, -1);
    if (error) {
      responder.refuse(meta, error, method);
    } else {
      method.stats.succeeded(call.startedAt);
    }
    try {
      call.finish();
    } catch (thrown) {
      this.settings.report(asError(thrown));
    }
    if (event)
      SERVER_END.publish(Object.assign(event, { durationMs: performance.now() - call.startedAt, error }));
  }
}

function checkBelow(field: string, value: number, limit: number, option: string): void {
  if (value > limit)
    throw inContext('the server is busy', limitError(field, value, limit, option), {
      rpcCode: RpcCode.ELIMIT,
    });
}
