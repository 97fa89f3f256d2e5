// Errors that several of Paddle's codecs report.
import { fieldError, TensorwireError } from '../../../core/errors.js';
import { printable } from '../../../core/text.js';

export function badVariable(field: string, value: unknown, rule: string, limit?: unknown): TensorwireError {
  return fieldError('BAD_VARIABLE', field, value, rule, limit);
}

/** A failure that a reply reports in its own `field`, and not in brpc's meta. */
export function serverError(field: string, value: number, errorText: string): TensorwireError {
  const text = `the server answered with ${field} ${value}: ${printable(errorText, 2000)}`;
  return new TensorwireError('REMOTE', text, { field, value, errorText, remote: true });
}
