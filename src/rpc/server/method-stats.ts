import { createHistogram, performance, type RecordableHistogram } from 'node:perf_hooks';
import type { ProtocolName } from '../../protocol/meta.js';

/** brpc's own window for latencies. */
const WINDOW_MS = 10_000;
const MAX_MICROS = 3600e6;
/** A gateway answers with whatever numbers its servers choose, and each is a series for Prometheus. */
const MAX_CODES = 64;
/** Upper bounds, in seconds. */
export const BUCKETS = [
  0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
];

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

  /** By protocol, and then by brpc's number, which is 0 for success. */
  readonly outcomes = new Map<ProtocolName, Map<number | 'other', number>>();
  /** For each of `BUCKETS` and then for the rest, how many handlers took up to that long, whether or not they failed. */
  readonly buckets = new Float64Array(BUCKETS.length + 1);
  totalSeconds = 0;

  /** `startedAt` is unset if no handler ran. */
  failed(protocol: ProtocolName | undefined, rpcCode: number, startedAt?: number): void {
    this.errors++;
    this.#countOutcome(protocol, rpcCode);
    if (startedAt !== undefined) this.#countDuration(performance.now() - startedAt);
  }

  succeeded(protocol: ProtocolName | undefined, startedAt: number): void {
    const now = performance.now();
    this.#countOutcome(protocol, 0);
    this.#countDuration(now - startedAt);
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

  #countOutcome(protocol: ProtocolName = 'baidu_std', rpcCode: number): void {
    let counts = this.outcomes.get(protocol);
    if (counts === undefined)
      this.outcomes.set(protocol, (counts = new Map<number | 'other', number>([[0, 0]])));
    const key = counts.size < MAX_CODES || counts.has(rpcCode) ? rpcCode : 'other';
    counts.set(key, (counts.get(key) ?? 0) + 1);
  }

  #countDuration(milliseconds: number): void {
    const seconds = milliseconds / 1000;
    let index = 0;
    while (seconds > (BUCKETS[index] ?? Infinity)) index++;
    (this.buckets[index] as number)++;
    this.totalSeconds += seconds;
  }

  #rotate(now: number): void {
    if (now < this.#windowEnd) return;
    this.#previous = now < this.#windowEnd + WINDOW_MS ? this.#current : undefined;
    this.#current = undefined;
    this.#windowEnd = now + WINDOW_MS;
  }
}
