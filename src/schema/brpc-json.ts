// brpc's own JSON mapping: the schema's field names, 64-bit integers as bare numbers, and no special well-known types.
import { fieldError } from '../base/errors.js';
import { asBuffer, NO_BYTES } from '../buffer/bytes.js';
import { keyFromText } from './encode.js';
import { Plan, type Field, type Message } from './plan.js';
import { SCALARS, type Scalar } from '../wire/proto-scalars.js';

/** brpc writes as an object any repeated message of just a string `key` and a `value`, declared as a map or not. */
function isKeyed({ form, type }: Field): boolean {
  if (form === 'single' || !(type instanceof Plan)) return false;
  const [key, value, ...others] = type.fields;
  return (
    key?.protoName === 'key' &&
    key.form === 'single' &&
    key.type === SCALARS.string &&
    value?.protoName === 'value' &&
    others.length === 0
  );
}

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
  const items =
    value instanceof Map
      ? Array.from(value, ([key, item]: [unknown, unknown]) => ({ key, value: item }))
      : Array.from((value ?? []) as ArrayLike<unknown>);
  if (!isKeyed(field)) return `[${items.map((item) => valueText(type, item)).join(',')}]`;
  const inner = (type as Plan).fields[1] as Field;
  return `{${(items as Message[]).map((entry) => `${JSON.stringify(entry.key ?? '')}:${fieldText(inner, entry.value)}`).join(',')}}`;
}

/** Takes a decoded message. */
export function toBrpcJson(plan: Plan, message: Message): string {
  const members = plan.fields.flatMap((field) => {
    const value = Object.hasOwn(message, field.name) ? message[field.name] : undefined;
    const text = value === undefined ? '[]' : fieldText(field, value);
    const absent =
      text === '[]' ||
      (field.form === 'single' ? !field.hasPresence && Object.is(value, field.fallback) : text === '{}');
    return absent ? [] : [`${JSON.stringify(field.protoName)}:${text}`];
  });
  return `{${members.join(',')}}`;
}

const isObject = (json: unknown): json is Message =>
  typeof json === 'object' && json !== null && !Array.isArray(json);

/** What does not convert is passed on as it is, for the encoder to refuse by name. */
function valueFrom(type: Scalar | Plan, json: unknown): unknown {
  if (type instanceof Plan) return fromBrpcJson(type, json);
  if (typeof json !== 'string')
    return typeof type.zero === 'boolean' && (json === 0 || json === 1) ? json === 1 : json;
  if (type.zero === NO_BYTES) {
    if (/^[\w+/-]*={0,2}$/.test(json)) return Buffer.from(json, 'base64');
    throw fieldError('BAD_MESSAGE', 'a bytes field', json, 'it must be base64');
  }
  if (type.array?.name.startsWith('Float'))
    return /^(NaN|-?Infinity|-?\d+)$/.test(json) ? Number(json) : json;
  return type.array ? keyFromText(type, json) : json;
}

function fieldFrom(field: Field, json: unknown): unknown {
  const { form, type } = field;
  if (form === 'single' || json === null) return json === null ? undefined : valueFrom(type, json);
  const entries =
    isObject(json) && (form === 'map' || isKeyed(field))
      ? Object.entries(json).map(([key, value]) => ({ key, value }))
      : json;
  if (!Array.isArray(entries)) return json;
  const items = entries.map((item) => valueFrom(type, item));
  return form === 'map'
    ? new Map(items.map((item) => (isObject(item) ? [item.key, item.value] : [item, item])))
    : items;
}

/** From parsed JSON to what the encoder takes. As in brpc, unknown members are ignored. */
export function fromBrpcJson(plan: Plan, json: unknown): unknown {
  if (!isObject(json)) return json;
  const known = Object.entries(json).flatMap(([key, value]): [string, unknown][] => {
    const field = plan.byName.get(key);
    return field ? [[field.name, fieldFrom(field, value)]] : [];
  });
  return Object.fromEntries(known);
}
