import { toVariable, type Variable, type VariableLike } from '../../core/tensor/variable.js';
import { checkName } from '../../schema/payload/paced-fields.js';
import type { StoreBudget } from './store-budget.js';

interface Entry {
  readonly variable: Variable;
  /** Nobody but the store has seen it, so its memory can be reused as soon as it is replaced. */
  private: boolean;
}

/** A server's variables by name. It never disposes of one that it was given by `set` or gave out by `get`. */
export class VariableStore {
  readonly #entries = new Map<string, Entry>();
  readonly #budget: StoreBudget;

  /** @internal */
  constructor(budget: StoreBudget) {
    this.#budget = budget;
  }

  get size(): number {
    return this.#entries.size;
  }

  names(): string[] {
    return [...this.#entries.keys()];
  }

  has(name: string): boolean {
    return this.#entries.has(name);
  }

  /** The stored variable itself, not a copy. A later push replaces it in the store and leaves it unchanged. */
  get(name: string): Variable | undefined {
    const entry = this.#entries.get(name);
    if (entry) entry.private = false;
    return entry?.variable;
  }

  /** Shares the variable: fetches are written straight from its memory. */
  set(name: string, variable: VariableLike): this {
    this.#replace(checkName('name', name), { variable: toVariable(variable), private: false });
    this.#budget.forget(name);
    return this;
  }

  delete(name: string): boolean {
    this.#release(name);
    this.#budget.forget(name);
    return this.#entries.delete(name);
  }

  clear(): void {
    for (const name of this.names()) this.delete(name);
  }

  /** @internal Takes a variable that has just been received. Throws if there is no room for it. */
  adopt(name: string, variable: Variable): void {
    this.#budget.admit(name, variable);
    this.#replace(name, { variable, private: true });
  }

  /** @internal For encoding a reply, whose IOBuf holds pool memory even if the variable is then disposed of. */
  peek(name: string): Variable | undefined {
    return this.#entries.get(name)?.variable;
  }

  #replace(name: string, entry: Entry): void {
    this.#release(name);
    this.#entries.set(name, entry);
  }

  #release(name: string): void {
    const entry = this.#entries.get(name);
    if (entry?.private) entry.variable.dispose();
  }
}
