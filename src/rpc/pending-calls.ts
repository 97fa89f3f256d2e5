import { performance } from 'node:perf_hooks';
import { TensorwireError } from '../base/errors.js';
import { timerDelay } from '../base/time.js';
import type { Call } from './call.js';
import { RpcCode } from './codes.js';

export function abortedError(signal: AbortSignal): TensorwireError {
  return new TensorwireError('ABORTED', 'the call was aborted', {
    rpcCode: RpcCode.ECANCELED,
    cause: signal.reason,
  });
}

/**
 * The calls that await a reply, with their deadlines and signals. They share one timer, and one listener for each
 * signal: a timer a call is a large part of a small call's cost, and Node warns at eleven listeners.
 */
export class PendingCalls {
  readonly #fail: (call: Call, error: TensorwireError) => void;
  readonly #calls = new Map<number, Call>();
  readonly #signals = new Map<AbortSignal, Set<Call>>();
  #timer: NodeJS.Timeout | undefined;
  #timerDue = Infinity;

  /** `fail` must `delete` the call. */
  constructor(fail: (call: Call, error: TensorwireError) => void) {
    this.#fail = fail;
  }

  get size(): number {
    return this.#calls.size;
  }

  get(id: number): Call | undefined {
    return this.#calls.get(id);
  }

  add(call: Call): void {
    this.#calls.set(call.id, call);
    if (call.deadline < this.#timerDue) this.#setTimer(call.deadline);
    if (call.signal === undefined) return;
    const calls = this.#signals.get(call.signal) ?? new Set();
    this.#signals.set(call.signal, calls.add(call));
    if (calls.size === 1) call.signal.addEventListener('abort', this.#onAbort);
  }

  /** False if the call had settled already. */
  delete(call: Call): boolean {
    if (!this.#calls.delete(call.id)) return false;
    const calls = call.signal && this.#signals.get(call.signal);
    if (call.signal && calls?.delete(call) && calls.size === 0) {
      this.#signals.delete(call.signal);
      call.signal.removeEventListener('abort', this.#onAbort);
    }
    return true;
  }

  failAll(errorFor: (call: Call) => TensorwireError): void {
    this.#setTimer(Infinity);
    for (const call of this.#calls.values()) this.#fail(call, errorFor(call));
  }

  readonly #onAbort = (event: Event): void => {
    const signal = event.target as AbortSignal;
    for (const call of this.#signals.get(signal) ?? []) this.#fail(call, abortedError(signal));
  };

  #setTimer(due: number): void {
    clearTimeout(this.#timer);
    this.#timerDue = due;
    if (due === Infinity) return;
    // The connection keeps the process running while calls wait, so the timer need not.
    this.#timer = setTimeout(this.#expire, timerDelay(due - performance.now())).unref();
  }

  readonly #expire = (): void => {
    const now = performance.now();
    let next = Infinity;
    for (const call of this.#calls.values()) {
      if (call.deadline > now) {
        next = Math.min(next, call.deadline);
        continue;
      }
      const details = { field: 'timeoutMs', limit: call.timeoutMs, rpcCode: RpcCode.ERPCTIMEDOUT };
      this.#fail(
        call,
        new TensorwireError('TIMEOUT', `no reply within ${call.timeoutMs} ms (timeoutMs)`, details),
      );
    }
    this.#setTimer(next);
  };
}
