import { performance } from 'node:perf_hooks';
import { abortError } from '../../core/abort.js';
import { LinkedList, type Link } from '../../core/collections.js';
import type { TensorwireError } from '../../core/errors.js';
import { timerDelay } from '../../core/time.js';

export interface Pending {
  /** On the clock of `performance.now()`. */
  readonly deadline: number;
  readonly signal: AbortSignal | undefined;
  /** The channel that it was made on. */
  readonly channel: { readonly closed: boolean };
  /** Its place among the deadlines. */
  link: Link<Pending> | undefined;
  /** Both must `delete` it. */
  expire(): void;
  fail(error: TensorwireError): void;
}

/**
 * The calls that have not settled, with their deadlines and signals. They share one timer, and one listener for each
 * signal: a timer a call is a large part of a small call's cost, and Node warns at eleven listeners.
 */
export class Deadlines {
  readonly #calls = new LinkedList<Pending>();
  readonly #signals = new Map<AbortSignal, Set<Pending>>();
  #timer: NodeJS.Timeout | undefined;
  #timerDue = Infinity;

  add(call: Pending): void {
    call.link = this.#calls.push(call);
    if (call.deadline < this.#timerDue) this.#setTimer(call.deadline);
    if (call.signal === undefined) return;
    const calls = this.#signals.get(call.signal) ?? new Set();
    this.#signals.set(call.signal, calls.add(call));
    if (calls.size === 1) call.signal.addEventListener('abort', this.#onAbort);
  }

  /** False if the call had settled already. */
  delete(call: Pending): boolean {
    if (call.link === undefined) return false;
    this.#calls.remove(call.link);
    call.link = undefined;
    const calls = call.signal && this.#signals.get(call.signal);
    if (call.signal && calls?.delete(call) && calls.size === 0) {
      this.#signals.delete(call.signal);
      call.signal.removeEventListener('abort', this.#onAbort);
    }
    return true;
  }

  /** Fails the calls whose channel has been closed, and sets the timer for those that remain. */
  failClosed(error: TensorwireError): void {
    for (const call of this.#calls.values()) if (call.channel.closed) call.fail(error);
    this.#expire();
  }

  readonly #onAbort = (event: Event): void => {
    const signal = event.target as AbortSignal;
    for (const call of this.#signals.get(signal) ?? []) call.fail(abortError('the call', signal));
  };

  #setTimer(due: number): void {
    clearTimeout(this.#timer);
    this.#timerDue = due;
    if (due === Infinity) return;
    // Whatever a call waits for keeps the process running, so the timer need not.
    this.#timer = setTimeout(this.#expire, timerDelay(due - performance.now())).unref();
  }

  readonly #expire = (): void => {
    const now = performance.now();
    let next = Infinity;
    for (const call of this.#calls.values()) {
      if (call.deadline > now) next = Math.min(next, call.deadline);
      else call.expire();
    }
    this.#setTimer(next);
  };
}
