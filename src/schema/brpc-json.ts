// brpc's own JSON mapping: the schema's field names, 64-bit integers as bare numbers, and no special well-known types.
import { isMap } from 'node:util/types';
import { asBuffer } from '../core/buffer/bytes.js';
import { fieldError } from '../core/errors.js';
import type { Scalar } from '../core/protobuf/scalars.js';
import { isAbsent } from './absent-default.js';
import { brpcKey, isKeyed, keysOf } from './json-names.js';
import { Plan, type Field, type Message } from './plan.js';

function valueText(type: Scalar | Plan, value: unknown): string {
  if (type instanceof Plan) return toBrpcJson(type, (value ?? {}) as Message);
  if (value instanceof Uint8Array) return `"${asBuffer(value).toString('base64')}"`;
  if (typeof value === 'bigint') return String(value);
  if (typeof value === 'number' && !Number.isFinite(value)) return `"${value}"`;
  return Object.is(value, -0) ? '-0.0' : JSON.stringify(value ?? type.zero);
}

function fieldText(field: Field, value: unknown): string {
  const { form, type } = field;
  if (form === 'single') return valueText(type, value);
  const items = isMap(value)
    ? Array.from(value, ([key, item]: [unknown, unknown]) => ({ key, value: item }))
    : Array.from((value ?? []) as ArrayLike<unknown>);
  if (!isKeyed(field)) return `[${items.map((item) => valueText(type, item)).join(',')}]`;
  const inner = (type as Plan).fields[1] as Field;
  return `{${(items as Message[]).map((entry) => `${JSON.stringify(entry.key ?? '')}:${fieldText(inner, entry.value)}`).join(',')}}`;
}

function keyText(plan: Plan, field: Field): string {
  const key = brpcKey(field);
  if (keysOf(plan, 'json').get(key) === field) return JSON.stringify(key);
  const rule = `another field of ${plan.name} has that key in brpc's JSON, so use another content type`;
  throw fieldError('UNSUPPORTED', `the key of ${field.name}`, key, rule);
}

/** Takes a decoded message. */
export function toBrpcJson(plan: Plan, message: Message): string {
  const members = plan.fields.flatMap((field) => {
    const has = Object.hasOwn(message, field.name) && !(field.absent && isAbsent(message, field.name));
    const value = has ? message[field.name] : undefined;
    const text = value === undefined ? '[]' : fieldText(field, value);
    const absent =
      text === '[]' ||
      (field.form === 'single'
        ? !field.hasPresence && (text === '""' || Object.is(value, field.fallback))
        : text === '{}');
    return absent ? [] : [`${keyText(plan, field)}:${text}`];
  });
  return `{${members.join(',')}}`;
}
