import { DELIMITED, halves, tag, VARINT, whole } from './reader.js';

const SLAB_SIZE = 16 * 1024;
const MAX_VARINT = 10;
/** Up to this many bytes, a loop beats a call into the runtime. */
const SHORT_COPY = 8;
/** Likewise for ASCII text, whose length then takes one byte. */
const SHORT_TEXT = 128;

/**
 * Writes one message after another into a slab, so that a small one costs a view and no allocation. What
 * `finish` returns shares that slab with other messages: copy it before it goes to a user.
 */
export class ProtoWriter {
  /** Kept beside its view, because asking a view for it is a call into the runtime. */
  #memory: ArrayBufferLike = new ArrayBuffer(0);
  #slab = new Uint8Array(this.#memory);
  /** The slab, for writing at what `claim` has just returned. */
  data = new DataView(this.#memory);
  #start = 0;
  #position = 0;

  /** `capacity` is room for a first message that is known to be large. */
  constructor(capacity = 0) {
    if (capacity > 0) this.#replaceSlab(capacity);
  }

  /** The bytes written to this message so far. */
  get length(): number {
    return this.#position - this.#start;
  }

  /** Starts a message, forgetting any that was left unfinished. */
  begin(): this {
    this.#position = this.#start;
    return this;
  }

  /** Forgets all but the first `length` bytes of this message. */
  truncate(length: number): void {
    this.#position = this.#start + length;
  }

  finish(): Uint8Array {
    const message = new Uint8Array(this.#memory, this.#start, this.length);
    this.#start = this.#position;
    // A slab that grew for one large message should not outlive it.
    if (this.#slab.length > SLAB_SIZE) this.#replaceSlab(0);
    return message;
  }

  /** Any integer, enum or bool field. A negative value takes ten bytes, as protobuf has it. */
  integer(field: number, value: number | bigint | boolean): this {
    // One byte each for the tag and the value, as for most of a frame's meta.
    if (
      typeof value === 'number' &&
      (value & 0x7f) === value &&
      field < 16 &&
      this.#position + 2 <= this.#slab.length
    ) {
      this.#slab[this.#position++] = field << 3;
      this.#slab[this.#position++] = value;
      return this;
    }
    return this.tag(field, VARINT).varint(typeof value === 'boolean' ? Number(value) : value);
  }

  /** Starts a field whose value is written next. */
  tag(field: number, wireType: number): this {
    return this.uint32(tag(field, wireType));
  }

  varint(value: number | bigint): this {
    if (typeof value === 'number')
      return value >>> 0 === value
        ? this.uint32(value)
        : this.#wide(value | 0, Math.floor(value / 2 ** 32) | 0);
    whole[0] = value;
    return this.#wide(halves[0] ?? 0, halves[1] ?? 0);
  }

  /** A varint that is known to be from 0 to 2^32 - 1. */
  uint32(value: number): this {
    if (value > 0x7f || this.#position === this.#slab.length) return this.#wide(value | 0, 0);
    this.#slab[this.#position++] = value;
    return this;
  }

  /** Passes over `count` bytes, and returns where they start in `data`. */
  claim(count: number): number {
    this.#reserve(count);
    return (this.#position += count) - count;
  }

  /** A packed field, left out when it has no values. */
  packed(field: number, values: readonly number[]): this {
    if (values.length === 0) return this;
    const mark = this.open(field);
    for (const value of values) this.varint(value);
    return this.close(mark);
  }

  bytes(field: number, value: Uint8Array): this {
    return this.tag(field, DELIMITED).varint(value.length).raw(value);
  }

  text(field: number, value: string): this {
    return this.tag(field, DELIMITED).textValue(value);
  }

  /** A string's length and bytes, after its `tag`. */
  textValue(value: string): this {
    const { length } = value;
    if (length < SHORT_TEXT) {
      this.#reserve(1 + length);
      const slab = this.#slab;
      const start = this.#position + 1;
      let bits = 0;
      for (let index = 0; index < length; index++) bits |= slab[start + index] = value.charCodeAt(index);
      if (bits < 0x80) {
        slab[start - 1] = length;
        this.#position = start + length;
        return this;
      }
    }
    const mark = this.uint32(0).length;
    return this.rawText(value, 'utf8').close(mark);
  }

  /** Starts a nested message, with room for a length below 128. Pass the result to `close`. */
  open(field: number): number {
    return this.tag(field, DELIMITED).uint32(0).length;
  }

  close(mark: number): this {
    const size = this.length - mark;
    if (size >= 0x80) return this.#closeLong(mark, size);
    this.#slab[this.#start + mark - 1] = size;
    return this;
  }

  #closeLong(mark: number, size: number): this {
    const extra = Math.floor((31 - Math.clz32(size)) / 7);
    // All that `varint` will ask for, since growing after the step back would lose the body.
    this.#reserve(MAX_VARINT);
    const body = this.#start + mark;
    this.#slab.copyWithin(body + extra, body, body + size);
    this.#position = body - 1;
    this.varint(size);
    this.#position += size;
    return this;
  }

  /** Bytes that are no field, such as a message already encoded. */
  raw(bytes: Uint8Array): this {
    if (bytes.length === 0) return this;
    this.#reserve(bytes.length);
    const slab = this.#slab;
    const start = this.#position;
    if (bytes.length > SHORT_COPY) slab.set(bytes, start);
    else for (let at = 0; at < bytes.length; at++) slab[start + at] = bytes[at] ?? 0;
    this.#position += bytes.length;
    return this;
  }

  /** As `raw`, for a string's bytes. */
  rawText(value: string, encoding: 'utf8' | 'latin1'): this {
    // With room for `close`, which would otherwise copy a long string to a larger slab.
    this.#reserve(Buffer.byteLength(value, encoding) + MAX_VARINT);
    this.#position += Buffer.from(this.#memory).write(value, this.#position, encoding);
    return this;
  }

  /** Appends four bytes, big-endian. */
  word(value: number): this {
    return this.patch(this.claim(4) - this.#start, value);
  }

  /** Overwrites a `word` of this message. */
  patch(offset: number, value: number): this {
    this.data.setUint32(this.#start + offset, value);
    return this;
  }

  /** A varint of 64 bits, given as two signed halves. */
  #wide(low: number, high: number): this {
    this.#reserve(MAX_VARINT);
    const slab = this.#slab;
    let at = this.#position;
    for (; high !== 0 || (low & ~0x7f) !== 0; high >>>= 7) {
      slab[at++] = low | 0x80;
      low = (low >>> 7) | (high << 25);
    }
    slab[at] = low;
    this.#position = at + 1;
    return this;
  }

  #reserve(count: number): void {
    if (this.#position + count > this.#slab.length) this.#grow(count);
  }

  #grow(count: number): void {
    this.#replaceSlab(Math.max(SLAB_SIZE, 2 * this.length + count));
  }

  #replaceSlab(size: number): void {
    const slab = new Uint8Array((this.#memory = Buffer.allocUnsafeSlow(size).buffer));
    slab.set(this.#slab.subarray(this.#start, this.#position));
    this.#position = this.length;
    this.#start = 0;
    this.#slab = slab;
    this.data = new DataView(this.#memory);
  }
}
