// A server's limits on its calls. Their memory is counted as decoded, which their size on the wire does not tell.
import { inContext, limitError } from '../../core/errors.js';
import { HEAP_LIMIT } from '../../core/heap.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { Account } from '../../schema/payload/filling.js';
import type { ServerSettings } from './options.js';
import type { ServedMethod } from './services.js';

/** Calls that hold no more than this have room of their own, so that large ones cannot shut them out. */
const SMALL_CALL = 64 * 1024;

/** The rest is left for handlers, their replies and the collector. */
const HEAP_FOR_LARGE_CALLS = Math.floor(HEAP_LIMIT / 4);
const HEAP_FOR_ALL_CALLS = Math.floor(HEAP_LIMIT / 3);

/** Of all this thread's servers, since they share its heap. */
let heapInUse = 0;

/** Throws 2004 if `value` is over `limit`. */
function checkNotBusy(field: string, value: number, limit: number, option?: string): void {
  if (value > limit)
    throw inContext('the server is busy', limitError(field, value, limit, option), {
      rpcCode: RpcCode.ELIMIT,
    });
}

/** All of a server's calls in progress. */
export class ServerLoad {
  running = 0;
  bytes = 0;
  readonly settings: ServerSettings;

  constructor(settings: ServerSettings) {
    this.settings = settings;
  }

  /** Throws 2004 if there is no room for another call. */
  checkCalls({ stats, maxConcurrency, open }: ServedMethod): void {
    if (this.running === 0 || open) return;
    checkNotBusy('the calls in progress', this.running + 1, this.settings.maxConcurrency, 'maxConcurrency');
    checkNotBusy("this method's calls in progress", stats.running + 1, maxConcurrency, 'maxConcurrency');
  }

  /** For a call that holds `own` already, and is always let in if it is alone. */
  checkBytes(own: number, more: number): void {
    const limit = this.settings.maxConcurrentBytes;
    if (this.bytes > own)
      checkNotBusy('the bytes of calls in progress', this.bytes + more, limit, 'maxConcurrentBytes');
  }
}

/** The memory of one call, from its first decoded byte until its handler is done. */
export class CallMemory implements Account {
  bytes = 0;
  #heapBytes = 0;
  readonly #server: ServerLoad;

  constructor(server: ServerLoad) {
    this.#server = server;
  }

  charge(bytes: number, heapBytes: number): void {
    if (bytes > 0) this.#server.checkBytes(this.bytes, bytes);
    if (heapBytes > 0 && heapInUse > this.#heapBytes) {
      const limit = this.#heapBytes + heapBytes > SMALL_CALL ? HEAP_FOR_LARGE_CALLS : HEAP_FOR_ALL_CALLS;
      checkNotBusy('the heap that calls in progress hold', heapInUse + heapBytes, limit);
    }
    this.bytes += bytes;
    this.#server.bytes += bytes;
    this.#heapBytes += heapBytes;
    heapInUse += heapBytes;
  }

  release(): void {
    this.charge(-this.bytes, -this.#heapBytes);
  }
}
