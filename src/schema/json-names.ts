// The key that each JSON mapping gives a field.
import { SCALARS } from '../core/protobuf/scalars.js';
import { perPlan, Plan, type Field } from './plan.js';

/** brpc's own, or protobuf's standard one. */
export type Mapping = 'json' | 'proto-json';

/** Its bare name, even for an extension. `_Z045_` in a name is how brpc spells character 45. */
export function brpcKey({ protoName }: Field): string {
  return protoName
    .slice(protoName.lastIndexOf('.') + 1)
    .replace(/_Z([01]\d\d|2[0-4]\d|25[0-5])_/g, (_, code: string) => String.fromCharCode(Number(code)));
}

/** brpc writes as an object any repeated message of just a string `key` and a `value`, declared as a map or not. */
export function isKeyed({ form, type }: Field): boolean {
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

const isExtension = ({ name }: Field): boolean => name.startsWith('.');

/** Null for a key that two extensions share. */
type Keys = ReadonlyMap<string, Field | null>;

function brpcKeys({ fields, byName }: Plan): Keys {
  const keys = new Map<string, Field | null>();
  for (const field of fields.filter(isExtension))
    keys.set(brpcKey(field), keys.has(brpcKey(field)) ? null : field);
  for (const field of fields) if (!isExtension(field)) keys.set(brpcKey(field), field);
  return new Map([...byName, ...keys]);
}

function standardKeys({ fields }: Plan): Keys {
  const own = fields.filter((field) => !isExtension(field));
  // Of two spellings that are the same, the later counts.
  return new Map([
    ...own.map((field) => [field.name, field] as const),
    ...own.map((field) => [field.protoName, field] as const),
    ...own.map((field) => [field.reflection.jsonName, field] as const),
    ...fields.filter(isExtension).map((field) => [`[${field.protoName.slice(1)}]`, field] as const),
  ]);
}

const KEYS = { json: perPlan(brpcKeys), 'proto-json': perPlan(standardKeys) };

/** The fields by every key that is read as them. */
export const keysOf = (plan: Plan, mapping: Mapping): Keys => KEYS[mapping](plan);
