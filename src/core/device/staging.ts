// The pinned chunks that all of a thread's transfers to and from GPUs share.
import { free } from '../buffer/pool.js';
import type { CudaDevice } from './device.js';
import { pinnedLater } from './pinned.js';

export const CHUNK_SIZE = 2 * 1024 * 1024;
/** For one transfer: enough to keep the copy and the socket both busy. */
export const CHUNKS_IN_FLIGHT = 4;
const MAX_CHUNKS = 16;
const EVICTION_MS = 5;

export interface Chunk {
  readonly bytes: Uint8Array;
  /**
   * Set by a holder that is waiting for its peer, and so might keep the chunk for ever. It is called when others
   * have waited too long, and must lead to the chunk's return.
   */
  evict: (() => void) | undefined;
  /** Whether it was held at the last round of evictions too. */
  overdue: boolean;
}

const all = new Set<Chunk>();
const idle: Chunk[] = [];
const waiters: { device: CudaDevice; resolve: (chunk: Chunk | Promise<Chunk>) => void }[] = [];
let beingMade = 0;
let evictions: NodeJS.Timeout | undefined;

async function make(device: CudaDevice): Promise<Chunk> {
  beingMade++;
  try {
    const chunk = { bytes: await pinnedLater(device, CHUNK_SIZE), evict: undefined, overdue: false };
    all.add(chunk);
    return chunk;
  } finally {
    beingMade--;
    serveWaiters();
  }
}

function evictOverdue(): void {
  for (const chunk of all) {
    if (chunk.overdue) chunk.evict?.();
    else chunk.overdue = chunk.evict !== undefined;
  }
}

/** In order of arrival, so that no transfer is starved. */
function serveWaiters(): void {
  for (let waiter; (idle.length > 0 || all.size + beingMade < MAX_CHUNKS) && (waiter = waiters.shift());)
    waiter.resolve(idle.pop() ?? make(waiter.device));
  if (waiters.length > 0) {
    evictions ??= setInterval(evictOverdue, EVICTION_MS);
  } else if (evictions) {
    clearInterval(evictions);
    evictions = undefined;
  }
}

export function takeChunk(device: CudaDevice): Chunk | Promise<Chunk> {
  return (
    idle.pop() ??
    new Promise((resolve) => {
      waiters.push({ device, resolve });
      serveWaiters();
    })
  );
}

/** After a failed copy the chunk is replaced, since that copy may not have left it. */
export function returnChunk(chunk: Chunk, failed = false): void {
  chunk.evict = undefined;
  chunk.overdue = false;
  if (failed) {
    all.delete(chunk);
    free(chunk.bytes);
  } else {
    idle.push(chunk);
  }
  serveWaiters();
}
