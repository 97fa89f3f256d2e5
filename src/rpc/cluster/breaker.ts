import { checkInteger, checkObject } from '../../core/checks.js';

/** Says when the circuit breaker isolates a server. */
export interface BreakerOptions {
  /** The number of a server's most recent calls that are counted. The default is 1500. */
  readonly windowSize?: number;
  /** The percentage of `windowSize` calls that must fail to isolate the server. The default is 10. */
  readonly errorPercent?: number;
}

export type BreakerSettings = Required<BreakerOptions>;

export function checkBreaker(options: boolean | BreakerOptions | undefined): BreakerSettings | undefined {
  if (options === undefined || options === false) return undefined;
  const given = options === true ? {} : options;
  checkObject('circuitBreaker', given);
  return {
    windowSize: checkInteger('windowSize', given.windowSize ?? 1500, 1, 1_000_000),
    errorPercent: checkInteger('errorPercent', given.errorPercent ?? 10, 1, 100),
  };
}

/** Counts the failures among one server's last calls. */
export class Breaker {
  readonly #settings: BreakerSettings;
  #calls = 0;
  /** The numbers of the last calls that failed, oldest first. */
  #failures: number[] = [];

  constructor(settings: BreakerSettings) {
    this.#settings = settings;
  }

  /** True if this outcome trips it, after which it starts afresh. */
  record(failed: boolean): boolean {
    this.#calls++;
    if (!failed) return false;
    const { windowSize, errorPercent } = this.#settings;
    const allowed = Math.ceil((windowSize * errorPercent) / 100);
    if (this.#failures.push(this.#calls) > allowed) this.#failures.shift();
    const tripped = this.#failures.length === allowed && this.#calls - (this.#failures[0] ?? 0) < windowSize;
    if (tripped) this.#failures = [];
    return tripped;
  }
}
