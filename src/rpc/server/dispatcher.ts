import { performance } from 'node:perf_hooks';
import { ignore } from '../../core/abort.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import type { ServerConnection } from '../../protocol/server.js';
import { SERVER_END, SERVER_START, type CallEvent } from '../diagnostics.js';
import { isThenable } from './authentication.js';
import { checkNotBusy, ServerMemory } from './call-memory.js';
import { handlerError, replyError } from './faults.js';
import type { ServerSettings } from './options.js';
import type { Arrival, Responder } from './responder.js';
import { ServerCall, type ServerReply, type Session } from './server-call.js';
import { Services, type ServedMethod } from './services.js';

/** The connection that a call came on. */
export interface Origin extends Session {
  readonly responder: Responder;
  /** Its calls whose handlers have yet to finish. */
  readonly running: Set<ServerCall>;
  readonly connection: ServerConnection;
}

/** Gives the reason if the reply could not be sent. */
function sendReply(
  arrival: Arrival,
  { responder }: Origin,
  reply: ServerReply,
): TensorwireError | undefined | Promise<TensorwireError | undefined> {
  try {
    return responder.reply(arrival, reply)?.then(ignore, replyError);
  } catch (thrown) {
    return replyError(thrown);
  }
}

/** Runs a server's handlers, within its limits, and keeps count. */
export class Dispatcher {
  readonly services = new Services();
  readonly settings: ServerSettings;
  readonly memory: ServerMemory;
  running = 0;

  constructor(settings: ServerSettings) {
    this.settings = settings;
    this.memory = new ServerMemory(settings.maxConcurrentBytes);
  }

  /** Throws 2004 if there is no room for another call. */
  checkRoom(method: ServedMethod): void {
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
    const call = new ServerCall(payload, meta, arrival.streamCount, origin);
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
      origin.connection.onSessionChanged();
    });
  }

  #invoke(method: ServedMethod, call: ServerCall, index: number): ServerReply | Promise<ServerReply> {
    const interceptor = this.settings.interceptors[index];
    return interceptor
      ? interceptor(call, async () => this.#invoke(method, call, index + 1))
      : method.handle(call as ServerCall<never>);
  }

  #count(method: ServedMethod, change: number): void {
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
