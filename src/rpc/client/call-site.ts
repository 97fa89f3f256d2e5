// Gives a call's error the stack of the code that made the call, in place of that of the socket event that ended it.

/** Taking a stack costs as much as a whole small call, so only so many are taken: a burst, and then a hundred a second. */
const BURST = 200;
const INTERVAL_MS = 10;

let allowance = BURST;
let allowanceAt = 0;

export interface CallSite {
  stack?: string;
}

/** The current stack, unless calls are too frequent. `now` is on the clock of `performance.now()`. */
export function callSiteAt(now: number): CallSite | undefined {
  allowance = Math.min(BURST, allowance + (now - allowanceAt) / INTERVAL_MS);
  allowanceAt = now;
  if (allowance < 1) return undefined;
  allowance--;
  const site = {};
  const limit = Error.stackTraceLimit;
  // Our own frames would use most of the limit up.
  Reflect.set(Error, 'stackTraceLimit', limit && 2 * limit);
  Error.captureStackTrace(site, callSiteAt);
  Reflect.set(Error, 'stackTraceLimit', limit);
  return site;
}

/** Resolve a call's promise with this. Without a site, the stack is that of the async functions which await the call. */
export async function rejectionFrom(site: CallSite | undefined, error: Error): Promise<never> {
  // By then the call's promise follows this one, which is how V8 finds them.
  await Promise.resolve().then();
  if (site?.stack === undefined) Error.captureStackTrace(error);
  else error.stack = site.stack.replace(/^.*/, () => String(error));
  throw error;
}
