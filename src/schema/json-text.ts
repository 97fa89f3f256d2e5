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

/** Parses JSON within limits. Integers too long for a number become strings, which both JSON mappings accept. */
export function parseJson(text: string): unknown {
  const pieces: string[] = [];
  let [copied, values, depth] = [0, 0, 0];
  const tokens = /["[\]{},]|-?\d[\d.e+-]*/gi;
  for (let match; (match = tokens.exec(text));) {
    const [token] = match;
    if (token === '"') tokens.lastIndex = endOfString(text, match.index);
    else if (token === ',') values++;
    else if (token === '[' || token === '{') [values, depth] = [values + 8, depth + 1];
    else if (token === ']' || token === '}') depth--;
    else if (token.length > EXACT_DIGITS && /^-?[1-9]\d*$/.test(token)) {
      pieces.push(text.slice(copied, match.index), `"${token}"`);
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
