// protobufjs's JSON mapping calls a type's `decode` and `create`, which it would generate from the schema's text. Each
// type is given ours instead.
import type protobuf from 'protobufjs';
import { isAbsent } from './absent-default.js';
import { decodeMessage } from './decode.js';
import { enumOf } from './json-scalars.js';
import { atOnce, Meter } from './payload/meter.js';
import { Plan, planOf, type Field, type Message } from './plan.js';

function reflectedValue(field: Field, value: unknown): unknown {
  if (field.type instanceof Plan) return reflected(field.type, value as Message);
  return typeof value === 'string' ? (enumOf(field)?.values[value] ?? value) : value;
}

/** A decoded message as protobufjs has one: enums are numbers, maps are objects, and absent defaults are left out. */
function reflected({ fields }: Plan, message: Message): Message {
  const result = Object.create(null) as Message;
  for (const field of fields) {
    const { name, form, type } = field;
    if (!Object.hasOwn(message, name) || (field.absent && isAbsent(message, name))) continue;
    const value = message[name];
    if (form === 'single') {
      result[name] = reflectedValue(field, value);
    } else if (form === 'repeated') {
      result[name] = Array.isArray(value) ? value.map((item) => reflectedValue(field, item)) : value;
    } else {
      const valueField = (type as Plan).fields[1] as Field;
      const entries = [...(value as Map<string, unknown>)];
      result[name] = Object.fromEntries(
        entries.map(([key, item]) => [key, reflectedValue(valueField, item)]),
      );
    }
  }
  return result;
}

export function replaceCodec(type: protobuf.Type): void {
  const decode = (bytes: Uint8Array): Message =>
    reflected(planOf(type), atOnce(decodeMessage(planOf(type), bytes, new Meter())));
  Object.assign(type, { decode, create: (message: Message) => message });
}
