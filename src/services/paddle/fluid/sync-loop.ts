import { ignore } from '../../../core/abort.js';
import { asError, inContext, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { timerDelay } from '../../../core/time.js';
import { refusal } from '../../../rpc/message-options.js';

interface Trainer {
  readonly id: number;
  /** Barriers of each kind that it has sent. They alternate, starting with a fetch barrier. */
  fetched: number;
  sent: number;
  done: boolean;
}

export const badRequest = (text: string): TensorwireError =>
  refusal(RpcCode.EREQUEST, new TensorwireError('MISMATCH', text));

/**
 * The phases of synchronous training. Paddle only counts barriers, so that one trainer's repeat passes for another's.
 * Here each trainer's are counted apart, and a phase ends when every trainer that is not done has passed it.
 */
export class SyncLoop {
  /** How many steps have been applied. */
  step = 0;
  #phase: 'fetch' | 'send' | 'optimize' = 'fetch';
  readonly #trainers: readonly Trainer[];
  readonly #timeoutMs: number;
  readonly #optimize: (trainers: readonly number[]) => Promise<void>;
  /** Each runs its call if the time for it has come, or fails it with the error given. */
  readonly #waiting = new Set<(error?: TensorwireError) => void>();
  #failure: TensorwireError | undefined;

  /** `optimize` gets the ids of the trainers that took part in the step. */
  constructor(trainers: number, timeoutMs: number, optimize: (trainers: readonly number[]) => Promise<void>) {
    this.#trainers = Array.from({ length: trainers }, (_, id) => ({ id, fetched: 0, sent: 0, done: false }));
    this.#timeoutMs = timeoutMs;
    this.#optimize = optimize;
  }

  /** Runs `action` once the parameters are those that follow the trainer's last send barrier. */
  whenFetching<T>(id: number, signal: AbortSignal, action: () => T): Promise<T> {
    const { sent, done } = this.#trainer(id);
    // Once it is done, or all are, there is no step of its own to wait for.
    const ready = (): boolean =>
      this.step >= sent &&
      (this.#phase === 'fetch' || (this.#phase === 'send' && (done || this.#active.length === 0)));
    return this.#when(ready, signal, action);
  }

  /** Runs `action` in the send phase that the trainer has yet to close. */
  whenSending<T>(id: number, signal: AbortSignal, action: () => T): Promise<T> {
    const { sent } = this.#live(id);
    return this.#when(() => this.#phase === 'send' && this.step === sent, signal, action);
  }

  /** Resolves once its phase has begun, without waiting for the other trainers. */
  barrier(kind: 'fetch' | 'send', id: number, signal: AbortSignal): Promise<void> {
    const trainer = this.#live(id);
    const { fetched, sent } = trainer;
    if ((kind === 'fetch') !== (fetched === sent)) {
      const other = kind === 'fetch' ? 'send' : 'fetch';
      throw badRequest(
        `trainer ${id} sent a ${kind} barrier where its ${other} barrier of step ${sent} is due, so it was not counted`,
      );
    }
    const reached = this.#when(() => this.step === sent && this.#phase === kind, signal, ignore);
    trainer[kind === 'fetch' ? 'fetched' : 'sent']++;
    this.#advance();
    return reached;
  }

  complete(id: number): void {
    this.#live(id).done = true;
    this.#advance();
  }

  /** The barriers that were counted for each of these were the other's. */
  swap(a: number, b: number): void {
    const [first, second] = [this.#trainers[a] as Trainer, this.#trainers[b] as Trainer];
    [first.fetched, second.fetched] = [second.fetched, first.fetched];
    [first.sent, second.sent] = [second.sent, first.sent];
  }

  /** Fails the calls that wait, and all later ones. */
  fail(error: TensorwireError): void {
    this.#failure ??= error;
    for (const attempt of this.#waiting) attempt(this.#failure);
  }

  get #active(): Trainer[] {
    return this.#trainers.filter(({ done }) => !done);
  }

  /** Those whose barrier the current phase lacks. */
  get #awaited(): Trainer[] {
    return this.#active.filter(
      (trainer) => trainer[this.#phase === 'fetch' ? 'fetched' : 'sent'] <= this.step,
    );
  }

  /** The server has checked the id. */
  #trainer(id: number): Trainer {
    if (this.#failure) throw this.#failure;
    return this.#trainers[id] as Trainer;
  }

  #live(id: number): Trainer {
    if (this.#trainer(id).done) throw badRequest(`trainer ${id} has said that it is complete`);
    return this.#trainer(id);
  }

  #advance(): void {
    // Calls run as their phase begins, before a barrier that came early can end it.
    for (const attempt of this.#waiting) attempt();
    if (this.#phase === 'optimize' || this.#awaited.length > 0) return;
    const senders = this.#trainers.filter(({ sent }) => sent > this.step).map(({ id }) => id);
    if (this.#phase === 'fetch') {
      this.#phase = 'send';
      this.#advance();
    } else if (senders.length > 0) {
      this.#phase = 'optimize';
      this.#optimize(senders).then(
        () => {
          this.step++;
          this.#phase = 'fetch';
          this.#advance();
        },
        (thrown: unknown) => {
          this.fail(inContext(`step ${this.step} failed`, asError(thrown), { rpcCode: RpcCode.EINTERNAL }));
        },
      );
    }
  }

  #overdue(): TensorwireError {
    const ids = this.#awaited.map(({ id }) => id).join(', ');
    const cause =
      this.#phase === 'optimize'
        ? 'the optimize function has not returned'
        : `there is no ${this.#phase} barrier from trainer ${ids}`;
    const text = `after ${this.#timeoutMs} ms (waitTimeoutMs) in step ${this.step}, ${cause}`;
    const details = { field: 'waitTimeoutMs', limit: this.#timeoutMs };
    return refusal(RpcCode.ERPCTIMEDOUT, new TensorwireError('TIMEOUT', text, details));
  }

  #when<T>(ready: () => boolean, signal: AbortSignal, action: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      const attempt = (error?: TensorwireError): void => {
        if ((!error && !ready()) || !this.#waiting.delete(attempt)) return;
        clearTimeout(timer);
        try {
          if (error) throw error;
          resolve(action());
        } catch (thrown) {
          reject(asError(thrown));
        }
      };
      const timer =
        this.#timeoutMs < Infinity
          ? setTimeout(() => {
              attempt(this.#overdue());
            }, timerDelay(this.#timeoutMs)).unref()
          : undefined;
      signal.addEventListener('abort', () => {
        attempt(refusal(RpcCode.ECANCELED, new TensorwireError('ABORTED', 'the trainer has gone')));
      });
      this.#waiting.add(attempt);
      attempt();
    });
  }
}
