import { IOBuf } from '../../../core/buffer/iobuf.js';
import { appendElements } from '../../../core/device/span.js';
import type { Variable } from '../../../core/tensor/variable.js';
import { crcOf } from '../checksum.js';
import { valuesOf, type ModelTensor } from '../manifest.js';
import type { Cost, StoreBudget } from './budget.js';

/** A variable in the store. Versions and readers share it, and its memory is reused when the last lets go. */
export class Stored<V extends Variable = Variable> {
  readonly name: string;
  readonly variable: V;
  /** The CRC32C of its elements, if that is known. */
  crc32c: number | undefined;
  /** The first version that was saved with it, by which later ones share it again when they are loaded. */
  savedIn: number | undefined;
  readonly #budget: StoreBudget;
  readonly #cost: Cost;
  #references = 1;
  #exposed = false;

  /** It takes the variable, and a cost that has been charged. The caller holds its first reference. */
  constructor(name: string, variable: V, budget: StoreBudget, cost: Cost) {
    this.name = name;
    this.variable = variable;
    this.#budget = budget;
    this.#cost = cost;
  }

  /** What one `release` would give back to the budget. */
  get freedByRelease(): Cost | undefined {
    return this.#references === 1 ? this.#cost : undefined;
  }

  /** An NCCL id is no tensor, and only Fluid's service sees one. */
  isTensor(): this is Stored<ModelTensor> {
    return this.variable.kind !== 'nccl-id';
  }

  /** For the server's own program, which may change it and go on using it. So it is never disposed of. */
  expose(): V {
    this.#exposed = true;
    this.crc32c = undefined;
    return this.variable;
  }

  async checksum(this: Stored<ModelTensor>): Promise<number> {
    const crc = this.crc32c ?? (await crcOf(appendElements(new IOBuf(), valuesOf(this.variable).elements)));
    if (!this.#exposed) this.crc32c = crc;
    return crc;
  }

  retain(): this {
    this.#references++;
    return this;
  }

  release(): void {
    if (--this.#references > 0) return;
    this.#budget.release(this.#cost);
    if (!this.#exposed) this.variable.dispose();
  }
}
