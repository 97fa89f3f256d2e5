import { ignore } from '../../core/abort.js';

/** Runs the tasks of one key one after another, in the order in which they were given. */
export class Turns {
  readonly #last = new Map<string, Promise<unknown>>();

  take<T>(key: string, task: () => Promise<T>): Promise<T> {
    const result = this.#last.get(key)?.then(task) ?? task();
    const last: Promise<unknown> = result
      .then(ignore, ignore)
      .then(() => this.#last.get(key) === last && this.#last.delete(key));
    this.#last.set(key, last);
    return result;
  }

  async idle(): Promise<void> {
    while (this.#last.size > 0) await Promise.all(this.#last.values());
  }
}
