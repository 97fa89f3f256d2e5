// One error for the failures of several servers.
import { TensorwireError } from '../../core/errors.js';

/** By the server's address. */
export type Failures = ReadonlyMap<string, TensorwireError>;

/** It has the first failure's code and details, and all of them as its `cause`. The failure of a lone server stays as it is. */
function combined(summary: string, total: number, failures: Failures): TensorwireError {
  const errors = [...failures.values()];
  const [first = new TensorwireError('CONNECTION', 'no server is listed')] = errors;
  if (total <= 1) return first;
  const details = { ...Object.fromEntries(Object.entries(first)), cause: new AggregateError(errors) };
  // The reasons can be long enough to be cut, so the addresses come first.
  const reasons = errors.map(({ message }) => message).join('; ');
  const text = `${summary} (${[...failures.keys()].join(', ')}): ${reasons}`;
  return new TensorwireError(first.code, text, details);
}

/** For a write that only `reached` servers took. */
export function missedServers(reached: number, failures: Failures): TensorwireError {
  const total = reached + failures.size;
  return combined(`missed ${failures.size} of ${total} servers`, total, failures);
}

/** For a read that failed on each server that it tried. */
export function noServerAnswered(failures: Failures): TensorwireError {
  return combined(`failed on ${failures.size} servers`, failures.size, failures);
}
