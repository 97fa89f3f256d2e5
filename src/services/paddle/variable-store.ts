import { toVariable, type Variable, type VariableLike } from '../../core/tensor/variable.js';
import { checkName } from '../../schema/payload/paced-fields.js';
import { DEFAULT_MODEL } from '../store/manifest.js';
import { NO_COST } from '../store/server/budget.js';
import type { Models } from '../store/server/models.js';
import { Stored } from '../store/server/stored.js';

const NONE: ReadonlyMap<string, Stored> = new Map();

/**
 * A server's variables by name, which are the latest version of the default model. It never disposes of one that it was
 * given by `set` or gave out by `get`.
 */
export class VariableStore {
  readonly #models: Models;

  /** @internal */
  constructor(models: Models) {
    this.#models = models;
  }

  get size(): number {
    return this.#variables.size;
  }

  names(): string[] {
    return [...this.#variables.keys()];
  }

  has(name: string): boolean {
    return this.#variables.has(name);
  }

  /** The stored variable itself, not a copy. A later push replaces it in the store and leaves it unchanged. */
  get(name: string): Variable | undefined {
    return this.#variables.get(name)?.expose();
  }

  /** Shares the variable: fetches are written straight from its memory. */
  set(name: string, variable: VariableLike): this {
    const stored = new Stored(checkName('name', name), toVariable(variable), this.#models.budget, NO_COST);
    stored.expose();
    this.#models.editVariables((version) => {
      version.set(stored);
    });
    return this;
  }

  delete(name: string): boolean {
    if (!this.has(name)) return false;
    this.#models.editVariables((version) => {
      version.delete(name);
    });
    return true;
  }

  clear(): void {
    for (const name of this.names()) this.delete(name);
  }

  /** @internal For encoding a reply, whose IOBuf holds pool memory even if the variable is then disposed of. */
  peek(name: string): Variable | undefined {
    return this.#variables.get(name)?.variable;
  }

  get #variables(): ReadonlyMap<string, Stored> {
    return this.#models.latest(DEFAULT_MODEL)?.variables ?? NONE;
  }
}
