import { asError, limitError, TensorwireError } from '../base/errors.js';
import { MAX_DEPTH } from './plan.js';

/** Bounds the heap that parsing takes. An object or an array counts as eight values. */
const MAX_VALUES = 4 * 1024 * 1024;
/** An integer of up to this many digits is exact as a number. */
const EXACT_DIGITS = 15;

function endOfString(text: string, start: number): number {
  for (let at = start + 1; at < text.length; at++) {
    if (text[at] === '\\') at++;
    else if (text[at] === '"') return at + 1;
  }
  return text.length;
}

/** The digits of a number that is an integer too long for a double, however it is spelt. */
function longInteger(token: string): string | undefined {
  const [, sign = '', whole, fraction = '', exponent = '0'] =
    /^(-?)([1-9]\d{0,19})(?:\.(\d{1,40}))?(?:e\+?(\d{1,2}))?$/i.exec(token) ?? [];
  const length = (whole?.length ?? 0) + Number(exponent);
  if (whole === undefined || length <= EXACT_DIGITS || length > 20) return undefined;
  const digits = (whole + fraction).padEnd(length, '0');
  return /[1-9]/.test(digits.slice(length)) ? undefined : sign + digits.slice(0, length);
}

/** Parses JSON within limits. Long integers, and Python's bare NaN, become strings, which both JSON mappings accept. */
export function parseJson(text: string): unknown {
  const pieces: string[] = [];
  let [copied, values, depth] = [0, 0, 0];
  const tokens = /["[\]{},]|-?\d[\d.eE+-]*|NaN|-?Infinity/g;
  for (let match; (match = tokens.exec(text));) {
    const [token] = match;
    if (token === '"') tokens.lastIndex = endOfString(text, match.index);
    else if (token === ',') values++;
    else if (token === '[' || token === '{') [values, depth] = [values + 8, depth + 1];
    else if (token === ']' || token === '}') depth--;
    else if (/^-?[NI]/.test(token) || (token.length > EXACT_DIGITS && longInteger(token))) {
      pieces.push(text.slice(copied, match.index), `"${longInteger(token) ?? token}"`);
      copied = tokens.lastIndex;
      values++;
    }
    if (values > MAX_VALUES) throw limitError('the number of JSON values', values, MAX_VALUES);
    if (depth > 2 * MAX_DEPTH) throw limitError("the JSON's depth", depth, 2 * MAX_DEPTH);
  }
  try {
    return JSON.parse(pieces.join('') + text.slice(copied));
  } catch (cause) {
    throw new TensorwireError('BAD_MESSAGE', `it is not JSON: ${asError(cause).message}`, {
      field: 'message',
      cause,
    });
  }
}
