import { DELIMITED, VARINT, type ProtoReader } from '../core/protobuf/reader.js';
import type { NumberArray, NumberArrayClass, Scalar } from '../core/protobuf/scalars.js';
import type { Meter, Paced } from './payload/meter.js';
import { copyInto, countVarints, eachVarint } from './payload/paced-fields.js';

/** A packed run of up to this many bytes is read with no chance to pause. */
const SHORT_RUN = 4096;
/** Up to this many numbers are moved one by one, since asking a small array for its buffer takes it off the heap. */
const FEW = 16;

const bytesOf = (array: NumberArray, count: number): Uint8Array =>
  new Uint8Array(array.buffer, 0, count * array.BYTES_PER_ELEMENT);

/** The numbers of a repeated field, which may come in many runs. */
export class Numbers {
  #array: NumberArray | undefined;
  #length = 0;
  readonly #type: Scalar;
  readonly #class: NumberArrayClass;
  readonly #meter: Meter;

  constructor(type: Scalar, arrayClass: NumberArrayClass, meter: Meter) {
    this.#type = type;
    this.#class = arrayClass;
    this.#meter = meter;
  }

  /** All of them, if there is no room to spare. Otherwise `trimmed` gives them. */
  get whole(): NumberArray | undefined {
    return this.#array?.length === this.#length ? this.#array : undefined;
  }

  /** Reads one occurrence of the field, unless that could take long. */
  readShort(reader: ProtoReader): boolean {
    const type = this.#type;
    if (reader.wireType !== DELIMITED) {
      if (this.#array === undefined || (this.whole && this.#length <= FEW)) this.#growSmall();
      if (this.whole) return false;
      (this.#array as NumberArray)[this.#length++] = type.read(reader) as number;
      return true;
    }
    if (this.#array || reader.peekLength() > SHORT_RUN) return false;
    if (type.wireType !== VARINT) {
      const bytes = reader.packedFixed(this.#class.BYTES_PER_ELEMENT);
      this.#length = bytes.length / this.#class.BYTES_PER_ELEMENT;
      bytesOf(this.#allocate(this.#length), this.#length).set(bytes);
      return true;
    }
    const outer = reader.enterPacked();
    const start = reader.position;
    const array = this.#allocate(reader.skipVarints(SHORT_RUN));
    reader.position = start;
    while (reader.more) array[this.#length++] = type.read(reader) as number;
    reader.leave(outer);
    this.#meter.work(array.length);
    return true;
  }

  /** `start` is where the field's tag is. */
  *read(reader: ProtoReader, start: number): Paced {
    const [type, meter, size] = [this.#type, this.#meter, this.#class.BYTES_PER_ELEMENT];
    if (reader.wireType !== DELIMITED) {
      const array = yield* this.#reserve(1);
      array[this.#length++] = type.read(reader) as number;
      return;
    }
    const varints = type.wireType === VARINT;
    const count = varints ? yield* countVarints(reader, meter) : reader.packedFixed(size).length / size;
    const array = yield* this.#reserve(count);
    reader.position = start;
    reader.field();
    if (varints) {
      yield* eachVarint(reader, meter, () => (array[this.#length++] = type.read(reader) as number));
    } else {
      yield* copyInto(bytesOf(array, array.length), this.#length * size, reader.view(), meter);
      this.#length += count;
    }
  }

  trimmed(): Paced<NumberArray> {
    return this.#resize(this.#length);
  }

  *#reserve(count: number): Paced<NumberArray> {
    if (this.#array && this.#length + count <= this.#array.length) return this.#array;
    return yield* this.#resize(Math.max(this.#length + count, 2 * this.#length));
  }

  #growSmall(): void {
    const old = this.#array;
    const array = this.#allocate(Math.max(1, 2 * this.#length));
    if (old) (array as Float64Array).set(old as Float64Array);
  }

  *#resize(capacity: number): Paced<NumberArray> {
    const old = this.#array;
    const array = this.#allocate(capacity);
    if (old && this.#length > FEW)
      yield* copyInto(bytesOf(array, capacity), 0, bytesOf(old, this.#length), this.#meter);
    else for (let index = 0; index < this.#length; index++) array[index] = old?.[index] ?? 0;
    return array;
  }

  /** Only growth is counted, since the array that this replaces is let go. */
  #allocate(capacity: number): NumberArray {
    const growth = (capacity - (this.#array?.length ?? 0)) * this.#class.BYTES_PER_ELEMENT;
    if (this.#array === undefined) this.#meter.holdTypedArray(growth);
    else if (growth > 0) this.#meter.holdBytes(growth);
    return (this.#array = new this.#class(capacity));
  }
}
