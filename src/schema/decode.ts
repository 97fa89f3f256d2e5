import { asError, inContext, limitError, TensorwireError } from '../core/errors.js';
import { DELIMITED, type ProtoReader } from '../core/protobuf/reader.js';
import { SCALARS, type Scalar } from '../core/protobuf/scalars.js';
import { printAsValues } from './absent-default.js';
import { Numbers } from './numbers.js';
import { ObjectCosts } from './object-costs.js';
import { HEAP_COST, type Meter, type Paced } from './payload/meter.js';
import { copyOf, eachVarint, PIECE, readName, readText, shortCopy } from './payload/paced-fields.js';
import { MAX_DEPTH, Plan, type Field, type Message } from './plan.js';
import { UnknownFields } from './unknown-fields.js';

const { string: STRING, bytes: BYTES } = SCALARS;

/** A message that more fields may still come for, since a single one that comes twice is merged. */
class Draft {
  /** By the fields' indexes. */
  readonly values: unknown[];
  /** The member of each oneof that is set. */
  chosen: Map<unknown, Field> | undefined;
  unknown: UnknownFields | undefined;
  /** Whether it has unknown fields, or values that are drafts or `Numbers`. */
  unsettled = false;

  constructor(plan: Plan) {
    this.values = new Array<unknown>(plan.fields.length);
  }
}

const draftCost = (plan: Plan): number => 96 + 8 * plan.fields.length;

const isBoxed = (value: unknown): boolean =>
  typeof value === 'bigint' || (typeof value === 'number' && (value | 0) !== value);

class Decoder {
  /** The fields that lead to what is being read, for an error. */
  readonly path: string[] = [];
  readonly #reader: ProtoReader;
  readonly #meter: Meter;
  readonly #maxDepth: number;
  readonly #costs = new ObjectCosts();
  /** The heap that drafts take now, and the most that they have. Only the most is charged. */
  #drafts = 0;
  #draftsHeld = 0;

  constructor(reader: ProtoReader, meter: Meter, maxDepth: number) {
    this.#reader = reader;
    this.#meter = meter;
    this.#maxDepth = maxDepth;
  }

  draft(plan: Plan): Draft {
    if (this.path.length > this.#maxDepth)
      throw limitError("a message's depth", this.path.length, this.#maxDepth, 'maxNesting');
    // A few are too short-lived to count.
    if ((this.#drafts += draftCost(plan)) > this.#draftsHeld + 4096) {
      this.#meter.holdObjects(this.#drafts - this.#draftsHeld);
      this.#draftsHeld = this.#drafts;
    }
    this.#meter.scan(draftCost(plan));
    return new Draft(plan);
  }

  /** Reads up to the reader's end, or else to the end of the group with this number. */
  *read(plan: Plan, draft: Draft, group = 0): Paced {
    const reader = this.#reader;
    const meter = this.#meter;
    const { values } = draft;
    while (group !== 0 || reader.more) {
      if (meter.due()) yield;
      reader.name = plan.name;
      const start = reader.position;
      const id = reader.field();
      if (id === group && reader.endsGroup) return;
      const field = plan.byId.get(id);
      if (field === undefined) {
        draft.unsettled = true;
        yield* (draft.unknown ??= new UnknownFields(reader, meter)).read(start);
        continue;
      }
      this.path.push(field.name);
      if (field.oneof) choose(draft, field);
      const { type, form, index } = field;
      if (type instanceof Plan) {
        const inner =
          (form === 'single' ? (values[index] as Draft | undefined) : undefined) ?? this.draft(type);
        const outer = field.group ? reader.enterGroup() : reader.enter();
        yield* this.read(type, inner, field.group ? id : 0);
        reader.leave(outer);
        if (form === 'single') {
          values[index] = inner;
          draft.unsettled = true;
        } else {
          if (inner.unsettled) yield* this.settle(type, inner);
          if (form === 'repeated') this.#push(values, index, this.finish(type, inner));
          else this.#addEntry((values[index] ??= new Map()) as Map<unknown, unknown>, type, inner);
        }
      } else if (type.wireType === DELIMITED) {
        const value = reader.peekLength() > PIECE ? yield* this.#longValue(type) : this.#shortValue(type);
        if (form === 'single') values[index] = value;
        else this.#push(values, index, value);
      } else if (form === 'single') {
        const value = type.read(reader);
        if (values[index] === undefined && isBoxed(value)) meter.holdObjects(HEAP_COST.boxed);
        values[index] = value;
      } else if (type.array) {
        draft.unsettled = true;
        const earlier = values[index];
        const numbers =
          earlier instanceof Numbers ? earlier : (values[index] = new Numbers(type, type.array, meter));
        if (!numbers.readShort(reader)) yield* numbers.read(reader, start);
      } else {
        yield* this.#readList(values, index, type);
      }
      this.path.pop();
    }
  }

  /** The part of finishing that can be long. Only a draft that is `unsettled` needs it. */
  *settle(plan: Plan, draft: Draft): Paced {
    const { values } = draft;
    for (let index = 0; index < values.length; index++) {
      const value = values[index];
      if (value instanceof Numbers) values[index] = value.whole ?? (yield* value.trimmed());
      if (!(value instanceof Draft)) continue;
      const { name, type } = plan.fields[index] as Field;
      this.path.push(name);
      if (value.unsettled) yield* this.settle(type as Plan, value);
      values[index] = this.finish(type as Plan, value);
      this.path.pop();
      if (this.#meter.due()) yield;
    }
    if (draft.unknown) yield* draft.unknown.settle();
  }

  finish(plan: Plan, { values, unknown }: Draft): Message {
    const message: Message = {};
    let count = 0;
    let absent = 0;
    let shape = 0;
    for (let index = 0; index < values.length; index++) {
      const field = plan.fields[index] as Field;
      const value = values[index] ?? this.#missing(field);
      if (value !== undefined) {
        message[field.name] = value;
      } else if (field.absent) {
        Object.defineProperty(message, field.name, field.absent);
        absent++;
      } else {
        continue;
      }
      count++;
      shape = ObjectCosts.extend(shape, value === undefined ? -field.id : field.id);
    }
    if (unknown) Object.defineProperty(message, plan.unknownKey, { value: unknown.text });
    if (absent > 0) printAsValues(message);
    this.#meter.holdObjects(this.#costs.of(count, absent, shape));
    this.#meter.work(count + (values.length >> 3));
    this.#drafts -= draftCost(plan);
    return message;
  }

  #missing({ form, type, name, required, fallback }: Field): unknown {
    if (required) {
      this.path.push(name);
      throw new TensorwireError('BAD_MESSAGE', 'it is required, and absent');
    }
    // A copy, since its receiver may transfer it.
    if (form === 'single')
      return type === BYTES && fallback ? shortCopy(fallback as Uint8Array, this.#meter) : fallback;
    const array = type instanceof Plan ? undefined : type.array;
    this.#meter.holdObjects(
      array ? HEAP_COST.typedArray : form === 'map' ? HEAP_COST.collection : HEAP_COST.emptyList,
    );
    return array ? new array(0) : form === 'map' ? new Map() : [];
  }

  #shortValue(type: Scalar): unknown {
    if (type === STRING) return readName(this.#reader, this.#meter, 'a string', PIECE);
    return shortCopy(this.#reader.view(), this.#meter);
  }

  #longValue(type: Scalar): Paced<unknown> {
    return type === STRING ? readText(this.#reader, this.#meter) : copyOf(this.#reader.view(), this.#meter);
  }

  /** Of bools or enums. */
  #readList(values: unknown[], index: number, type: Scalar): Paced {
    return eachVarint(this.#reader, this.#meter, () => {
      this.#push(values, index, type.read(this.#reader));
    });
  }

  #push(values: unknown[], index: number, item: unknown): void {
    const items = (values[index] ??= []) as unknown[];
    this.#meter.holdMember('list', items.length);
    items.push(item);
  }

  #addEntry(map: Map<unknown, unknown>, plan: Plan, { values: [key, given] }: Draft): void {
    const [keyField, valueField] = plan.fields as [Field, Field];
    const { type } = valueField;
    this.path.push(valueField.name);
    const value =
      given ?? (type instanceof Plan ? this.finish(type, this.draft(type)) : this.#missing(valueField));
    this.path.pop();
    if (typeof key === 'string') this.#meter.lookUp(key, map.size);
    this.#meter.holdMember('map', map.size);
    map.set(key ?? keyField.fallback, value);
    this.#drafts -= draftCost(plan);
  }
}

/** The last member of a oneof to come is the one. */
function choose(draft: Draft, field: Field): void {
  const earlier = (draft.chosen ??= new Map()).get(field.oneof) as Field | undefined;
  if (earlier && earlier !== field) draft.values[earlier.index] = undefined;
  draft.chosen.set(field.oneof, field);
}

/** A message that shares no memory with `bytes`. */
export function* decodeMessage(
  plan: Plan,
  bytes: Uint8Array,
  meter: Meter,
  maxDepth = MAX_DEPTH,
): Paced<Message> {
  const decoder = new Decoder(meter.open(plan.name, bytes), meter, maxDepth);
  try {
    const draft = decoder.draft(plan);
    yield* decoder.read(plan, draft);
    if (draft.unsettled) yield* decoder.settle(plan, draft);
    return decoder.finish(plan, draft);
  } catch (thrown) {
    const field = [plan.name, ...decoder.path.slice(0, 12)].join('.');
    throw inContext(field, asError(thrown, 'BAD_MESSAGE'), { field });
  }
}
