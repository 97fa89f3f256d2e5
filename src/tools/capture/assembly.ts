import { fieldError } from '../../core/errors.js';
import { Tensor } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import { withRowIds, type ModelTensor, type TensorInfo } from '../../services/store/manifest.js';

/** A tensor whose ranges come in any order, and some twice. It holds only those, whatever size it is said to have. */
export class Assembly {
  readonly info: TensorInfo;
  /** By offset. */
  readonly #pieces = new Map<number, Uint8Array>();
  /** Every byte before this has come. */
  #filled = 0;

  constructor(info: TensorInfo) {
    this.info = info;
  }

  get pieces(): number {
    return this.#pieces.size;
  }

  get whole(): boolean {
    return this.#filled === this.info.byteLength;
  }

  /** Says whether it kept the bytes, which must be at least one. As in the store, the first to come stand. */
  add(offset: number, bytes: Uint8Array): boolean {
    const { name, byteLength } = this.info;
    if (offset < 0 || offset + bytes.length > byteLength) {
      const rule = `${bytes.length} bytes from there are not among the ${byteLength} of ${show(name)}`;
      throw fieldError('BAD_VARIABLE', 'offset', offset, rule, byteLength);
    }
    const start = Math.max(offset, this.#filled);
    if (start >= offset + bytes.length || this.#pieces.has(start)) return false;
    this.#pieces.set(start, bytes.subarray(start - offset));
    for (let next; (next = this.#pieces.get(this.#filled));) this.#filled += next.length;
    return true;
  }

  /** Once it is whole. */
  tensor(): ModelTensor {
    const values = Tensor.allocate(this.info, this.#filled, 'any', 'cpu');
    for (let at = 0, next; (next = this.#pieces.get(at)); at += next.length) values.bytes.set(next, at);
    return withRowIds(values, this.info);
  }
}
