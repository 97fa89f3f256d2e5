// The fields of a message type that hold tensors, and the ways to them through a decoded message.
//
// Their elements go through neither the encoder nor the decoder. A short handle takes the place of each run of them, so
// that the codec still decides all that protobuf defines: order, presence, merging, oneofs and maps.
import { isMap } from 'node:util/types';
import { checkText, invalid, isList } from '../../core/checks.js';
import { fieldError, type ErrorCode } from '../../core/errors.js';
import { DELIMITED, VARINT } from '../../core/protobuf/reader.js';
import { SCALARS, type Scalar } from '../../core/protobuf/scalars.js';
import { suggestion } from '../../core/suggest.js';
import { arrayClass, DTYPE_NAMES, type DType } from '../../core/tensor/dtype.js';
import { isAbsent, presentFields } from '../absent-default.js';
import { Plan, type Field, type Message } from '../plan.js';
import { MESSAGE_LIMITS } from './limits.js';
import { HEAP_COST, type Meter, type Paced } from './meter.js';

/** A field that holds elements. */
export interface Leaf {
  readonly field: Field;
  /** As the layout's `fields` has it. */
  readonly name: string;
  readonly type: Scalar;
  readonly dtypes: readonly DType[];
  /** The size of a handle, which is one value of a packed field. It is 0 for varints, which have to be decoded. */
  readonly handleSize: number;
}

/** A field on the way to a leaf. For a map, `inner` has the value field of its entries. */
interface Branch {
  readonly field: Field;
  readonly inner: FieldTree;
}

/** By field number. */
export type FieldTree = Map<number, Leaf | Branch>;

interface Hop {
  readonly field: Field;
  /** An index or a key, if the field is a list or a map. */
  readonly key: unknown;
  readonly to: Leaf | Branch;
}

/** The way to one tensor. The last hop is to a leaf. */
export type FieldPath = readonly Hop[];

/** What a leaf's value is when decoded: bytes, a typed array, or a list of bools. */
export type Values = ArrayLike<unknown>;

const MAP_VALUE = 2;
const NARROW_DTYPES: readonly DType[] = ['int8', 'uint8', 'int16', 'uint16', 'float16', 'bfloat16'];

export const leafOf = (path: FieldPath): Leaf => path.at(-1)?.to as Leaf;
export const pathText = (path: FieldPath): string =>
  path.map(({ field, key }) => (key === undefined ? field.name : `${field.name}.${key as string}`)).join('.');

/** Whether the field has many values, each a message or the bytes of a tensor. */
const isKeyed = ({ form, type }: Field): boolean =>
  form !== 'single' && (type instanceof Plan || type.wireType === DELIMITED);

/** What one value of the field is, which for a map skips the entry. */
const valueNode = (node: Leaf | Branch): Leaf | Branch =>
  node.field.form === 'map' ? ((node as Branch).inner.get(MAP_VALUE) as Leaf | Branch) : node;

export function emptyValue(node: Leaf | Branch): unknown {
  if ('inner' in node) return {};
  return node.type === SCALARS.bool ? [] : new (node.type.array ?? Uint8Array)(0);
}

function leafFor(field: Field, name: string): Leaf | undefined {
  const { type } = field;
  if (type instanceof Plan) return undefined;
  if (type === SCALARS.bytes) return { field, name, type, dtypes: DTYPE_NAMES, handleSize: 4 };
  if (field.form !== 'repeated') return undefined;
  if (type === SCALARS.bool) return { field, name, type, dtypes: ['bool'], handleSize: 0 };
  const { array, wireType } = type;
  if (array === undefined) return undefined;
  const dtypes = DTYPE_NAMES.filter((dtype) => arrayClass(dtype).name === array.name);
  // protobuf has no integers under 32 bits, so services send theirs, and the bits of half floats, in wider ones.
  if (wireType === VARINT && array.BYTES_PER_ELEMENT === 4) dtypes.push(...NARROW_DTYPES);
  return { field, name, type, dtypes, handleSize: wireType === VARINT ? 0 : array.BYTES_PER_ELEMENT };
}

function graft(tree: FieldTree, plan: Plan, names: readonly string[], whole: string): void {
  const [name = '', ...rest] = names;
  const field = plan.byName.get(name);
  if (field === undefined) {
    const known = plan.fields.map((each) => each.name);
    throw invalid('fields', whole, `${plan.name} has no field ${name}; ${suggestion(name, known)}`);
  }
  if (field.form === 'map') rest.unshift('value');
  const { type, id } = field;
  if (rest.length > 0 && type instanceof Plan && !field.group) {
    if (!tree.has(id)) tree.set(id, { field, inner: new Map() });
    graft((tree.get(id) as Branch).inner, type, rest, whole);
    return;
  }
  const leaf = rest.length === 0 ? leafFor(field, whole) : undefined;
  if (!leaf)
    throw invalid('fields', whole, 'it must lead through messages to bytes, or to repeated numbers or bools');
  tree.set(id, leaf);
}

/** A list's index or a map's key, or undefined if `given` is none. */
function keyOf(field: Field, given: unknown): unknown {
  const type = (field.form === 'map' ? (field.type as Plan).fields[0]?.type : SCALARS.uint32) as Scalar;
  const key =
    type.accept(given) ??
    (/^-?\d{1,20}$/.test(String(given)) ? type.accept(BigInt(given as string)) : undefined);
  return field.form === 'map' || (key as number) < MESSAGE_LIMITS.maxTensors ? key : undefined;
}

const own = (message: Message, name: string): unknown =>
  Object.hasOwn(message, name) && !isAbsent(message, name) ? message[name] : undefined;

function get(message: Message, { field, key }: Hop): unknown {
  const value = own(message, field.name);
  if (key === undefined || value === undefined) return value;
  return isMap(value) ? value.get(key) : (value as unknown[])[key as number];
}

function set(message: Message, { field, key, to }: Hop, value: unknown): void {
  if (key === undefined) {
    message[field.name] = value;
    return;
  }
  const members = (message[field.name] = own(message, field.name) ?? (field.form === 'map' ? new Map() : []));
  if (isMap(members)) {
    members.set(key, value);
    return;
  }
  const list = members as unknown[];
  while (list.length < (key as number)) list.push(emptyValue(to));
  list[key as number] = value;
}

/** Undefined if the message lacks the field, or one on the way to it. */
export function valueAt(message: Message, path: FieldPath): Values | undefined {
  return path.reduce<unknown>((holder, hop) => holder && get(holder as Message, hop), message) as
    Values | undefined;
}

/** Adds the messages on the way that are missing. */
export function setValueAt(message: Message, path: FieldPath, values: Values): void {
  let holder = message;
  for (const hop of path) {
    const value = 'inner' in hop.to ? (get(holder, hop) ?? {}) : values;
    set(holder, hop, value);
    holder = value as Message;
  }
}

/** What `takeValues` took, by the empty value that it left in its place. */
export type Taken = Map<unknown, { readonly leaf: Leaf; readonly values: Values }>;

/** Empties the leaves of a decoded message. */
export function* takeValues(tree: FieldTree, message: Message, taken: Taken, meter: Meter): Paced {
  for (const node of tree.values()) {
    const { field } = node;
    const to = valueNode(node);
    const whole = own(message, field.name);
    if (whole === undefined) continue;
    for (const [key, value] of isKeyed(field)
      ? (whole as Map<unknown, unknown>).entries()
      : [[undefined, whole]]) {
      if (meter.due()) yield;
      if ('inner' in to) {
        yield* takeValues(to.inner, value as Message, taken, meter);
      } else if ((value as Values).length > 0) {
        meter.holdMember('map', taken.size);
        meter.holdObjects(HEAP_COST.typedArray + HEAP_COST.object);
        const empty = emptyValue(to);
        taken.set(empty, { leaf: to, values: value as Values });
        set(message, { field, key, to }, empty);
      }
    }
  }
}

const hasRequired = (tree: FieldTree): boolean =>
  [...tree.values()].some((node) => node.field.required || ('inner' in node && hasRequired(node.inner)));

/** A copy in which required fields are set, since a sender leaves them to its tensors. The encoder refuses what is no message. */
function withRequired(tree: FieldTree, given: unknown): unknown {
  if (typeof given !== 'object' || given === null || Symbol.iterator in given) return given;
  const message = presentFields(given) as Message;
  for (const node of tree.values()) {
    const { name, protoName, required, form } = node.field;
    const key = own(message, protoName) === undefined ? name : protoName;
    const value = own(message, key) ?? (required ? emptyValue(node) : undefined);
    const to = valueNode(node);
    if (value === undefined) continue;
    const fill = (inner: unknown): unknown => ('inner' in to ? withRequired(to.inner, inner) : inner);
    if (form === 'single') message[key] = fill(value);
    else if (Array.isArray(value)) message[key] = value.map(fill);
    else if (isMap(value)) message[key] = new Map(Array.from(value, ([at, inner]) => [at, fill(inner)]));
    else if (form === 'map' && typeof value === 'object')
      message[key] = Object.fromEntries(
        Object.entries(value as Message).map(([at, inner]) => [at, fill(inner)]),
      );
  }
  return message;
}

export class TensorFields {
  readonly tree: FieldTree = new Map();
  readonly #plan: Plan;
  readonly #names: readonly string[];
  readonly #anyRequired: boolean;

  constructor(plan: Plan, names: readonly string[] = []) {
    if (!isList(names)) throw invalid('fields', names, "it must be an array of fields' paths");
    for (const name of names) graft(this.tree, plan, checkText('fields', name).split('.'), name);
    this.#plan = plan;
    this.#names = names;
    this.#anyRequired = hasRequired(this.tree);
  }

  /** A sender's message, in a form that encodes before its tensors are in it. */
  encodable(message: unknown): unknown {
    return this.#anyRequired ? withRequired(this.tree, message) : message;
  }

  /** Checks a description's `field`, and that it can hold this dtype. */
  resolve(given: string | readonly unknown[], dtype: DType, code: ErrorCode): FieldPath {
    const steps = typeof given === 'string' ? given.split('.') : given;
    const path: Hop[] = [];
    let [tree, plan] = [this.tree, this.#plan];
    for (let at = 0; at < steps.length;) {
      const node = tree.get(plan.byName.get(steps[at++] as string)?.id ?? 0);
      if (node === undefined) break;
      const { field } = node;
      const key = isKeyed(field) ? keyOf(field, steps[at++]) : undefined;
      if (isKeyed(field) && key === undefined) break;
      const to = valueNode(node);
      path.push({ field, key, to });
      if ('inner' in to) [tree, plan] = [to.inner, to.field.type as Plan];
      else if (at < steps.length) break;
      else if (to.dtypes.includes(dtype)) return path;
      else throw fieldError(code, 'dtype', dtype, `${to.name} holds ${to.dtypes.join(' or ')}`);
    }
    const rule = `it must be one of the layout's fields (${this.#names.join(', ')}), with an index after each list and a key after each map`;
    throw fieldError(code, 'field', given, rule);
  }
}
