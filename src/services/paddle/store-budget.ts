import { totalmem } from 'node:os';
import { getHeapStatistics } from 'node:v8';
import { inContext, limitError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { offsetCount } from '../../core/tensor/lod.js';
import { variableBytes, type Variable } from '../../core/tensor/variable.js';
import { refusal } from '../../rpc/message-options.js';
import { checkLimit } from '../../rpc/server/options.js';

export interface StoreLimits {
  /** The most bytes of variables that peers may leave on the server: half of this machine's or container's memory. */
  readonly maxStoreBytes?: number;
}

/** About what a variable's objects take, whatever its size. */
const ENTRY_BYTES = 1024;

/** Counts what peers have stored. What the server's own program stores is its own affair. */
export class StoreBudget {
  readonly #maxBytes: number;
  /** Names and LoDs live on the heap, and running out of that ends the process. */
  readonly #maxHeapBytes = Math.floor(getHeapStatistics().heap_size_limit / 4);
  readonly #costs = new Map<string, { bytes: number; heapBytes: number }>();
  #bytes = 0;
  #heapBytes = 0;

  constructor({ maxStoreBytes }: StoreLimits) {
    const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
    this.#maxBytes = checkLimit('maxStoreBytes', maxStoreBytes ?? Math.floor(memory / 2));
  }

  /** Counts the variable in place of any of that name. If there is no room, it throws, and disposes of the variable. */
  admit(name: string, variable: Variable): void {
    const heapBytes =
      ENTRY_BYTES + 2 * name.length + (variable.kind === 'dense' ? 8 * offsetCount(variable.lod) : 0);
    const bytes = heapBytes + variableBytes(variable);
    const old = this.#costs.get(name);
    const [total, heap] = [
      this.#bytes - (old?.bytes ?? 0) + bytes,
      this.#heapBytes - (old?.heapBytes ?? 0) + heapBytes,
    ];
    if (total > this.#maxBytes || heap > this.#maxHeapBytes) {
      variable.dispose();
      const error =
        total > this.#maxBytes
          ? limitError("the store's size", total, this.#maxBytes, 'maxStoreBytes')
          : limitError("the heap for the store's names and LoDs", heap, this.#maxHeapBytes);
      throw refusal(RpcCode.EREQUEST, inContext('the store is full', error));
    }
    this.#costs.set(name, { bytes, heapBytes });
    [this.#bytes, this.#heapBytes] = [total, heap];
  }

  forget(name: string): void {
    const { bytes = 0, heapBytes = 0 } = this.#costs.get(name) ?? {};
    this.#costs.delete(name);
    this.#bytes -= bytes;
    this.#heapBytes -= heapBytes;
  }
}
