// A decoder in this process.
import { createContext, Script } from 'node:vm';
import { show } from '../../../core/text.js';
import { timerDelay } from '../../../core/time.js';
import type { FuzzCase } from '../case.js';
import { seenAs, type Subject } from './outcome.js';

/** A function to fuzz, which may be async. It refuses a case by returning false or throwing, and otherwise accepts it. */
export type FuzzFunction = (fuzzCase: FuzzCase) => unknown;

const ACCIDENTS = ['TypeError', 'RangeError', 'ReferenceError', 'AssertionError'];

/** What the engine throws for a missing check is no refusal, and nor is a failed assertion. */
export const isDeliberate = (thrown: unknown): boolean =>
  thrown instanceof Error && !ACCIDENTS.includes(thrown.name);

const TIMED_OUT = Symbol('timed out');

/** The target may write to what it is given, and the case must stay as it was for saving. */
function copyOf(fuzzCase: FuzzCase): FuzzCase {
  const copy = (bytes: Uint8Array): Uint8Array => Buffer.from(new Uint8Array(bytes).buffer);
  const { bytes, message, attachment } = fuzzCase;
  return { ...fuzzCase, bytes: copy(bytes), message: copy(message), attachment: copy(attachment) };
}

export function functionSubject(
  target: FuzzFunction,
  isRefusal: (thrown: unknown) => boolean,
  timeoutMs: number,
): Subject {
  // Only a script's timeout can stop an endless loop.
  const [script, context] = [new Script('call()'), createContext()];
  const timeout = Math.ceil(timerDelay(timeoutMs));
  const call = (fuzzCase: FuzzCase): unknown => {
    context.call = (): unknown => target(copyOf(fuzzCase));
    try {
      return script.runInContext(context, { timeout, displayErrors: false });
    } catch (thrown) {
      if ((thrown as NodeJS.ErrnoException | undefined)?.code === 'ERR_SCRIPT_EXECUTION_TIMEOUT')
        return TIMED_OUT;
      throw thrown;
    }
  };
  return {
    async observe(fuzzCase) {
      let timer: NodeJS.Timeout | undefined;
      try {
        const late = new Promise((resolve) => (timer = setTimeout(resolve, timeout, TIMED_OUT)));
        const result = await Promise.race([call(fuzzCase), late]);
        if (result === TIMED_OUT) return seenAs('hung', `no result in ${timeoutMs} ms`);
        return result === false ? seenAs('refused', 'it returned false') : seenAs('accepted');
      } catch (thrown) {
        const text =
          thrown instanceof Error ? `${thrown.name}: ${thrown.message}` : `it threw ${show(thrown)}`;
        return seenAs(isRefusal(thrown) ? 'refused' : 'crashed', text);
      } finally {
        clearTimeout(timer);
      }
    },
    stop: () => Promise.resolve(),
  };
}
