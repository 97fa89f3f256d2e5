// Shares the event loop between long jobs, such as decoding a large message, and everything else. All of a thread's
// jobs draw on one slice in each turn of the loop, so that many of them stop it no longer than one does.
import { performance } from 'node:perf_hooks';
// Not the global, which a user's fake timers would replace.
import { setImmediate } from 'node:timers';

const SLICE_MS = 10;

/** When this turn's slice ends, once a job has asked. */
let sliceEnd: number | undefined;
const waiting: (() => void)[] = [];

function beginSlice(): number {
  setImmediate(() => {
    sliceEnd = undefined;
    const resume = waiting.shift();
    if (resume === undefined) return;
    beginSlice();
    resume();
  });
  return (sliceEnd = performance.now() + SLICE_MS);
}

/** Whether a job should now wait for `nextSlice`. It reads the clock, so ask about once a millisecond. */
export function sliceIsOver(): boolean {
  return performance.now() > (sliceEnd ?? beginSlice());
}

/** Resolves in a later turn of the loop. Jobs take turns, in the order in which they asked. */
export function nextSlice(): Promise<void> {
  if (sliceEnd === undefined) beginSlice();
  return new Promise((resolve) => waiting.push(resolve));
}
