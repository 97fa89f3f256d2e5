import { asError, inContext, limitError, TensorwireError } from '../base/errors.js';
import { NO_BYTES } from '../buffer/bytes.js';
import { DELIMITED, ProtoReader, VARINT } from '../wire/proto-reader.js';
import { MAX_DEPTH, Plan, type Field, type Message } from './plan.js';
import type { NumberArray, NumberArrayClass, Scalar } from '../wire/proto-scalars.js';

/**
 * Two bytes on the wire can be an object of hundreds, and running out of heap ends the process. So each object is
 * charged about what it costs, beyond the bytes that it holds.
 */
const MAX_OVERHEAD = 256 * 1024 * 1024;
const COST = { object: 64, slot: 16, buffer: 256 };

/** The numbers of a repeated field, which may come in many runs. */
class Numbers {
  #array: NumberArray;
  #length = 0;
  readonly #type: Scalar;
  readonly #class: NumberArrayClass;

  constructor(type: Scalar, arrayClass: NumberArrayClass) {
    this.#type = type;
    this.#class = arrayClass;
    this.#array = new arrayClass(0);
  }

  read(reader: ProtoReader): void {
    const type = this.#type;
    if (reader.wireType !== DELIMITED) {
      this.#reserve(1);
      this.#array[this.#length++] = type.read(reader) as number;
    } else if (type.wireType === VARINT) {
      this.#reserve(reader.packedVarintCount());
      reader.repeated(() => (this.#array[this.#length++] = type.read(reader) as number));
    } else {
      const size = this.#class.BYTES_PER_ELEMENT;
      const bytes = reader.packedFixed(size);
      this.#reserve(bytes.length / size);
      new Uint8Array(this.#array.buffer).set(bytes, this.#length * size);
      this.#length += bytes.length / size;
    }
  }

  finish(): NumberArray {
    return this.#length === this.#array.length ? this.#array : this.#array.slice(0, this.#length);
  }

  #reserve(count: number): void {
    if (this.#length + count <= this.#array.length) return;
    const larger = new this.#class(Math.max(this.#length + count, 2 * this.#length));
    new Uint8Array(larger.buffer).set(new Uint8Array(this.#array.buffer));
    this.#array = larger;
  }
}

class Decoder {
  /** The fields that lead to what is being read, for an error. */
  readonly path: string[] = [];
  readonly #maxDepth: number;
  #overhead = 0;

  constructor(maxDepth: number) {
    this.#maxDepth = maxDepth;
  }

  message(plan: Plan, bytes: Uint8Array): Message {
    if (this.path.length > this.#maxDepth)
      throw limitError("a message's depth", this.path.length, this.#maxDepth, 'maxNesting');
    this.#charge(COST.object + COST.slot * plan.fields.length);
    const found = new Map<Field, unknown>();
    for (const reader = new ProtoReader(plan.name, bytes); reader.more;) {
      const field = plan.byId.get(reader.field());
      if (field === undefined) {
        reader.skip();
        continue;
      }
      this.path.push(field.name);
      if (field.oneof)
        for (const other of found.keys())
          if (other !== field && other.oneof === field.oneof) found.delete(other);
      found.set(field, this.#read(reader, field, found.get(field)));
      this.path.pop();
    }
    const message: Message = {};
    for (const field of plan.fields) {
      this.path.push(field.name);
      const value = this.#finish(field, found.get(field));
      if (value !== undefined) message[field.name] = value;
      this.path.pop();
    }
    return message;
  }

  #read(reader: ProtoReader, field: Field, earlier: unknown): unknown {
    const { type, form } = field;
    if (type instanceof Plan)
      return this.#readNested(field, type, field.group ? reader.group() : reader.view(), earlier);
    if (type.zero === NO_BYTES) this.#charge(COST.buffer);
    if (form === 'single') return type.read(reader);
    if (type.array) {
      if (earlier === undefined) this.#charge(COST.buffer);
      const numbers = (earlier as Numbers | undefined) ?? new Numbers(type, type.array);
      numbers.read(reader);
      return numbers;
    }
    const items = (earlier as unknown[] | undefined) ?? [];
    const readOne = (): void => {
      this.#charge(type.wireType === VARINT ? COST.slot : COST.object);
      items.push(type.read(reader));
    };
    if (type.wireType === VARINT) reader.repeated(readOne);
    else readOne();
    return items;
  }

  #readNested({ form }: Field, plan: Plan, bytes: Uint8Array, earlier: unknown): unknown {
    if (form === 'map') {
      const { key, value = this.message(plan.fields[1]?.type as Plan, NO_BYTES) } = this.message(plan, bytes);
      return ((earlier as Map<unknown, unknown> | undefined) ?? new Map()).set(key, value);
    }
    const items = (earlier as unknown[] | undefined) ?? [];
    // A single message that comes twice is merged, which is the same as reading its parts joined, if each is whole.
    if (form === 'single') this.#charge(earlier ? COST.buffer : 0);
    items.push(form === 'single' ? bytes : this.message(plan, bytes));
    return items;
  }

  #finish({ form, type, required, fallback }: Field, value: unknown): unknown {
    if (value instanceof Numbers) return value.finish();
    if (form === 'single') {
      if (value === undefined && required)
        throw new TensorwireError('BAD_MESSAGE', 'it is required, and absent');
      if (value === undefined && fallback instanceof Uint8Array) {
        // A copy, since its receiver may change it or transfer it.
        this.#charge(COST.buffer + fallback.length);
        return fallback.slice();
      }
      if (value === undefined || !(type instanceof Plan)) return value ?? fallback;
      const parts = value as [Uint8Array, ...Uint8Array[]];
      if (parts.length > 1) for (const part of parts) new ProtoReader(type.name, part).skipAll();
      return this.message(type, parts.length > 1 ? Buffer.concat(parts) : parts[0]);
    }
    const array = type instanceof Plan ? undefined : type.array;
    this.#charge(form === 'map' || (value ?? array) ? COST.buffer : COST.slot);
    return value ?? (array ? new array(0) : form === 'map' ? new Map() : []);
  }

  #charge(bytes: number): void {
    if ((this.#overhead += bytes) > MAX_OVERHEAD)
      throw limitError("the memory for the message's objects", this.#overhead, MAX_OVERHEAD);
  }
}

/** A message that shares no memory with `bytes`. Unknown fields are skipped. */
export function decodeMessage(plan: Plan, bytes: Uint8Array, maxDepth = MAX_DEPTH): Message {
  const decoder = new Decoder(maxDepth);
  try {
    return decoder.message(plan, bytes);
  } catch (thrown) {
    const field = [plan.name, ...decoder.path.slice(0, 12)].join('.');
    throw inContext(field, asError(thrown, 'BAD_MESSAGE'), { field });
  }
}
