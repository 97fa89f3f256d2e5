import { toVariable, type Variable, type VariableLike } from '../../core/tensor/variable.js';
import { checkName } from '../../schema/payload/paced-fields.js';
import { DEFAULT_MODEL } from '../store/manifest.js';
import { NO_COST } from '../store/server/budget.js';
import type { Models } from '../store/server/models.js';
import { Stored } from '../store/server/stored.js';

const NONE: ReadonlyMap<string, Stored> = new Map();

/** The variables of a `VariableServer`, by name. It never disposes of one that you gave to `set` or took with `get`. */
export class VariableStore {
  readonly #models: Models;

  /** @internal */
  constructor(models: Models) {
    this.#models = models;
  }

  /** The number of variables that are stored. */
  get size(): number {
    return this.#variables.size;
  }

  /** Returns the names of all the stored variables. */
  names(): string[] {
    return [...this.#variables.keys()];
  }

  /** Returns whether a variable of this name is stored. */
  has(name: string): boolean {
    return this.#variables.has(name);
  }

  /** Returns the stored variable itself, not a copy. A later push replaces it in the store and leaves it unchanged. */
  get(name: string): Variable | undefined {
    return this.#variables.get(name)?.expose();
  }

  /** Stores a variable with no copy, replacing any of that name. Fetches are sent straight from its memory. */
  set(name: string, variable: VariableLike): this {
    const stored = new Stored(checkName('name', name), toVariable(variable), this.#models.budget, NO_COST);
    stored.expose();
    this.#models.editVariables((version) => {
      version.set(stored);
    });
    return this;
  }

  /** Removes a variable, and returns whether there was one. */
  delete(name: string): boolean {
    if (!this.has(name)) return false;
    this.#models.editVariables((version) => {
      version.delete(name);
    });
    return true;
  }

  /** Removes every variable. */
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
