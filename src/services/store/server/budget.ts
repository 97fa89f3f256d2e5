import { totalmem } from 'node:os';
import { inContext, limitError } from '../../../core/errors.js';
import { HEAP_LIMIT } from '../../../core/heap.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { Lod } from '../../../core/tensor/lod.js';
import { variableBytes, type Variable } from '../../../core/tensor/variable.js';
import { refusal } from '../../../rpc/message-options.js';
import { heapBytesOf } from '../manifest.js';
import { checkLimit } from '../../../rpc/server/options.js';

/** The limit on what clients may store on a server. */
export interface StoreLimits {
  /** The most bytes that clients may store on the server. The default is half of the machine's or container's memory. */
  readonly maxStoreBytes?: number;
}

export interface Cost {
  readonly bytes: number;
  /** The part of `bytes` that is on the heap, where running out ends the process. */
  readonly heapBytes: number;
}

export const NO_COST: Cost = { bytes: 0, heapBytes: 0 };

export function tensorCost(name: string, lod: Lod, byteLength: number): Cost {
  const heapBytes = heapBytesOf(name, lod);
  return { bytes: heapBytes + byteLength, heapBytes };
}

/** Counts what peers have stored. What the server's own program stores is its own affair. */
export class StoreBudget {
  /** Frees something that is held only in case a peer comes back, and says whether there was any. */
  reclaim: () => boolean = () => false;
  readonly #maxBytes: number;
  readonly #maxHeapBytes: number;
  #bytes = 0;
  #heapBytes = 0;

  constructor({ maxStoreBytes }: StoreLimits, heapShare = 1 / 4) {
    const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
    this.#maxBytes = checkLimit('maxStoreBytes', maxStoreBytes ?? Math.floor(memory / 2));
    this.#maxHeapBytes = Math.floor(HEAP_LIMIT * heapShare);
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** Throws unless there is room for `cost` once `replaced` has gone. */
  check(cost: Cost, replaced = NO_COST): void {
    for (;;) {
      const total = this.#bytes + cost.bytes - replaced.bytes;
      const heap = this.#heapBytes + cost.heapBytes - replaced.heapBytes;
      if (total <= this.#maxBytes && heap <= this.#maxHeapBytes) return;
      const couldFit = cost.bytes <= this.#maxBytes && cost.heapBytes <= this.#maxHeapBytes;
      if (couldFit && this.reclaim()) continue;
      const error =
        total > this.#maxBytes
          ? limitError("the store's size", total, this.#maxBytes, 'maxStoreBytes')
          : limitError("the heap for the store's names and LoDs", heap, this.#maxHeapBytes);
      throw refusal(RpcCode.EREQUEST, inContext('the store is full', error));
    }
  }

  /** The caller is to release `replaced` next. */
  charge(cost: Cost, replaced?: Cost): Cost {
    this.check(cost, replaced);
    this.#bytes += cost.bytes;
    this.#heapBytes += cost.heapBytes;
    return cost;
  }

  /** As `charge`, for a variable that has arrived. If there is no room, it is disposed of. */
  admit(name: string, variable: Variable, replaced?: Cost): Cost {
    try {
      const lod = variable.kind === 'dense' ? variable.lod : [];
      return this.charge(tensorCost(name, lod, variableBytes(variable)), replaced);
    } catch (thrown) {
      variable.dispose();
      throw thrown;
    }
  }

  release({ bytes, heapBytes }: Cost = NO_COST): void {
    this.#bytes -= bytes;
    this.#heapBytes -= heapBytes;
  }
}
