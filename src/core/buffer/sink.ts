import { fieldError } from '../errors.js';
import type { Place } from './place.js';

/** Says where an attachment's bytes go. */
export interface Sink {
  /**
   * The next place to fill, whole; undefined when no more is expected; or a promise, after which to ask again. It is
   * asked at the start and whenever a place is full. Throwing or rejecting fails this frame only.
   */
  next(): Place | Promise<void> | undefined;
  /** Offers shared memory, already full, in place of the last place. It returns true if it has called `take`. */
  adopt?(take: () => Uint8Array): boolean;
  /** Once this is set, nothing more is written to its places, and the frame fails with it. */
  readonly revoked?: Error | undefined;
}

/** A sink of one place. */
export function sinkOf(place: Place): Sink {
  const places = [place];
  return { next: () => places.pop() };
}

/** A sink as a generator: it yields places to fill and promises to wait for. */
export type Steps<T = undefined> = Generator<Place | Promise<void>, T, void>;

export function* awaited<T>(value: T | Promise<T>): Steps<T> {
  if (!(value instanceof Promise)) return value;
  let result: T | undefined;
  yield value.then((settled) => void (result = settled));
  return result as T;
}

/** What a sink gives in order to have the rest of the bytes dropped. */
export const DROP: Place = new Uint8Array(1);

/** Runs the steps, and then the sink that they return. If they return none, the rest of the bytes are dropped. */
export function sinkFrom(steps: Steps<Sink | undefined>): Sink {
  let rest: Sink | undefined;
  return {
    next() {
      if (rest) return rest.next();
      const step = steps.next();
      if (!step.done) return step.value;
      rest = step.value ?? { next: () => DROP };
      return rest.next();
    },
    adopt: (take) => rest?.adopt?.(take) ?? false,
    get revoked() {
      return rest?.revoked;
    },
  };
}

/** Holds a sink to the attachment's size: no place runs past the end, and no bytes are left over. */
export function checkPlace(place: { readonly length: number } | undefined, remaining: number): void {
  const wanted = place?.length ?? 0;
  if (place === undefined ? remaining === 0 : wanted <= remaining) return;
  const rule = `the message describes ${wanted} more bytes`;
  throw fieldError('BAD_VARIABLE', 'the rest of the attachment', remaining, rule, wanted);
}
