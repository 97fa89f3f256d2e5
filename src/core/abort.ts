import { invalid } from './checks.js';
import { TensorwireError } from './errors.js';
import { RpcCode } from './rpc-codes.js';

/** The options of an operation that can be aborted. */
export interface Abortable {
  /** Aborts the operation, which then fails with `ABORTED`. */
  readonly signal?: AbortSignal | undefined;
}

export function checkSignal(signal: unknown): void {
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw invalid('signal', signal, 'it must be an AbortSignal');
}

export function abortError(what: string, signal: AbortSignal): TensorwireError {
  return new TensorwireError('ABORTED', `${what} was aborted`, {
    rpcCode: RpcCode.ECANCELED,
    cause: signal.reason,
  });
}

export function throwIfAborted(what: string, signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw abortError(what, signal);
}

/** Runs `action` if the signal fires. Returns what stops that. */
export function onAbort(signal: AbortSignal | undefined, action: (signal: AbortSignal) => void): () => void {
  if (signal === undefined) return ignore;
  const listener = (): void => {
    action(signal);
  };
  signal.addEventListener('abort', listener, { once: true });
  return () => {
    signal.removeEventListener('abort', listener);
  };
}

/** Settles as `promise` does, or rejects once the signal fires. The work behind the promise goes on. */
export function unlessAborted<T>(
  what: string,
  promise: Promise<T>,
  signal: AbortSignal | undefined,
): Promise<T> {
  if (signal === undefined) return promise;
  return new Promise((resolve, reject) => {
    const abort = (): void => {
      reject(abortError(what, signal));
    };
    void promise.then(resolve, reject).finally(onAbort(signal, abort));
    if (signal.aborted) abort();
  });
}

export const ignore = (): undefined => undefined;
