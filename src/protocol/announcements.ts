import { performance } from 'node:perf_hooks';

const MiB = 1024 * 1024;
/** Smaller frames are always placed at once. */
const LEAST_SIZE = MiB;
/** A connection that has delivered one byte may announce this many. */
const LEVERAGE = 8;
const MOST_CREDIT = 256 * MiB;
const CREDIT_PER_MS = (32 * MiB) / 1000;

let credit = MOST_CREDIT;
let creditAt = 0;

function addCredit(bytes: number): void {
  const now = performance.now();
  credit = Math.min(MOST_CREDIT, credit + bytes + (now - creditAt) * CREDIT_PER_MS);
  creditAt = now;
}

/**
 * Bounds what one connection costs by announcing large frames and not sending them. Placing a frame takes no memory
 * until it is filled, but V8 counts it at once, and runs a full collection for every 64 MiB. So a frame that is far larger
 * than all that its connection has delivered is placed on credit, which a thread's connections share and repay by
 * finishing the frame. With no credit left, the start of the frame has to come first, and is copied.
 */
export class Announcements {
  #debt = 0;
  /** Where in the stream the frame ends that was placed on credit. */
  #dueAt = Infinity;

  /** How much of a body that starts at `position` must come before it is placed. */
  prefixSize(bodySize: number, position: number): number {
    this.onProgress(position);
    if (bodySize < LEAST_SIZE || bodySize <= LEVERAGE * position) return 0;
    addCredit(0);
    if (credit < Math.min(bodySize, MOST_CREDIT))
      return Math.ceil(Math.min(bodySize, MOST_CREDIT) / LEVERAGE);
    credit -= this.#debt = bodySize;
    this.#dueAt = position + bodySize;
    return 0;
  }

  onProgress(position: number): void {
    if (position < this.#dueAt) return;
    addCredit(this.#debt);
    this.#dueAt = Infinity;
  }
}
