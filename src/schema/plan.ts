// A message type reduced to what encoding and decoding need.
import { SCALARS, type Scalar } from '../core/protobuf/scalars.js';
import { absentProperty } from './absent-default.js';
import { isAttachmentField } from './attachment-field.js';
import { declaredDefault } from './default-literal.js';
import { MESSAGE_LIMITS } from './payload/limits.js';
import * as protobuf from './reflection.js';

/** protobuf's own limit on nesting. */
export const MAX_DEPTH = MESSAGE_LIMITS.maxNesting;

/** A protobuf message as a plain object, with a property for each field. */
export type Message = Record<string, unknown>;

export interface Field {
  /** Its key in a message. */
  readonly name: string;
  readonly protoName: string;
  readonly jsonName: string;
  readonly id: number;
  readonly form: 'single' | 'repeated' | 'map';
  /** For a map, the plan of an entry, whose fields are `key` and `value`. */
  readonly type: Scalar | Plan;
  readonly enumType: protobuf.Enum | undefined;
  /** Whether it is a `string` that need not be UTF-8, as in proto2. */
  readonly unchecked: boolean;
  readonly packed: boolean;
  readonly group: boolean;
  /** Whether it extends a MessageSet. */
  readonly setItem: boolean;
  readonly required: boolean;
  /** Whether a zero is written, which is how the receiver tells it from an absent value. */
  readonly hasPresence: boolean;
  /** What a single field with no presence reads as when it is not on the wire. */
  readonly fallback: unknown;
  /** What stands for a field that is absent and declares a default. */
  readonly absent: PropertyDescriptor | undefined;
  readonly oneof: protobuf.OneOf | undefined;
  readonly reflection: protobuf.Field;
}

/** The engine's one copy of a property's name. Access by any other copy is never optimized. */
const interned = (name: string): string => Object.keys({ [name]: 0 })[0] ?? name;

export class Plan {
  /** In the order of their numbers. */
  readonly fields: Field[] = [];
  readonly byId = new Map<number, Field>();
  /** Under both spellings. */
  readonly byName = new Map<string, Field>();
  readonly required: Field[] = [];
  /** Where a received message has the fields that this plan lacks. To another plan their numbers mean other things. */
  readonly unknownKey = Symbol('unknown fields');
  readonly name: string;
  /** Undefined for a map's entry. */
  readonly reflection: protobuf.Type | undefined;

  constructor(name: string, reflection?: protobuf.Type) {
    this.name = name;
    this.reflection = reflection;
  }

  add(given: Field): this {
    const [name, protoName] = [interned(given.name), interned(given.protoName)];
    const field = { ...given, name, protoName };
    if (field.required) this.required.push(field);
    this.fields.push(field);
    this.byId.set(field.id, field);
    if (!this.byName.has(field.protoName)) this.byName.set(field.protoName, field);
    this.byName.set(field.name, field);
    return this;
  }
}

/** Makes something of each plan once, on first need. */
export function perPlan<T>(make: (plan: Plan) => T): (plan: Plan) => T {
  const made = new WeakMap<Plan, T>();
  return (plan) => made.get(plan) ?? (made.set(plan, make(plan)).get(plan) as T);
}

export const fullNameOf = (object: protobuf.ReflectionObject): string => object.fullName.slice(1);

const plans = new WeakMap<protobuf.Type, Plan>();

export function scalarOf({ resolvedType, type }: protobuf.Field): Scalar | undefined {
  if (resolvedType instanceof protobuf.Type) return undefined;
  return resolvedType ? resolvedType.scalar : SCALARS[type];
}

/** Throws unless each default is a value of its field's type. */
export function checkDefaults(type: protobuf.Type): void {
  for (const field of type.fieldsArray) {
    const scalar = field.options && scalarOf(field);
    if (scalar) declaredDefault(field, scalar);
  }
}

function fieldOf(reflection: protobuf.Field, planFor: (type: protobuf.Type) => Plan): Field {
  const { name, id, required, repeated, partOf, declaringField, resolvedType, parent } = reflection;
  const scalar = scalarOf(reflection);
  const type = scalar ?? planFor(resolvedType as protobuf.Type);
  const oneof = partOf && !partOf.isProto3Optional ? partOf : undefined;
  const { hasPresence } = reflection;
  const declared = scalar && hasPresence && !oneof ? declaredDefault(reflection, scalar) : undefined;
  const field: Field = {
    name,
    protoName: declaringField ? name.replace(/[^.]+$/, declaringField.protoName) : reflection.protoName,
    jsonName: reflection.jsonName,
    id,
    form: repeated ? 'repeated' : 'single',
    type,
    enumType: resolvedType instanceof protobuf.Enum ? resolvedType : undefined,
    unchecked: type === SCALARS.string && !reflection.checksUtf8,
    packed: repeated && reflection.packed && scalar !== undefined && scalar.wireType !== 2,
    group: !scalar && reflection.delimited,
    setItem: !scalar && !repeated && parent.options?.message_set_wire_format === true,
    required,
    hasPresence,
    fallback: hasPresence ? undefined : scalar?.zero,
    absent: declared === undefined ? undefined : absentProperty(name, declared),
    oneof,
    reflection,
  };
  if (!(reflection instanceof protobuf.MapField)) return field;
  const part = (partName: string, partId: number, partType: Scalar | Plan): Field => ({
    ...field,
    name: partName,
    protoName: partName,
    jsonName: partName,
    id: partId,
    form: 'single',
    type: partType,
    enumType: partType === type ? field.enumType : undefined,
    unchecked: partType === SCALARS.string && !reflection.checksUtf8,
    group: false,
    hasPresence: true,
    fallback: partType instanceof Plan ? undefined : partType.zero,
  });
  const entry = new Plan(`${fullNameOf(reflection)} entry`)
    .add(part('key', 1, SCALARS[reflection.keyType] as Scalar))
    .add(part('value', 2, type));
  return { ...field, form: 'map', type: entry, enumType: undefined, unchecked: false, group: false };
}

export function planOf(root: protobuf.Type): Plan {
  const known = plans.get(root);
  if (known) return known;
  // A plan is filled later than it is made, since a message can hold itself, and types can chain further than the stack.
  const made = new Map<protobuf.Type, Plan>();
  const planFor = (type: protobuf.Type): Plan => {
    const plan = plans.get(type) ?? made.get(type) ?? new Plan(fullNameOf(type), type);
    if (!plans.has(type)) made.set(type, plan);
    return plan;
  };
  const result = planFor(root);
  for (const [type, plan] of made)
    for (const field of type.fieldsArray.toSorted((a, b) => a.id - b.id))
      if (!isAttachmentField(field)) plan.add(fieldOf(field, planFor));
  for (const [type, plan] of made) plans.set(type, plan);
  return result;
}
