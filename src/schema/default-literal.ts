// A field's `[default = ...]`, read as protoc reads it.
import { isUtf8 } from 'node:buffer';
import protobuf from 'protobufjs';
import { fieldError } from '../core/errors.js';
import { SCALARS, type Scalar } from '../core/protobuf/scalars.js';
import { DEFAULT_LITERAL, STRING_LITERAL } from './proto-source.js';

const ESCAPE =
  /\\(?:([0-7]{1,3})|[xX]([\da-fA-F]{1,2})|(u[dD][89abAB][\da-fA-F]{2}\\u[\da-fA-F]{4}|u[\da-fA-F]{4}|U[\da-fA-F]{8})|(.))/g;
const CONTROLS = new Map(Object.entries({ a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' }));

/** Text has a character for each byte. Undefined for an escape that protoc lacks. */
function unescaped([, octal, hex, unicode, other = '']: RegExpExecArray): string | undefined {
  if (octal) return String.fromCharCode(parseInt(octal, 8) & 0xff);
  if (hex) return String.fromCharCode(parseInt(hex, 16));
  if (!unicode) return /[\\?'"]/.test(other) ? other : CONTROLS.get(other);
  const codes = unicode.split('\\').map((code) => parseInt(code.slice(1), 16));
  const text = codes.every((code) => code <= 0x10ffff) ? String.fromCodePoint(...codes) : undefined;
  return text?.isWellFormed() ? Buffer.from(text).toString('latin1') : undefined;
}

/** Strings that follow each other are joined. */
function bytesOf(literal: string): Buffer | undefined {
  if (literal === '' || literal.replace(STRING_LITERAL, '') !== '') return undefined;
  let text = '';
  for (const [quoted] of literal.matchAll(STRING_LITERAL)) {
    let copied = 1;
    for (const escape of quoted.matchAll(ESCAPE)) {
      const meant = unescaped(escape);
      if (meant === undefined) return undefined;
      text += quoted.slice(copied, escape.index) + meant;
      copied = escape.index + escape[0].length;
    }
    text += quoted.slice(copied, -1);
  }
  return Buffer.from(text, 'latin1');
}

function unsignedOf(digits: string): bigint | undefined {
  if (/^0[0-7]+$/.test(digits)) return BigInt(`0o${digits}`);
  return /^(0|[1-9]\d*|0x[\da-f]+)$/i.test(digits) ? BigInt(digits) : undefined;
}

function magnitudeOf(digits: string): number | undefined {
  if (digits === 'inf' || digits === 'nan') return digits === 'inf' ? Infinity : NaN;
  const value = unsignedOf(digits) ?? (/^(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(digits) ? digits : undefined);
  return value === undefined ? undefined : Number(value);
}

function valueOf(literal: string, type: Scalar): unknown {
  if (type === SCALARS.bool) return literal === 'true' ? true : literal === 'false' ? false : undefined;
  if (type === SCALARS.bytes || type === SCALARS.string) {
    const bytes = bytesOf(literal);
    if (type === SCALARS.bytes) return bytes && new Uint8Array(bytes);
    return bytes && isUtf8(bytes) ? bytes.toString() : undefined;
  }
  if (type.array === undefined) return literal;
  const [negative, digits] = [literal.startsWith('-'), literal.replace(/^-/, '')];
  const value = type === SCALARS.float || type === SCALARS.double ? magnitudeOf(digits) : unsignedOf(digits);
  const signed = negative && value !== undefined ? -value : value;
  return type === SCALARS.float && typeof signed === 'number' ? Math.fround(signed) : signed;
}

/** Undefined if it declares none. Throws if the default is no value of the field's type. */
export function declaredDefault(field: protobuf.Field, type: Scalar): unknown {
  const hex: unknown = field.options?.[DEFAULT_LITERAL];
  if (typeof hex !== 'string') return undefined;
  const literal = Buffer.from(hex, 'hex');
  const value = type.accept(valueOf(literal.toString('latin1'), type));
  if (value !== undefined) return value;
  const kind = field.resolvedType instanceof protobuf.Enum ? 'the name of a value of' : 'a valid';
  const rule = `it must be ${kind} ${field.type.replace(/^\./, '')}${type === SCALARS.string ? ', in UTF-8' : ''}`;
  throw fieldError('BAD_FILE', `the default of ${field.fullName.slice(1)}`, literal.toString(), rule);
}
