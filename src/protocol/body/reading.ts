// Reading is written as generators, and not as async functions, because most messages have come whole before they are
// read: those then cost no promise, each of which is dear while an AsyncLocalStorage is in use.

/** It yields a promise that is to be waited for, or undefined to go straight on. */
export type Reading<T = void> = Generator<Promise<unknown> | undefined, T, void>;

export function* settled<T>(value: T | Promise<T>): Reading<T> {
  if (!(value instanceof Promise)) return value;
  let result: T | undefined;
  yield value.then((given) => (result = given));
  return result as T;
}

/** Runs it to its end. */
export async function read<T>(reading: Reading<T>): Promise<T> {
  for (let step = reading.next(); ;) {
    if (step.done) return step.value;
    try {
      if (step.value) await step.value;
    } catch (thrown) {
      step = reading.throw(thrown);
      continue;
    }
    step = reading.next();
  }
}
