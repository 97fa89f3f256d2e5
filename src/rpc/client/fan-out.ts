import { setMaxListeners } from 'node:events';
import { abortError, checkSignal, onAbort, throwIfAborted } from '../../core/abort.js';
import { checkFunction, checkInteger, checkObject, invalid, isList } from '../../core/checks.js';
import { asError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';

/** The options of `fanOut`. */
export interface FanOutOptions {
  /** The number of failed calls at which the whole fan-out fails. The default is all of them. */
  readonly failLimit?: number;
  /** Aborts every call, and fails the fan-out with `ABORTED`. */
  readonly signal?: AbortSignal;
}

/**
 * Starts a call for every target at once, and resolves with each outcome in order, like `Promise.allSettled`. At
 * `failLimit` failures it aborts the other calls and rejects with 1005, whose `cause` is an AggregateError.
 */
export function fanOut<Target, Result>(
  targets: readonly Target[],
  call: (target: Target, signal: AbortSignal, index: number) => Promise<Result>,
  options: FanOutOptions = {},
): Promise<PromiseSettledResult<Result>[]> {
  return new Promise((resolve, reject) => {
    if (!isList(targets) || targets.length === 0)
      throw invalid('targets', targets, 'it must be an array of at least one');
    checkFunction('call', call);
    checkObject('options', options);
    const { signal, failLimit = targets.length } = options;
    checkInteger('failLimit', failLimit, 1);
    checkSignal(signal);
    throwIfAborted('the call', signal);
    const others = new AbortController();
    // Each target may be a channel with a listener of its own.
    setMaxListeners(0, others.signal);
    const stop = (error: TensorwireError): void => {
      stopListening();
      reject(error);
      others.abort(error);
    };
    const stopListening = onAbort(signal, (fired) => {
      stop(abortError('the call', fired));
    });
    const failures: unknown[] = [];
    const parts = targets.map(async (target, index) => {
      try {
        return await call(target, others.signal, index);
      } catch (thrown) {
        if (failures.push(thrown) === Math.min(failLimit, targets.length)) {
          const text = `${failures.length} of ${targets.length} calls failed (failLimit), the last with: ${asError(thrown).message}`;
          const [rpcCode, cause] = [RpcCode.ETOOMANYFAILS, new AggregateError([...failures])];
          const details = { field: 'failLimit', limit: failLimit, rpcCode, remote: false, cause };
          stop(new TensorwireError('LIMIT_EXCEEDED', text, details));
        }
        throw thrown;
      }
    });
    void Promise.allSettled(parts).then((outcomes) => {
      stopListening();
      resolve(outcomes);
    });
  });
}
