import { asBytes } from '../core/buffer/bytes.js';
import { invalid } from '../core/checks.js';
import { limitError } from '../core/errors.js';
import { GROUP_END, GROUP_START, VARINT } from '../core/protobuf/reader.js';
import type { Scalar } from '../core/protobuf/scalars.js';
import { ProtoWriter } from '../core/protobuf/writer.js';
import { suggestion } from '../core/suggest.js';
import { show } from '../core/text.js';
import { isAbsent } from './absent-default.js';
import { MAX_DEPTH, Plan, type Field, type Message } from './plan.js';

function accepted(type: Scalar, value: unknown, path: string, index?: number): unknown {
  const result = type.accept(value);
  if (result !== undefined) return result;
  throw invalid(index === undefined ? path : `${path}[${index}]`, value, `it must be ${type.rule}`);
}

function writeNested(writer: ProtoWriter, field: Field, value: unknown, path: string, depth: number): void {
  if (field.group) {
    writeMessage(writer.tag(field.id, GROUP_START), field.type as Plan, value, path, depth + 1);
    writer.tag(field.id, GROUP_END);
    return;
  }
  const mark = writer.open(field.id);
  writeMessage(writer, field.type as Plan, value, path, depth + 1);
  writer.close(mark);
}

function writeRepeated(writer: ProtoWriter, field: Field, given: unknown, path: string, depth: number): void {
  const typed = ArrayBuffer.isView(given) && !(given instanceof DataView);
  if (!typed && !Array.isArray(given)) throw invalid(path, given, 'it must be an array');
  const values = given as ArrayLike<unknown>;
  const { id, type, packed } = field;
  // Detached memory would pass for an empty array.
  const bytes = typed ? asBytes(path, given) : undefined;
  if (type instanceof Plan) {
    for (let index = 0; index < values.length; index++)
      writeNested(writer, field, values[index], `${path}[${index}]`, depth);
  } else if (
    packed &&
    bytes?.length &&
    type.wireType !== VARINT &&
    type.array &&
    given instanceof type.array
  ) {
    writer.bytes(id, bytes);
  } else if (values.length > 0) {
    const mark = packed ? writer.open(id) : 0;
    for (let index = 0; index < values.length; index++) {
      type.write(packed ? writer : writer.tag(id, type.wireType), accepted(type, values[index], path, index));
    }
    if (packed) writer.close(mark);
  }
}

/** A plain object's keys are strings, whatever the map's are. */
function keyFromText(type: Scalar, text: string): unknown {
  if (typeof type.zero === 'string') return text;
  if (text === 'true' || text === 'false') return text === 'true';
  return /^-?\d{1,20}$/.test(text) ? BigInt(text) : text;
}

function writeMap(writer: ProtoWriter, field: Field, given: unknown, path: string, depth: number): void {
  if (typeof given !== 'object' || Array.isArray(given))
    throw invalid(path, given, 'it must be a Map or an object');
  const keyType = (field.type as Plan).fields[0]?.type as Scalar;
  const entries =
    given instanceof Map
      ? (given as Map<unknown, unknown>)
      : Object.entries(given as Message).map(([key, value]) => [keyFromText(keyType, key), value]);
  for (const [key, value] of entries)
    writeNested(writer, field, { key, value }, `${path}[${show(key)}]`, depth);
}

/** A misspelt field would otherwise be dropped without a word. */
function checkKeys(plan: Plan, message: Message, path: string): void {
  const oneofs = new Map<unknown, string>();
  for (const key of Object.keys(message)) {
    const field = plan.byName.get(key);
    const value = message[key];
    if (value === undefined) continue;
    if (field === undefined) {
      throw invalid(
        `${path}.${key}`,
        value,
        `${plan.name} has no such field; ${suggestion(
          key,
          plan.fields.map(({ name }) => name),
        )}`,
      );
    }
    if (value === null) continue;
    const twice = key !== field.name && message[field.name] !== undefined && !isAbsent(message, field.name);
    const rival = twice ? field.name : oneofs.get(field.oneof);
    if (rival !== undefined)
      throw invalid(`${path}.${key}`, value, `${rival} is set too, and only one of them can be`);
    if (field.oneof) oneofs.set(field.oneof, key);
  }
}

/** A field named `constructor` or `toString` must not find Object's own. */
function valueAt(message: Message, key: string): unknown {
  return key in Object.prototype && !Object.hasOwn(message, key) ? undefined : message[key];
}

function valueOf(message: Message, { name, protoName, absent }: Field): unknown {
  const value = absent && isAbsent(message, name) ? undefined : valueAt(message, name);
  return value ?? (protoName === name ? undefined : valueAt(message, protoName));
}

function writeMessage(writer: ProtoWriter, plan: Plan, given: unknown, path: string, depth: number): void {
  if (typeof given !== 'object' || given === null || Symbol.iterator in given)
    throw invalid(path, given, `it must be an object with the fields of ${plan.name}`);
  if (depth > MAX_DEPTH) throw limitError("a message's depth", depth, MAX_DEPTH);
  const message = given as Message;
  checkKeys(plan, message, path);
  for (const field of plan.fields) {
    const value = valueOf(message, field);
    const at = `${path}.${field.name}`;
    const { type } = field;
    if (value === undefined || value === null) {
      if (field.required) throw invalid(at, value, 'it is required');
    } else if (field.form !== 'single') {
      (field.form === 'map' ? writeMap : writeRepeated)(writer, field, value, at, depth);
    } else if (type instanceof Plan) {
      writeNested(writer, field, value, at, depth);
    } else {
      const scalar = accepted(type, value, at);
      const zero = Object.is(scalar, type.zero) || (scalar instanceof Uint8Array && scalar.length === 0);
      if (field.hasPresence || !zero) type.write(writer.tag(field.id, type.wireType), scalar);
    }
  }
  const unknown = (given as Record<symbol, string | undefined>)[plan.unknownKey];
  if (unknown !== undefined) writer.rawText(unknown, 'latin1');
}

// A getter on a message can encode another, so a writer in use is not shared.
const idleWriters: ProtoWriter[] = [];

/** Checks every value, and writes what C++ protobuf would. The result shares a slab: see `ProtoWriter`. */
export function encodeMessage(plan: Plan, message: unknown): Uint8Array {
  const writer = idleWriters.pop() ?? new ProtoWriter();
  writeMessage(writer.begin(), plan, message, 'message', 0);
  idleWriters.push(writer);
  return writer.finish();
}
