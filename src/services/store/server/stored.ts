import type { HiddenBytes } from '../../../core/buffer/hidden-bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { appendElements } from '../../../core/device/span.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import type { Variable } from '../../../core/tensor/variable.js';
import { crcOf } from '../checksum.js';
import { infoOf, valuesOf, withRowIds, type ModelTensor, type TensorInfo } from '../manifest.js';
import type { Cost, StoreBudget } from './budget.js';

/** A pushed tensor, until something needs it as a variable. */
export interface HiddenTensor {
  readonly kind: 'hidden';
  readonly info: TensorInfo;
  readonly bytes: HiddenBytes;
}

/** A variable in the store. Versions and readers share it, and its memory is reused when the last lets go. */
export class Stored {
  readonly name: string;
  /** An NCCL id is no tensor, and only Fluid's service sees one. It has no `info` and no `slice`. */
  readonly isTensor: boolean;
  /** Of a tensor's elements. */
  readonly byteLength: number;
  /** The CRC32C of those, if that is known. */
  crc32c: number | undefined;
  /** The first version that was saved with it, by which later ones share it again when they are loaded. */
  savedIn: number | undefined;
  readonly #budget: StoreBudget;
  readonly #cost: Cost;
  #value: Variable | HiddenTensor;
  #references = 1;
  #exposed = false;

  /** It takes the value, and a cost that has been charged. The caller holds its first reference. */
  constructor(name: string, value: Variable | HiddenTensor, budget: StoreBudget, cost: Cost) {
    this.name = name;
    this.isTensor = value.kind !== 'nccl-id';
    this.byteLength =
      value.kind === 'nccl-id' ? 0 : (value.kind === 'hidden' ? value.info : valuesOf(value)).byteLength;
    this.#value = value;
    this.#budget = budget;
    this.#cost = cost;
  }

  get variable(): Variable {
    const value = this.#value;
    if (value.kind !== 'hidden') return value;
    return (this.#value = withRowIds(Tensor.adopt(value.info, value.bytes.reveal()), value.info));
  }

  get info(): TensorInfo {
    return this.#value.kind === 'hidden' ? this.#value.info : infoOf(this.name, this.#value as ModelTensor);
  }

  /** What one `release` would give back to the budget. */
  get freedByRelease(): Cost | undefined {
    return this.#references === 1 ? this.#cost : undefined;
  }

  /** Refers to some of the elements. It is the caller's to dispose of. */
  slice(start: number, end: number): IOBuf {
    const value = this.#value;
    if (value.kind === 'hidden') return value.bytes.slice(start, end);
    return appendElements(new IOBuf(), valuesOf(value as ModelTensor).elements.subarray(start, end));
  }

  /** For the server's own program, which may change it and go on using it. So it is never disposed of. */
  expose(): Variable {
    this.#exposed = true;
    this.crc32c = undefined;
    return this.variable;
  }

  async checksum(): Promise<number> {
    const crc = this.crc32c ?? (await crcOf(this.slice(0, this.byteLength)));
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
    if (!this.#exposed) (this.#value.kind === 'hidden' ? this.#value.bytes : this.#value).dispose();
  }
}
