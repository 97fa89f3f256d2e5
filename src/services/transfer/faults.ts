// Errors and requests as they cross a pipe, in a message's metadata.
import { asError, ERROR_CODES, fieldError, limitError, TensorwireError } from '../../core/errors.js';
import { printable } from '../../core/text.js';

export type Fields = Readonly<Record<string, unknown>>;

/** JSON.parse cannot pause, and a request or an error needs far less than this. */
const MAX_LENGTH = 256 * 1024;

/** A peer's JSON, which must be an object. */
export function parseFields(text: string, maxLength = MAX_LENGTH): Fields {
  if (text.length > maxLength) throw limitError('the length of metadata', text.length, maxLength);
  try {
    const value: unknown = JSON.parse(text);
    if (typeof value === 'object' && value !== null) return value as Fields;
  } catch {
    // It is refused below.
  }
  throw fieldError('BAD_MESSAGE', 'metadata', text, 'it must be a JSON object');
}

export function faultText(thrown: unknown): string {
  const { code, message, field } = asError(thrown);
  return JSON.stringify({ code, message, field });
}

export function faultFrom(text: string, endpoint: string | undefined): TensorwireError {
  const { code, message, field } = parseFields(text);
  const known = ERROR_CODES.find((each) => each === code) ?? 'REMOTE';
  const details = { field: typeof field === 'string' ? field : undefined, endpoint, remote: true };
  return new TensorwireError(
    known,
    `${endpoint ?? 'the peer'} says: ${typeof message === 'string' ? printable(message, 2000) : 'it failed'}`,
    details,
  );
}
