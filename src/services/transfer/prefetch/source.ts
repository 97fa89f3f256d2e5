/** What a source is told at the start of each epoch. */
export interface SourceContext {
  /** This source's index among the prefetcher's sources, for taking its own share of the work. */
  readonly index: number;
  /** The number of sources that the prefetcher has. */
  readonly count: number;
  /** The number of the epoch, counted from 0. */
  readonly epoch: number;
  /** A 32-bit seed for this source, derived from the prefetcher's seed, the epoch and the index. */
  readonly seed: number;
  /** Fires when the epoch is over for this source. */
  readonly signal: AbortSignal;
}

/** The items of one epoch, as a synchronous or asynchronous iterable. */
type Items<T> = AsyncIterable<T> | Iterable<T>;

/** Gives one epoch's items, and is usually a generator function. It is asked for one item at a time. */
export type SourceFunction<T = unknown> = (context: SourceContext) => Items<T> | Promise<Items<T>>;

/** A source that has something to free, such as a worker or a connection. */
export interface ManagedSource<T = unknown> {
  /** Gives one epoch's items. */
  readonly items: SourceFunction<T>;
  /** Receives each item that was fetched but will not be yielded, so that it can be freed. */
  readonly discard?: (item: T) => void;
  /** Frees the source. It runs once, at the prefetcher's `terminate`, and the signal fires when its time is up. */
  readonly close?: (signal: AbortSignal) => void | Promise<void>;
}

/** Where a prefetcher gets items: a function, or a source from `workerSource`, `processSource` or `pipeSource`. */
export type Source<T = unknown> = SourceFunction<T> | ManagedSource<T>;

export async function iteratorOf<T>(
  source: SourceFunction<T>,
  context: SourceContext,
): Promise<AsyncGenerator<T, void, void>> {
  const items = await source(context);
  return (async function* () {
    yield* items;
  })();
}
