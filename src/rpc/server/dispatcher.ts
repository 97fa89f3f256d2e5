import { performance } from 'node:perf_hooks';
import { ignore } from '../../core/abort.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import type { Responder } from '../../protocol/baidu-std/responder.js';
import type { RpcMeta } from '../../protocol/baidu-std/wire/meta.js';
import { ReceiveBudget } from '../../protocol/receive-budget.js';
import type { Payload } from '../../schema/payload/raw.js';
import { SERVER_END, SERVER_START, type CallEvent } from '../diagnostics.js';
import { isThenable } from './authentication.js';
import { checkNotBusy, ServerMemory, type CallMemory } from './call-memory.js';
import { handlerError, replyError } from './faults.js';
import type { ServerSettings } from './options.js';
import { ServerCall, type ServerReply, type Session } from './server-call.js';
import { Services, type Method } from './services.js';

/** A call that has been read whole. */
export interface Arrival {
  readonly meta: RpcMeta;
  readonly method: Method;
  readonly payload: Partial<Payload<unknown>>;
  readonly memory: CallMemory;
}

/** The connection that a call came on. */
export interface Origin extends Session {
  readonly responder: Responder;
  /** Its calls whose handlers have yet to finish. */
  readonly running: Set<ServerCall>;
  onCallFinished(): void;
}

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
  readonly memory: ServerMemory;
  running = 0;

  constructor(settings: ServerSettings) {
    this.settings = settings;
    this.budget = new ReceiveBudget(settings.maxReceivingBytes);
    this.memory = new ServerMemory(settings.maxConcurrentBytes);
  }

  /** Throws 2004 if there is no room for another call. */
  checkRoom(method: Method): void {
    if (this.running === 0) return;
    checkNotBusy('the calls in progress', this.running + 1, this.settings.maxConcurrency, 'maxConcurrency');
    checkNotBusy(
      "this method's calls in progress",
      method.stats.running + 1,
      method.maxConcurrency,
      'maxConcurrency',
    );
  }

  /** Answers the call, now or when its handler is done. */
  run(arrival: Arrival, origin: Origin): void {
    const { meta, method, payload } = arrival;
    const call = new ServerCall(payload, meta, origin);
    let event: CallEvent | undefined;
    if (meta.request && (SERVER_START.hasSubscribers || SERVER_END.hasSubscribers))
      SERVER_START.publish((event = { ...meta.request, peer: origin.peer }));
    this.#count(method, 1);
    let result: ServerReply | PromiseLike<ServerReply>;
    try {
      result = this.#invoke(method, call, 0);
    } catch (thrown) {
      this.#finish(arrival, origin, call, event, handlerError(thrown, false));
      return;
    }
    const outcome = isThenable(result)
      ? Promise.resolve(result).then(
          (reply) => sendReply(arrival, origin, reply),
          (thrown: unknown) => handlerError(thrown, call.abandoned),
        )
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

  #count(method: Method, change: number): void {
    this.running += change;
    method.stats.running += change;
  }

  /** Never throws. */
  #finish(
    { meta, method, memory }: Arrival,
    { responder }: Origin,
    call: ServerCall,
    event: CallEvent | undefined,
    error: TensorwireError | undefined,
  ): void {
    this.#count(method, -1);
    memory.release();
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
