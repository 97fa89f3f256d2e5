/** A delay that Node's timers accept: they fire a longer one at once. */
export function timerDelay(milliseconds: number): number {
  return Math.min(2 ** 31 - 1, Math.max(1, Math.ceil(milliseconds)));
}

/** How early a timer can fire. */
export const TIMER_SLACK_MS = 2;
