// What `press` and `replay` share.
import { jsonText } from '../../core/text.js';
import type { Tally } from '../load/tally.js';
import { countFlag, switchFlag } from './flags.js';
import { countText, print, printError } from './output.js';

export const qpsFlag = countFlag('calls to start each second (default: as fast as replies come)', 1, 1e9);
export const jsonSummaryFlag = switchFlag('print the summary as JSON');
export const MAX_CONCURRENCY = 10_000;

export function printTally(tally: Tally, json: boolean): void {
  const { calls, failed, seconds, qps, latencyMs, errors } = tally;
  if (json) {
    print(jsonText(tally));
    return;
  }
  print(
    `${countText(calls, 'call')} in ${seconds.toFixed(2)} s, ${failed} failed, ${qps.toFixed(0)} succeeded a second`,
  );
  const latencies = Object.entries(latencyMs ?? {}).map(([name, ms]) => `${name} ${ms.toFixed(3)}`);
  if (latencyMs) print(`latency in ms: ${latencies.join(', ')}`);
  for (const { code, count, example } of errors) printError(`${count} with ${code}, such as: ${example}`);
}
