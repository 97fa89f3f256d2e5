import { constants } from 'node:buffer';
import { limitError } from '../errors.js';
import type { HostStats } from './backend.js';
import { zeroedBytes } from './bytes.js';
import { addon } from './native.js';

/** Below this, the engine's own allocator beats an external buffer and its finalizer. */
const POOL_FROM = 16 * 1024;

/** Freeing a smaller buffer is not worth a call. */
export const DISCARD_FROM = 4096;

/** The longest typed array that this Node can make. */
export const MAX_BYTES = constants.MAX_LENGTH;

/**
 * What new memory holds. `any` and `untouched` may hold earlier bytes, so they must be overwritten whole before
 * a user can see them; `untouched` takes nothing from the pool and is not resident until written.
 */
export type Contents = 'any' | 'zero' | 'untouched';
const CONTENTS: Record<Contents, number> = { any: 0, zero: 1, untouched: 2 };

let copiedInJavaScript = 0;

/** Memory from the engine's allocator, zeroed. */
export function plainBytes(byteLength: number): Uint8Array {
  if (byteLength > MAX_BYTES) throw limitError('byteLength', byteLength, MAX_BYTES);
  return zeroedBytes(byteLength);
}

const PROMPT_EVERY = 4 * 1024 * 1024;
/** A larger tensor is still in use after two young collections, which would move it to where only a full one frees it. */
const MAX_PROMPTING = 8 * 1024 * 1024;
const MAX_SHRINKAGE = 256 * 1024 * 1024;
/** What has been allocated since the last prompt, less what has been freed. */
let growth = 0;

/**
 * Tensors that nobody disposes of cost a full collection for every 64 MiB. Node 20's V8 runs a young one instead, which frees
 * most of them and takes no longer on a large heap, if it is asked for a buffer of its own while 32 MiB of new ones are about.
 */
function promptCollector(byteLength: number): void {
  if ((growth += byteLength) < PROMPT_EVERY) return;
  growth = 0;
  if (byteLength <= MAX_PROMPTING) zeroedBytes(DISCARD_FROM);
}

/** A view of a whole new ArrayBuffer. From 16 KiB up it is pool memory, aligned to 64 bytes. */
export function allocate(byteLength: number, contents: Contents): Uint8Array {
  const pooled = byteLength >= POOL_FROM && byteLength <= MAX_BYTES;
  if (pooled) promptCollector(byteLength);
  const buffer = pooled ? addon.allocate(byteLength, CONTENTS[contents]) : undefined;
  return buffer === undefined ? plainBytes(byteLength) : new Uint8Array(buffer);
}

/**
 * Ends what `allocate` returned. Pool memory is detached, and reused once no IOBuf refers to it. Other memory is
 * left to the collector: detaching that would take it from a send in flight. Set `native` for pinned or shared memory,
 * which is the addon's at any size.
 */
export function free(bytes: Uint8Array, native = false): void {
  if (bytes.length < POOL_FROM && !native) return;
  growth = Math.max(-MAX_SHRINKAGE, growth - bytes.length);
  addon.dispose(bytes.buffer);
}

/**
 * For a buffer that Node has allocated for I/O, and that nothing uses any more. Left to the collector, such buffers cost a
 * full collection for every 64 MiB, and their pages are faulted in anew.
 */
export function discard(bytes: Uint8Array): void {
  if (bytes.length >= DISCARD_FROM && bytes.length === bytes.buffer.byteLength) addon.detach(bytes.buffer);
}

export function countCopy(byteLength: number): void {
  copiedInJavaScript += byteLength;
}

export function hostStats(): HostStats {
  const stats = addon.stats();
  return { ...stats, bytesCopied: stats.bytesCopied + copiedInJavaScript };
}
