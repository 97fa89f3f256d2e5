// A message type reduced to what encoding and decoding need. protobufjs parses schemas, but its own codec gives no
// bigint or typed array, names no field in an error, and cannot bound what a peer makes it allocate.
import protobuf from 'protobufjs';
import { MESSAGE_LIMITS } from '../codec/limits.js';
import { enumScalar, SCALARS, type Scalar } from '../wire/proto-scalars.js';

/** protobuf's own limit on nesting. */
export const MAX_DEPTH = MESSAGE_LIMITS.maxNesting;

/** A decoded message, or one to encode. */
export type Message = Record<string, unknown>;

export interface Field {
  /** Its key in a message. */
  readonly name: string;
  readonly protoName: string;
  readonly id: number;
  readonly form: 'single' | 'repeated' | 'map';
  /** For a map, the plan of an entry, whose fields are `key` and `value`. */
  readonly type: Scalar | Plan;
  readonly packed: boolean;
  readonly group: boolean;
  readonly required: boolean;
  /** Whether a zero is written, which is how the receiver tells it from an absent value. */
  readonly hasPresence: boolean;
  /** What a single field reads as when it is absent; undefined to leave it out. */
  readonly fallback: unknown;
  readonly oneof: protobuf.OneOf | undefined;
  readonly reflection: protobuf.Field;
}

export class Plan {
  /** In the order of their numbers. */
  readonly fields: Field[] = [];
  readonly byId = new Map<number, Field>();
  /** Under both spellings. */
  readonly byName = new Map<string, Field>();
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  add(field: Field): this {
    this.fields.push(field);
    this.byId.set(field.id, field);
    if (!this.byName.has(field.protoName)) this.byName.set(field.protoName, field);
    this.byName.set(field.name, field);
    return this;
  }
}

export const fullNameOf = (object: protobuf.ReflectionObject): string => object.fullName.slice(1);

const plans = new WeakMap<protobuf.Type, Plan>();

function typeOf({ resolvedType, type }: protobuf.Field): Scalar | Plan {
  if (resolvedType instanceof protobuf.Type) return planOf(resolvedType);
  return resolvedType ? enumScalar(resolvedType.values) : (SCALARS[type] as Scalar);
}

/** The `[default = ...]` of proto2. */
function declaredDefault(field: protobuf.Field, type: Scalar): unknown {
  const declared: unknown = field.options?.default;
  if (declared === undefined) return undefined;
  if (field.bytes) return new Uint8Array(field.typeDefault as Uint8Array);
  return type.accept(field.long ? BigInt(String(field.typeDefault)) : declared);
}

function fieldOf(reflection: protobuf.Field): Field {
  const { name, protoName, id, required, hasPresence, repeated, partOf } = reflection;
  const type = typeOf(reflection);
  const scalar = type instanceof Plan ? undefined : type;
  const oneof = partOf && !partOf.isProto3Optional ? partOf : undefined;
  const fallback =
    !scalar || oneof || required
      ? undefined
      : hasPresence
        ? declaredDefault(reflection, scalar)
        : scalar.zero;
  const packed = repeated && reflection.packed && scalar !== undefined && scalar.wireType !== 2;
  const group = !scalar && reflection.delimited;
  const field = {
    name,
    protoName,
    id,
    type,
    packed,
    group,
    required,
    hasPresence,
    fallback,
    oneof,
    reflection,
  };
  if (!(reflection instanceof protobuf.MapField)) return { ...field, form: repeated ? 'repeated' : 'single' };
  const part = (partName: string, partId: number, partType: Scalar | Plan): Field => ({
    ...field,
    ...{
      name: partName,
      protoName: partName,
      id: partId,
      form: 'single',
      type: partType,
      group: false,
      hasPresence: true,
    },
    fallback: partType instanceof Plan ? undefined : partType.zero,
  });
  const entry = new Plan(`${fullNameOf(reflection)} entry`)
    .add(part('key', 1, SCALARS[reflection.keyType] as Scalar))
    .add(part('value', 2, type));
  return { ...field, form: 'map', type: entry, group: false };
}

export function planOf(type: protobuf.Type): Plan {
  const known = plans.get(type);
  if (known) return known;
  // Registered before it is filled, since a message can hold itself.
  const plan = new Plan(fullNameOf(type));
  plans.set(type, plan);
  for (const field of type.fieldsArray.toSorted((a, b) => a.id - b.id)) plan.add(fieldOf(field));
  return plan;
}
