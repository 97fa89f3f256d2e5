import { createHash } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { ignore, unlessAborted } from '../../../core/abort.js';
import {
  checkBoolean,
  checkCount,
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  invalid,
  isList,
} from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { timerDelay } from '../../../core/time.js';
import type { ManagedSource, Source } from './source.js';
import { SourceQueue, type SourceQueueSettings } from './source-queue.js';

/** The options of `prefetch`. */
export interface PrefetchOptions {
  /** The number of items that each source may be ahead of the loop. The default is 1. */
  readonly depth?: number;
  /** Whether sources take turns, as by default. With false, items come as they are ready, so a slow source delays no other. */
  readonly ordered?: boolean;
  /** The number from which each source's seed is derived. The default is 0. */
  readonly seed?: number;
  /** The milliseconds that a source may take over one item before it fails with `TIMEOUT`. The default is no limit. */
  readonly timeoutMs?: number;
}

/** What a prefetcher is doing. It is `idle` before the first epoch and between epochs. */
export type PrefetchState = 'idle' | 'running' | 'paused' | 'terminated';

const DONE = { done: true, value: undefined } as const;

function managed<T>(source: Source<T>, index: number): ManagedSource<T> {
  const whole = typeof source === 'function' ? { items: source } : source;
  checkFunction(`sources[${index}]`, (whole as Partial<ManagedSource<T>> | null)?.items);
  return whole;
}

/**
 * Fetches from all its sources at once, and yields their items in turn. Each `for await` is an epoch, unless it goes on
 * from a pause. An epoch ends when every source has ended, when one's exception is thrown, or when you leave the loop.
 */
export class Prefetcher<T> implements AsyncIterable<T> {
  readonly #sources: readonly ManagedSource<T>[];
  readonly #ordered: boolean;
  readonly #settings: SourceQueueSettings;
  #seed: number;
  #epoch = 0;
  /** This epoch's, if one is under way; and of them, those that have not ended, with the next in turn first. */
  #queues: readonly SourceQueue<T>[] | undefined;
  #turns: SourceQueue<T>[] = [];
  /** By source, the ending of its last epoch. */
  #endings: (Promise<void> | undefined)[] = [];
  #paused = false;
  #limit = Infinity;
  #yielded = 0;
  #arrivals = 0;
  #waiters: (() => void)[] = [];
  #terminating: Promise<void> | undefined;

  /** @internal */
  constructor(sources: readonly Source<T>[], options: PrefetchOptions) {
    if (!isList(sources)) throw invalid('sources', sources, 'it must be an array');
    checkObject('options', options);
    const { depth = 1, ordered = true, seed = 0, timeoutMs = Infinity } = options;
    this.#sources = sources.map(managed);
    this.#ordered = checkBoolean('ordered', ordered);
    this.#seed = checkInteger('seed', seed);
    this.#settings = {
      depth: checkInteger('depth', depth, 1),
      timeoutMs: checkDuration('timeoutMs', timeoutMs),
      paused: () => this.#paused,
      onArrival: () => (this.#wake(), ++this.#arrivals),
    };
  }

  /** What the prefetcher is doing. After a loop has ended, this tells a pause from the end of the epoch. */
  get state(): PrefetchState {
    return this.#terminating ? 'terminated' : this.#paused ? 'paused' : this.#queues ? 'running' : 'idle';
  }

  /** Yields the items of a new epoch, or the rest of one that was paused and resumed. */
  [Symbol.asyncIterator](): AsyncIterator<T, undefined> {
    let queues: readonly SourceQueue<T>[] | undefined;
    let over = false;
    let last: Promise<unknown> = Promise.resolve();
    const step = async (): Promise<IteratorResult<T, undefined>> => {
      if (over) return DONE;
      over = true;
      this.#checkAlive();
      if (this.#paused) return DONE;
      const result = await this.#take((queues ??= this.#queues ?? this.#begin()));
      over = result.done ?? false;
      return result;
    };
    return {
      next() {
        const result = last.then(step);
        last = result.catch(ignore);
        return result;
      },
      return: () => {
        if (queues && queues === this.#queues && !this.#paused) this.#endEpoch();
        over = true;
        return Promise.resolve(DONE);
      },
    };
  }

  /** Ends the running loop without losing any item, and stops fetching. It resolves once no source is at work. */
  async pause(): Promise<void> {
    this.#checkAlive();
    this.#paused = true;
    this.#wake();
    while (this.state === 'paused' && this.#queues?.some((queue) => queue.asking !== undefined))
      await this.#change();
  }

  /** Ends a pause, so that the next loop goes on where the last one stopped, for up to another `limit` items. */
  resume(): void {
    this.#checkAlive();
    if (this.#paused) this.#yielded = 0;
    this.#paused = false;
    for (const queue of this.#turns) queue.fill();
    this.#wake();
  }

  /** Pauses after every `count` items, counted from the start of an epoch or from `resume`. No argument removes the limit. */
  limit(count = Infinity): void {
    this.#limit = checkCount('count', count);
  }

  /** Ends the epoch and any pause, and resolves once every source has stopped. */
  async reset(
    options: {
      /** Replaces the prefetcher's seed, and starts again from epoch 0. */
      readonly seed?: number;
    } = {},
  ): Promise<void> {
    this.#checkAlive();
    checkObject('options', options);
    if (options.seed !== undefined) [this.#seed, this.#epoch] = [checkInteger('seed', options.seed), 0];
    this.#paused = false;
    this.#endEpoch();
    const endings = this.#endings;
    // A failure is reported here, and so not again in the next epoch.
    this.#endings = endings.map((ending) => ending?.catch(ignore));
    await Promise.all(endings.map(async (ending) => ending));
  }

  /** Ends the epoch and frees the sources for good, stopping their workers and processes. */
  async terminate(
    options: {
      /** The milliseconds that workers and processes get before they are killed. The default is 5 s. */
      readonly graceMs?: number;
    } = {},
  ): Promise<void> {
    checkObject('options', options);
    const graceMs = checkInteger('graceMs', options.graceMs ?? 5000);
    await (this.#terminating ??= this.#close(graceMs));
  }

  /** Calls `terminate` at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.terminate();
  }

  #checkAlive(): void {
    if (this.#terminating) throw new TensorwireError('CLOSED', 'the prefetcher was terminated');
  }

  #begin(): readonly SourceQueue<T>[] {
    const [epoch, count] = [this.#epoch++, this.#sources.length];
    this.#queues = this.#sources.map((source, index) => {
      const seed = createHash('sha256').update([this.#seed, epoch, index].join()).digest().readUInt32LE();
      return new SourceQueue(source, { index, count, epoch, seed }, this.#settings, this.#endings[index]);
    });
    this.#turns = [...this.#queues];
    this.#yielded = 0;
    for (const queue of this.#queues) queue.fill();
    return this.#queues;
  }

  #endEpoch(): void {
    if (this.#queues) this.#endings = this.#queues.map((queue) => queue.end());
    for (const ending of this.#endings) ending?.catch(ignore);
    this.#queues = undefined;
    this.#turns = [];
    this.#wake();
  }

  /** The queue whose outcome is next, if that has come. */
  #due(): SourceQueue<T> | undefined {
    const arrival = (queue: SourceQueue<T> | undefined): number => queue?.outcomes[0]?.arrival ?? Infinity;
    let [due] = this.#turns;
    if (!this.#ordered) for (const queue of this.#turns) if (arrival(queue) < arrival(due)) due = queue;
    return arrival(due) < Infinity ? due : undefined;
  }

  async #take(queues: readonly SourceQueue<T>[]): Promise<IteratorResult<T, undefined>> {
    while (queues === this.#queues && this.#turns.length > 0) {
      if (this.#yielded >= this.#limit) this.#paused = true;
      if (this.#paused) return DONE;
      const queue = this.#due();
      const outcome = queue?.outcomes.shift();
      if (queue === undefined || outcome === undefined) {
        await this.#change();
        continue;
      }
      this.#turns.splice(this.#turns.indexOf(queue), 1);
      if (outcome.kind === 'end') continue;
      if (outcome.kind === 'error') {
        this.#endEpoch();
        throw outcome.thrown;
      }
      this.#turns.push(queue);
      this.#yielded++;
      queue.fill();
      return { done: false, value: outcome.item };
    }
    if (queues === this.#queues) this.#endEpoch();
    this.#checkAlive();
    return DONE;
  }

  #change(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  #wake(): void {
    for (const resolve of this.#waiters.splice(0)) resolve();
  }

  async #close(graceMs: number): Promise<void> {
    this.#endEpoch();
    const overdue = new AbortController();
    const { signal } = overdue;
    setMaxListeners(0, signal);
    const timer = setTimeout(overdue.abort.bind(overdue), timerDelay(graceMs));
    const closings = this.#sources.map(async (source, index) => {
      await unlessAborted('the wait', this.#endings[index] ?? Promise.resolve(), signal).catch(ignore);
      await source.close?.(signal);
    });
    await Promise.allSettled(closings);
    clearTimeout(timer);
    await Promise.all(closings);
  }
}

/** Makes an async iterable that fetches items from several sources ahead of your loop. It starts with the first loop. */
export function prefetch<T>(sources: readonly Source<T>[], options: PrefetchOptions = {}): Prefetcher<T> {
  return new Prefetcher(sources, options);
}
