import { createHistogram, performance, type RecordableHistogram } from 'node:perf_hooks';

/** brpc's own window for latencies. */
const WINDOW_MS = 10_000;
const MAX_MICROS = 3600e6;

const newHistogram = (): RecordableHistogram => createHistogram({ highest: MAX_MICROS, figures: 2 });

let scratch: RecordableHistogram | undefined;

/** How a method's calls have gone. Latencies are of the calls that succeeded, as in brpc. */
export class MethodStats {
  running = 0;
  count = 0;
  errors = 0;
  totalMicros = 0;
  /** Made on first use, since a schema may have hundreds of methods that are never called. */
  #current: RecordableHistogram | undefined;
  #previous: RecordableHistogram | undefined;
  #windowEnd = 0;

  succeeded(startedAt: number): void {
    const now = performance.now();
    const micros = Math.min(MAX_MICROS, Math.ceil((now - startedAt) * 1000) || 1);
    this.count++;
    this.totalMicros += micros;
    this.#rotate(now);
    (this.#current ??= newHistogram()).record(micros);
  }

  /** The latencies of the last 10 to 20 seconds, in microseconds. Valid until any method's are next asked for. */
  recent(): RecordableHistogram {
    this.#rotate(performance.now());
    const both = (scratch ??= newHistogram());
    both.reset();
    for (const part of [this.#previous, this.#current]) if (part) both.add(part);
    return both;
  }

  #rotate(now: number): void {
    if (now < this.#windowEnd) return;
    this.#previous = now < this.#windowEnd + WINDOW_MS ? this.#current : undefined;
    this.#current = undefined;
    this.#windowEnd = now + WINDOW_MS;
  }
}
