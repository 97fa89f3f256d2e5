import { HEAP_COST } from '../../../schema/payload/meter.js';
import { ENTRY_BYTES } from '../manifest.js';
import type { Cost } from './budget.js';
import type { Stored } from './stored.js';

/** A `VersionInfo` message. */
export interface Summary {
  readonly model: string;
  readonly version: number;
  readonly committedAt: number;
  readonly tensorCount: number;
  readonly byteLength: number;
}

/** What a version holds besides its tensors. */
export function versionCost(model: string, metadata: ReadonlyMap<string, string>, tensors: number): Cost {
  let heapBytes = ENTRY_BYTES + 2 * model.length + HEAP_COST.entry * tensors;
  for (const [key, value] of metadata)
    heapBytes += HEAP_COST.entry + 2 * (HEAP_COST.string + key.length + value.length);
  return { bytes: heapBytes, heapBytes };
}

/** One version of a model. It has a reference to each of its variables. */
export class Version {
  readonly model: string;
  readonly metadata: ReadonlyMap<string, string>;
  number: number;
  committedAt = Date.now();
  /** False for one that single variables made. The next such write takes its place, so that they crowd no push out. */
  pushed = true;
  readonly #variables = new Map<string, Stored>();
  #tensorCount = 0;
  #byteLength = 0;

  constructor(model: string, number: number, metadata: ReadonlyMap<string, string>) {
    this.model = model;
    this.number = number;
    this.metadata = metadata;
  }

  get variables(): ReadonlyMap<string, Stored> {
    return this.#variables;
  }

  get summary(): Summary {
    const { model, number: version, committedAt } = this;
    return { model, version, committedAt, tensorCount: this.#tensorCount, byteLength: this.#byteLength };
  }

  /** It takes the caller's reference. A variable that is replaced keeps its place in the order. */
  set(stored: Stored): void {
    this.#drop(this.#variables.get(stored.name));
    this.#variables.set(stored.name, stored);
    this.#count(stored, 1);
  }

  delete(name: string): void {
    this.#drop(this.#variables.get(name));
    this.#variables.delete(name);
  }

  release(): void {
    for (const stored of this.#variables.values()) stored.release();
    this.#variables.clear();
  }

  #drop(stored: Stored | undefined): void {
    if (stored) this.#count(stored, -1);
    stored?.release();
  }

  #count(stored: Stored, sign: 1 | -1): void {
    if (!stored.isTensor) return;
    this.#tensorCount += sign;
    this.#byteLength += sign * stored.byteLength;
  }
}
