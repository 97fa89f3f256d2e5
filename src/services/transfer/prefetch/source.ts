export interface SourceContext {
  /** This source's place among `count`, for taking its own share of the work. */
  readonly index: number;
  readonly count: number;
  /** From 0. */
  readonly epoch: number;
  /** 32 bits, derived from the prefetcher's seed, the epoch and the index. */
  readonly seed: number;
  /** Fires when the epoch is over for this source. */
  readonly signal: AbortSignal;
}

type Items<T> = AsyncIterable<T> | Iterable<T>;

/** Gives one epoch's items: a generator function, usually. It is asked for one item at a time. */
export type SourceFunction<T = unknown> = (context: SourceContext) => Items<T> | Promise<Items<T>>;

/** A source with something to free. */
export interface ManagedSource<T = unknown> {
  readonly items: SourceFunction<T>;
  /** Gets each item that was fetched and will not be yielded. */
  readonly discard?: (item: T) => void;
  /** Runs once, at `terminate`. The signal fires when its time is up. */
  readonly close?: (signal: AbortSignal) => void | Promise<void>;
}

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
