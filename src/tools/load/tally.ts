import { createHistogram, performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { asError } from '../../core/errors.js';
import { rpcCodeText } from '../../core/rpc-codes.js';

export interface Pace {
  /** Calls in flight at most. */
  readonly concurrency: number;
  /** Calls started each second, or Infinity. */
  readonly qps: number;
  /** No call starts after this long. */
  readonly durationMs: number;
}

export interface Tally {
  readonly calls: number;
  readonly failed: number;
  readonly seconds: number;
  /** Successes a second. */
  readonly qps: number;
  /** Of the calls that succeeded; null if none did. */
  readonly latencyMs: Readonly<Record<'mean' | 'p50' | 'p90' | 'p99' | 'p999' | 'max', number>> | null;
  /** For each error number: how many, and the first one's text. */
  readonly errors: readonly { readonly code: string; readonly count: number; readonly example: string }[];
}

const MAX_MICROS = 3600e6;
/** A server can make numbers up without end. */
const MAX_KINDS = 100;
const TIMER_SLACK_MS = 2;

/** Starts each call in order, at the pace given, and counts how they end. */
export async function runCalls(
  calls: Iterable<() => Promise<void>> | AsyncIterable<() => Promise<void>>,
  pace: Pace,
): Promise<Tally> {
  const latencies = createHistogram({ highest: MAX_MICROS, figures: 3 });
  const errors = new Map<string, { code: string; count: number; example: string }>();
  let [started, failed, running] = [0, 0, 0];
  let onRoom = (): void => undefined;
  const room = async (most: number): Promise<void> => {
    while (running > most) await new Promise<void>((resolve) => (onRoom = resolve));
  };
  const run = async (call: () => Promise<void>, from: number): Promise<void> => {
    try {
      await call();
      latencies.record(Math.min(MAX_MICROS, Math.max(1, Math.round((performance.now() - from) * 1000))));
    } catch (thrown) {
      const { rpcCode = 0, message } = asError(thrown);
      const code =
        errors.size < MAX_KINDS || errors.has(rpcCodeText(rpcCode)) ? rpcCodeText(rpcCode) : 'others';
      const kind = errors.get(code) ?? { code, count: 0, example: message };
      errors.set(code, { ...kind, count: kind.count + 1 });
      failed++;
    }
    running--;
    onRoom();
  };

  const start = performance.now();
  for await (const call of calls) {
    // Compared before `start` is added, since rounding could then let one call too many through.
    const offset = (1000 * started) / pace.qps;
    if (offset >= pace.durationMs) break;
    const due = start + offset;
    if (due > performance.now()) await sleep(due - performance.now());
    await room(pace.concurrency - 1);
    const now = performance.now();
    if (now - start >= pace.durationMs) break;
    started++;
    running++;
    // A call that a slow server made late counts from when it was due, or the stall would go unmeasured.
    void run(call, pace.qps < Infinity && now - due > TIMER_SLACK_MS ? due : now);
  }
  await room(0);

  const seconds = (performance.now() - start) / 1000;
  const at = (percent: number): number => latencies.percentile(percent) / 1000;
  const latencyMs =
    started > failed
      ? {
          mean: Math.round(latencies.mean) / 1000,
          p50: at(50),
          p90: at(90),
          p99: at(99),
          p999: at(99.9),
          max: at(100),
        }
      : null;
  return {
    calls: started,
    failed,
    seconds,
    qps: (started - failed) / seconds,
    latencyMs,
    errors: [...errors.values()],
  };
}
