import { timerDelay } from '../core/time.js';

/** How often progress is looked at within one timeout. */
export const LOOKS = 4;

/**
 * Notices when work in progress stops moving. It counts quiet ticks, not time, so that a blocked event loop is
 * not taken for a stalled peer; and its timer runs only while there is such work.
 */
export class StallWatch {
  readonly #timeoutMs: number;
  readonly #progress: () => number | undefined;
  readonly #onStall: () => void;
  #timer: NodeJS.Timeout | undefined;

  /** `progress` gives a count that grows as work is done, or undefined when nothing is half done. */
  constructor(timeoutMs: number, progress: () => number | undefined, onStall: () => void) {
    this.#timeoutMs = timeoutMs;
    this.#progress = progress;
    this.#onStall = onStall;
  }

  /** Call when something may be half done. */
  start(): void {
    if (this.#timer !== undefined || this.#timeoutMs === Infinity) return;
    let last = this.#progress();
    let quiet = 0;
    const tick = (): void => {
      const now = this.#progress();
      quiet = now === last ? quiet + 1 : 0;
      last = now;
      if (now === undefined) this.stop();
      else if (quiet >= LOOKS) this.#onStall();
    };
    this.#timer = setInterval(tick, timerDelay(this.#timeoutMs / LOOKS)).unref();
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }
}
