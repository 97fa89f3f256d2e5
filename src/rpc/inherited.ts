// What a handler passes on to the calls that it makes: its deadline, and its W3C trace context.
import { AsyncLocalStorage } from 'node:async_hooks';

const TRACE_FIELDS = ['traceparent', 'tracestate'];
/** A later version may add parts. An id of zeros is no id. */
const TRACEPARENT = /^(?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-[!-~]{0,200})?$/;

/** Using it slows every promise of the process on Node 20, so only a call that has something to pass on does. */
const current = new AsyncLocalStorage<Inheritance>();

/** It holds nothing of the call, since a timer or a socket that the handler has made keeps it alive. */
export class Inheritance {
  /** On the clock of `performance.now()`. */
  deadline: number;
  trace: readonly (readonly [string, string])[];

  constructor(deadline: number, trace: Inheritance['trace']) {
    this.deadline = deadline;
    this.trace = trace;
  }

  run<T>(handler: () => T): T {
    return current.run(this, handler);
  }

  /** Work that outlives the handler is on its own. */
  end(): void {
    this.deadline = Infinity;
    this.trace = [];
  }
}

/** Undefined if the call has nothing to pass on, and is not running within another that has. */
export function bequeath(
  { deadline }: { readonly deadline: number },
  userFields: ReadonlyMap<string, string> | undefined,
): Inheritance | undefined {
  const traced = userFields !== undefined && TRACEPARENT.test(userFields.get('traceparent') ?? '');
  if (!traced && deadline === Infinity && current.getStore() === undefined) return undefined;
  return new Inheritance(
    deadline,
    traced ? [...userFields].filter(([name]) => TRACE_FIELDS.includes(name)) : [],
  );
}

interface Settings {
  readonly timeoutMs: number;
  readonly deliverTimeout: boolean;
  readonly inheritDeadline: boolean;
  readonly userFields: Map<string, string> | undefined;
}

/** The settings of a call that starts `now`. A trace context of its own, as a tracer sets one, stays. */
export function inherited<S extends Settings>(settings: S, now: number): S {
  const parent = current.getStore();
  if (parent === undefined) return settings;
  const { timeoutMs, inheritDeadline, userFields } = settings;
  const left = inheritDeadline ? Math.max(0, Math.ceil(parent.deadline - now)) : Infinity;
  const traced = parent.trace.length > 0 && !userFields?.has('traceparent');
  return {
    ...settings,
    ...(left < Infinity && { timeoutMs: Math.min(timeoutMs, left), deliverTimeout: true }),
    ...(traced && { userFields: new Map([...parent.trace, ...(userFields ?? [])]) }),
  };
}
