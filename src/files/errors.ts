import { asError, inContext, TensorwireError } from '../core/errors.js';

/** The error for a file that breaks its format's rules at `offset`. */
export function fileError(
  offset: number,
  field: string,
  problem: string,
  value?: unknown,
  limit?: unknown,
): TensorwireError {
  return new TensorwireError('BAD_FILE', `at byte ${offset}: ${problem}`, { offset, field, value, limit });
}

export function checkHeaderLength(offset: number, length: number | bigint, limit: number): void {
  if (length <= limit) return;
  throw fileError(offset, 'header', `the header's length is ${length}; the limit is ${limit}`, length, limit);
}

/** Runs a check that knows nothing of files, and makes what it throws a fault of the file at `offset`. */
export function atOffset<T>(offset: number, what: string, check: () => T): T {
  try {
    return check();
  } catch (thrown) {
    throw inContext(`at byte ${offset}: ${what}`, asError(thrown), { offset, code: 'BAD_FILE' });
  }
}

/** Puts `context`, such as a path, before the message of whatever `action` throws. */
export async function within<T>(context: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (thrown) {
    throw inContext(context, asError(thrown));
  }
}
