const MiB = 1024 * 1024;
const [LEAST_BYTES, FIRST_BYTES] = [MiB / 4, 8 * MiB];
const MAX_GROWTH = 4;
/** About the longest that another call should wait behind a batch. */
const BATCH_MS = 25;
/** On a far connection a batch takes this many round trips, so that the wait for its reply stays a small part. */
const ROUND_TRIPS = 8;

const MAX_BUFFERED_BYTES = 16 * MiB;

/**
 * The size for a batch that passes through memory of our own, as a file's does. It is a power of two, because the pool
 * keeps idle buffers of each size that it has seen, and would fill with them as the wanted size wanders.
 */
export const bufferedSize = (wanted: number): number =>
  Math.min(MAX_BUFFERED_BYTES, 2 ** Math.round(Math.log2(wanted)));

/** How many bytes to put in one call, from how fast the last ones went. */
export class BatchSize {
  bytes = FIRST_BYTES;
  #roundTripMs = Infinity;

  /** For every call that succeeds, with the bytes of its ranges. */
  record(byteLength: number, elapsedMs: number): void {
    this.#roundTripMs = Math.min(this.#roundTripMs, elapsedMs);
    // The time of a short batch is mostly that of the call.
    if (byteLength < LEAST_BYTES) return;
    const targetMs = Math.max(BATCH_MS, ROUND_TRIPS * this.#roundTripMs);
    const wanted = byteLength * Math.min(MAX_GROWTH, targetMs / elapsedMs);
    this.bytes = Math.floor(Math.max(LEAST_BYTES, wanted, elapsedMs < targetMs ? this.bytes : 0));
  }
}
