// JSON goes by way of binary, so that every content type gives the same values and meets the same checks.
import protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { asError, fieldError, inContext, limitError, TensorwireError } from '../core/errors.js';
import { DELIMITED, GROUP_END, GROUP_START } from '../core/protobuf/reader.js';
import { SCALARS, type Scalar } from '../core/protobuf/scalars.js';
import { ProtoWriter } from '../core/protobuf/writer.js';
import { suggestion } from '../core/suggest.js';
import { show } from '../core/text.js';
import { encodeMessage } from './encode.js';
import { isKeyed, keysOf, type Mapping } from './json-names.js';
import { enumOf, floatOf, integerOf, renamedValue } from './json-scalars.js';
import { JsonTokens, MAX_VALUES, type Token } from './json-tokens.js';
import { declaredIn } from './link.js';
import type { Meter, Paced } from './payload/meter.js';
import { PIECE } from './payload/paced-fields.js';
import { Plan, planOf, type Field } from './plan.js';

export interface JsonDialect {
  readonly mapping: Mapping;
  /** Whether members, and in the standard mapping names of enum values, that the schema lacks are passed over. */
  readonly ignoreUnknown: boolean;
}

type Form = 'text' | 'wrapper' | 'value' | 'any';

/** The types that the standard mapping does not write as an object of their fields. A wrapper is its one field. */
const WELL_KNOWN = new Map(
  Object.entries({
    text: 'Timestamp Duration FieldMask',
    wrapper:
      'DoubleValue FloatValue Int64Value UInt64Value Int32Value UInt32Value BoolValue StringValue BytesValue Struct ListValue',
    value: 'Value',
    any: 'Any',
  }).flatMap(([form, names]) => names.split(' ').map((name) => [`google.protobuf.${name}`, form as Form])),
);
/** The field of `google.protobuf.Value` for each kind of JSON value. */
const VALUE_FIELDS: Partial<Record<Token, number>> = {
  null: 1,
  number: 2,
  string: 3,
  true: 4,
  false: 4,
  '{': 5,
  '[': 6,
};
const EXAMPLES: Partial<Record<Token, unknown>> = { null: null, true: true, false: false, '{': {}, '[': [] };

/** Each method starts with the first token of its value, and ends with the last. */
class Converter {
  readonly #json: JsonTokens;
  readonly #writer: ProtoWriter;
  readonly #meter: Meter;
  readonly #dialect: JsonDialect;
  readonly #standard: boolean;
  /** Names of fields, indexes of items, and keys of entries. */
  readonly #path: (string | number | { key: string })[] = [];
  #held = 0;

  constructor(json: JsonTokens, writer: ProtoWriter, meter: Meter, dialect: JsonDialect) {
    this.#json = json;
    this.#writer = writer;
    this.#meter = meter;
    this.#dialect = dialect;
    this.#standard = dialect.mapping === 'proto-json';
  }

  *document(plan: Plan): Paced {
    while (!this.#next()) yield;
    yield* this.#message(plan);
    while (!this.#next()) yield;
  }

  #next(): boolean {
    this.#holdWritten();
    return this.#json.next();
  }

  #holdWritten(): void {
    const { length } = this.#writer;
    if (length <= this.#held) return;
    this.#meter.holdBytes(length - this.#held);
    this.#held = length;
  }

  #is(token: Token): boolean {
    return this.#json.token === token;
  }

  /** Closing a long field moves all its bytes, to make room for its length. */
  #close(mark: number): void {
    this.#meter.scan(this.#writer.length - mark);
    this.#writer.close(mark);
  }

  #formOf({ name }: Plan): Form | undefined {
    return this.#standard ? WELL_KNOWN.get(name) : undefined;
  }

  #message(plan: Plan): Paced {
    const form = this.#formOf(plan);
    if (form === undefined) return this.#members(plan);
    if (form === 'wrapper') return this.#field(plan.fields[0] as Field);
    if (form !== 'value') return form === 'any' ? this.#any(plan) : this.#spelt(plan);
    if (this.#is('number') && !Number.isFinite(Number(this.#json.number)))
      throw this.#bad('it must be finite');
    return this.#field(plan.byId.get(VALUE_FIELDS[this.#json.token] ?? 0) as Field);
  }

  *#members(plan: Plan, inAny = false): Paced {
    if (!this.#is('{')) throw this.#bad(`it must be an object with the fields of ${plan.name}`);
    const keys = keysOf(plan, this.#dialect.mapping);
    /** By field or by oneof, the key that set it. */
    const set = new Map<object, string>();
    for (;;) {
      while (!this.#next()) yield;
      if (this.#is('}')) break;
      const key = this.#json.text();
      const field = keys.get(key);
      while (!this.#next()) yield;
      this.#path.push(field?.name ?? key);
      if (field === null) throw this.#bad(`two extensions of ${plan.name} have that name`);
      if (field === undefined) {
        if (!this.#dialect.ignoreUnknown && !(inAny && key === '@type'))
          throw this.#bad(
            `${plan.name} has no such field; ${suggestion(key.slice(0, 200), [...keys.keys()])}`,
          );
        yield* this.#skip();
      } else if (!this.#meansNothing(field)) {
        const rival = set.get(field.oneof ?? field);
        if (rival !== undefined)
          throw this.#bad(
            rival === key ? 'it comes twice' : `${rival} is set too, and only one of them can be`,
          );
        set.set(field.oneof ?? field, key);
        if (field.form === 'single' && isNumeric(field.type)) this.#scalar(field, field.type, false);
        else yield* this.#field(field);
      }
      this.#path.pop();
    }
    const missing = plan.required.find((field) => !set.has(field));
    if (missing === undefined) return;
    this.#path.push(missing.name);
    throw new TensorwireError('BAD_MESSAGE', `${this.#where()} is required, and absent`, {
      field: this.#where(),
    });
  }

  #meansNothing(field: Field): boolean {
    const single = field.form === 'single';
    return this.#is('null') ? !(single && this.#takesNull(field)) : single && this.#isIgnoredEnum(field);
  }

  #takesNull({ reflection: { resolvedType } }: Field): boolean {
    return this.#standard && /^\.google\.protobuf\.(Null)?Value$/.test(resolvedType?.fullName ?? '');
  }

  #isIgnoredEnum(field: Field): boolean {
    if (!this.#standard || !this.#dialect.ignoreUnknown || !this.#is('string') || !enumOf(field))
      return false;
    const type = field.type as Scalar;
    return type.accept(this.#valueOf(field, type)) === undefined;
  }

  *#skip(): Paced {
    const outer = this.#json.depth - Number(this.#is('{') || this.#is('['));
    while (this.#json.depth > outer) while (!this.#next()) yield;
  }

  #field(field: Field): Paced {
    if (field.form === 'single') return this.#value(field);
    const keyed = field.form === 'map' || (!this.#standard && isKeyed(field));
    if (keyed && this.#is('{')) return this.#entries(field);
    if (field.form === 'map' && this.#standard) throw this.#bad('it must be an object');
    if (this.#is('[')) return this.#items(field);
    throw this.#bad(keyed ? 'it must be an object or an array' : 'it must be an array');
  }

  *#items(field: Field): Paced {
    const { type, packed } = field;
    const place = this.#path.length;
    let mark: number | undefined;
    for (let index = 0; ; index++) {
      while (!this.#next()) yield;
      if (this.#is(']')) break;
      this.#path[place] = index;
      if (!isNumeric(type)) {
        yield* this.#value(field);
      } else if (!this.#isIgnoredEnum(field)) {
        if (packed) mark ??= this.#writer.open(field.id);
        this.#scalar(field, type, packed);
      }
    }
    this.#path.length = place;
    if (mark !== undefined) this.#close(mark);
  }

  *#entries(field: Field): Paced {
    const [key, value] = (field.type as Plan).fields as [Field, Field];
    for (;;) {
      while (!this.#next()) yield;
      if (this.#is('}')) return;
      const before = this.#writer.length;
      const mark = this.#open(field);
      this.#path.push({ key: this.#json.text() });
      if (isNumeric(key.type)) this.#scalar(key, key.type, false);
      else yield* this.#value(key);
      while (!this.#next()) yield;
      if (value.form === 'single' && this.#isIgnoredEnum(value)) {
        this.#writer.truncate(before);
      } else {
        if (this.#standard || !this.#is('null')) yield* this.#field(value);
        this.#end(field, mark);
      }
      this.#path.pop();
    }
  }

  #open({ id, group }: Field): number {
    return group ? this.#writer.tag(id, GROUP_START).length : this.#writer.open(id);
  }

  #end({ id, group }: Field, mark: number): void {
    if (group) this.#writer.tag(id, GROUP_END);
    else this.#close(mark);
  }

  /** One occurrence of the field. */
  *#value(field: Field): Paced {
    const { type } = field;
    if (isNumeric(type)) {
      this.#scalar(field, type, false);
      return;
    }
    const before = this.#writer.length;
    const mark = this.#open(field);
    if (type instanceof Plan) yield* this.#message(type);
    else yield* type === SCALARS.string ? this.#string() : this.#base64();
    if (this.#writer.length === mark && isImplicit(field)) this.#writer.truncate(before);
    else this.#end(field, mark);
  }

  #scalar(field: Field, type: Scalar, packed: boolean): void {
    const given = this.#valueOf(field, type);
    const value = type.accept(given);
    if (value === undefined) throw this.#bad(`it must be ${ruleOf(type)}`, given);
    if (Object.is(value, type.zero) && isImplicit(field)) return;
    type.write(packed ? this.#writer : this.#writer.tag(field.id, type.wireType), value);
  }

  #valueOf(field: Field, type: Scalar): unknown {
    const { token } = this.#json;
    if (token === 'null' && this.#takesNull(field)) return 0;
    if (token !== 'number' && token !== 'string' && token !== 'key') return EXAMPLES[token];
    const text = token === 'number' ? this.#json.number : this.#shortText();
    if (type === SCALARS.float || type === SCALARS.double) return floatOf(text, type);
    if (type === SCALARS.bool) {
      const spelt =
        token === 'key' ? ['false', 'true'] : token === 'number' && !this.#standard ? ['0', '1'] : [];
      return spelt.includes(text) ? text === spelt[1] : text;
    }
    if (type.array || token === 'number') return integerOf(text);
    return type.accept(text) ?? renamedValue(enumOf(field) as protobuf.Enum, text) ?? text;
  }

  #shortText(): string {
    if (this.#json.pieces > 1) throw limitError(`the length of ${this.#where()}`, PIECE + 1, PIECE);
    return this.#json.text();
  }

  *#string(): Paced {
    if (!this.#is('string') && !this.#is('key')) throw this.#bad('it must be a string');
    for (let piece = 0; piece < this.#json.pieces; piece++) {
      const bytes = this.#json.utf8(piece);
      if (bytes === undefined) throw this.#bad('it must be a string of whole Unicode characters');
      this.#writer.raw(bytes);
      this.#holdWritten();
      if (this.#meter.due(bytes.length >> 4)) yield;
    }
  }

  *#base64(): Paced {
    if (!this.#is('string')) throw this.#bad('it must be base64');
    const { pieces } = this.#json;
    let rest = '';
    for (let piece = 0; piece < pieces; piece++) {
      const text = rest + this.#json.text(piece);
      // Four characters make three bytes, and padding waits for the last piece.
      const whole = piece === pieces - 1 ? text.length : Math.max(0, text.length - 4 - (text.length % 4));
      const digits = text.slice(0, whole).replace(piece === pieces - 1 ? /={1,2}$/ : /^/, '');
      if (/[^\w+/-]/.test(digits) || digits.length % 4 === 1) throw this.#bad('it must be base64');
      this.#writer.raw(Buffer.from(digits, 'base64'));
      rest = text.slice(whole);
      this.#holdWritten();
      if (this.#meter.due(text.length >> 4)) yield;
    }
  }

  /** A type that is written as one string. */
  *#spelt(plan: Plan): Paced {
    if (!this.#is('string')) throw this.#bad('it must be a string');
    const text = this.#shortText();
    try {
      this.#writer.raw(encodeMessage(plan, protojson.fromJson(plan.reflection as protobuf.Type, text)));
    } catch (thrown) {
      throw inContext(this.#where(), asError(thrown, 'BAD_MESSAGE'), { field: this.#where(), value: text });
    }
    if (this.#meter.due(4 * text.length)) yield;
  }

  /** Moves to the value of the object's member of that name, or else to the object's end. */
  *#findMember(name: string): Paced<boolean> {
    for (;;) {
      while (!this.#next()) yield;
      if (this.#is('}')) return false;
      const found = this.#json.text() === name;
      while (!this.#next()) yield;
      if (found) return true;
      yield* this.#skip();
    }
  }

  *#any({ reflection }: Plan): Paced {
    if (!this.#is('{')) throw this.#bad('it must be an object');
    const rewind = this.#json.mark();
    while (!this.#next()) yield;
    if (this.#is('}')) return;
    rewind();
    const url = (yield* this.#findMember('@type')) && this.#is('string') ? this.#shortText() : undefined;
    const name = url?.slice(url.lastIndexOf('/') + 1).replace(/^\./, '');
    const type = name && declaredIn((reflection as protobuf.Type).root, name);
    if (!(type instanceof protobuf.Type))
      throw fieldError('BAD_MESSAGE', `${this.#where()}.@type`, url, 'it must name a message of the schema');
    rewind();
    const plan = planOf(type);
    const before = this.#writer.text(1, url?.includes('/') ? url : `/${plan.name}`).length;
    const mark = this.#writer.open(2);
    if (this.#formOf(plan) === undefined) {
      yield* this.#members(plan, true);
    } else {
      if (!(yield* this.#findMember('value')))
        throw this.#bad(`it needs a value, since it holds a ${plan.name}`, {});
      yield* this.#message(plan);
      if (yield* this.#findMember('value')) throw this.#bad('its value comes twice');
    }
    if (this.#writer.length === mark) this.#writer.truncate(before);
    else this.#close(mark);
  }

  #where(): string {
    const steps = this.#path.map((step) =>
      typeof step === 'string' ? `.${step}` : `[${typeof step === 'number' ? step : show(step.key)}]`,
    );
    return `message${steps.join('')}`;
  }

  #bad(rule: string, value = this.#shown()): TensorwireError {
    return fieldError('BAD_MESSAGE', this.#where(), value, rule);
  }

  #shown(): unknown {
    const json = this.#json;
    if (this.#is('number')) return Number(json.number);
    return this.#is('string') || this.#is('key') ? json.text() : EXAMPLES[json.token];
  }
}

const isNumeric = (type: Scalar | Plan): type is Scalar =>
  !(type instanceof Plan) && type.wireType !== DELIMITED;

/** Whether its zero is left off the wire. */
const isImplicit = ({ form, hasPresence, type }: Field): boolean =>
  form === 'single' && !hasPresence && !(type instanceof Plan);

function ruleOf(type: Scalar): string {
  if (typeof type.zero === 'bigint') return type.rule.replace('a bigint', 'an integer').replace(/,.*/, '');
  return type === SCALARS.float || type === SCALARS.double ? 'a number that fits its type' : type.rule;
}

const idleWriters: ProtoWriter[] = [];
/** The most that a value takes on the wire beyond its text, but for a few deep in well-known types. */
const VALUE_SIZE = 16;

/** The result shares a slab: see `ProtoWriter`. */
export function* jsonToBinary(
  plan: Plan,
  bytes: Uint8Array,
  meter: Meter,
  dialect: JsonDialect,
): Paced<Uint8Array> {
  const { length } = bytes;
  // Growing would copy all that has been written, with no pause. Room that is never written takes no memory.
  const writer =
    length > PIECE
      ? new ProtoWriter(length + VALUE_SIZE * Math.min(length >> 1, MAX_VALUES))
      : (idleWriters.pop() ?? new ProtoWriter());
  const json = meter.adopt(new JsonTokens(bytes, meter), length);
  yield* new Converter(json, writer.begin(), meter, dialect).document(plan);
  const binary = writer.finish();
  if (idleWriters.length === 0) idleWriters.push(writer);
  return binary;
}
