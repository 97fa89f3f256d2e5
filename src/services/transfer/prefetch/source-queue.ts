import { ignore } from '../../../core/abort.js';
import { TensorwireError } from '../../../core/errors.js';
import { timerDelay } from '../../../core/time.js';
import { iteratorOf, type ManagedSource, type SourceContext } from './source.js';

export type Outcome<T> =
  | { readonly kind: 'item'; readonly item: T }
  | { readonly kind: 'end' }
  | { readonly kind: 'error'; readonly thrown: unknown };

export interface SourceQueueSettings {
  readonly depth: number;
  readonly timeoutMs: number;
  /** Whether no more may be asked for now. */
  paused(): boolean;
  /** Something has come. Returns its place in the order of arrival. */
  onArrival(): number;
}

/** One source in one epoch. It has at most one request outstanding, and keeps the answers in order. */
export class SourceQueue<T> {
  readonly outcomes: (Outcome<T> & { readonly arrival: number })[] = [];
  /** The outstanding request. It never rejects. */
  asking: Promise<void> | undefined;
  readonly #source: ManagedSource<T>;
  readonly #settings: SourceQueueSettings;
  readonly #context: SourceContext;
  readonly #over = new AbortController();
  readonly #previous: Promise<void> | undefined;
  #iterator: Promise<AsyncGenerator<T, void, void>> | undefined;
  #finished = false;
  #timer: NodeJS.Timeout | undefined;

  /** The source is not started until `previous`, its last epoch's ending, has resolved; a rejection is its first outcome. */
  constructor(
    source: ManagedSource<T>,
    context: Omit<SourceContext, 'signal'>,
    settings: SourceQueueSettings,
    previous: Promise<void> | undefined,
  ) {
    this.#source = source;
    this.#context = { ...context, signal: this.#over.signal };
    this.#settings = settings;
    this.#previous = previous;
  }

  /** Asks for another item, if there is room for it. */
  fill(): void {
    const { depth, timeoutMs } = this.#settings;
    if (this.asking || this.#finished || this.outcomes.length >= depth || this.#settings.paused()) return;
    this.asking = new Promise((resolve) => {
      const settle = (outcome: Outcome<T>): void => {
        this.#accept(outcome);
        resolve();
      };
      if (timeoutMs < Infinity)
        this.#timer = setTimeout(() => {
          settle({ kind: 'error', thrown: this.#timeout() });
        }, timerDelay(timeoutMs));
      void this.#next().then(settle);
    });
  }

  /** Drops what has been fetched, and what is still to come. Settles when the source has finished its epoch. */
  async end(): Promise<void> {
    this.#finished = true;
    clearTimeout(this.#timer);
    for (const outcome of this.outcomes.splice(0)) this.#discard(outcome);
    this.#over.abort();
    if (this.#iterator === undefined) return this.#previous;
    await (await this.#iterator.catch(ignore))?.return();
  }

  async #next(): Promise<Outcome<T>> {
    this.#iterator ??= (this.#previous ?? Promise.resolve()).then(() => {
      this.#over.signal.throwIfAborted();
      return iteratorOf(this.#source.items, this.#context);
    });
    try {
      const step = await (await this.#iterator).next();
      return step.done ? { kind: 'end' } : { kind: 'item', item: step.value };
    } catch (thrown) {
      return { kind: 'error', thrown };
    }
  }

  #accept(outcome: Outcome<T>): void {
    clearTimeout(this.#timer);
    this.asking = undefined;
    if (this.#finished) {
      this.#discard(outcome);
      return;
    }
    this.#finished = outcome.kind !== 'item';
    this.outcomes.push({ ...outcome, arrival: this.#settings.onArrival() });
    this.fill();
  }

  #discard(outcome: Outcome<T>): void {
    if (outcome.kind === 'item') this.#source.discard?.(outcome.item);
  }

  #timeout(): TensorwireError {
    const limit = this.#settings.timeoutMs;
    return new TensorwireError(
      'TIMEOUT',
      `source ${this.#context.index} gave nothing within ${limit} ms (timeoutMs)`,
      { field: 'timeoutMs', limit },
    );
  }
}
