import { DELIMITED, tag, VARINT } from './reader.js';

const SLAB_SIZE = 16 * 1024;
const MAX_VARINT = 10;
/** Up to this many bytes, a loop beats a call into the runtime. */
const SHORT_COPY = 8;
/** Likewise for a string's characters. */
const SHORT_TEXT = 128;
const MAX_SAFE = BigInt(Number.MAX_SAFE_INTEGER);

/**
 * Writes one message after another into a slab, so that a small one costs a view and no allocation. What
 * `finish` returns shares that slab with other messages: copy it before it goes to a user.
 */
export class ProtoWriter {
  /** Kept beside its view, because asking a view for it is a call into the runtime. */
  #memory: ArrayBufferLike = new ArrayBuffer(0);
  #slab = new Uint8Array(this.#memory);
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
    this.#reserve(2 * MAX_VARINT);
    this.#unsigned(tag(field, VARINT));
    if (value === 0) this.#slab[this.#position++] = 0;
    else this.#varint(typeof value === 'boolean' ? Number(value) : value);
    return this;
  }

  /** Starts a field whose value is written next. */
  tag(field: number, wireType: number): this {
    return this.varint(tag(field, wireType));
  }

  varint(value: number | bigint): this {
    this.#reserve(MAX_VARINT);
    this.#varint(value);
    return this;
  }

  /** A packed field, left out when it has no values. */
  packed(field: number, values: readonly number[]): this {
    if (values.length === 0) return this;
    const mark = this.open(field);
    for (const value of values) {
      this.#reserve(MAX_VARINT);
      this.#varint(value);
    }
    return this.close(mark);
  }

  bytes(field: number, value: Uint8Array): this {
    this.#reserve(2 * MAX_VARINT);
    this.#unsigned(tag(field, DELIMITED));
    this.#unsigned(value.length);
    return this.raw(value);
  }

  text(field: number, value: string): this {
    return this.#textTo(this.open(field), value);
  }

  /** A string's length and bytes, after its `tag`. */
  textValue(value: string): this {
    return this.#textTo(this.varint(0).length, value);
  }

  #textTo(mark: number, value: string): this {
    if (value.length > SHORT_TEXT) return this.rawText(value, 'utf8').close(mark);
    this.#reserve(value.length);
    const slab = this.#slab;
    const start = this.#position;
    // Names are short and ASCII, and for those a loop beats a call into the runtime.
    let index = 0;
    for (let code; index < value.length && (code = value.charCodeAt(index)) < 0x80; index++)
      slab[start + index] = code;
    if (index === value.length) this.#position += index;
    else this.raw(Buffer.from(value));
    return this.close(mark);
  }

  /** Starts a nested message. Pass the result to `close`. */
  open(field: number): number {
    this.#reserve(MAX_VARINT);
    this.#unsigned(tag(field, DELIMITED));
    this.#position++; // Room for a length below 128; `close` makes more if it must.
    return this.length;
  }

  close(mark: number): this {
    const size = this.length - mark;
    const extra = size < 0x80 ? 0 : Math.floor((31 - Math.clz32(size)) / 7);
    this.#reserve(extra);
    const body = this.#start + mark;
    if (extra > 0) this.#slab.copyWithin(body + extra, body, body + size);
    this.#position = body - 1;
    this.#unsigned(size);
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
    this.#reserve(4);
    this.#position += 4;
    return this.patch(this.length - 4, value);
  }

  /** Overwrites a `word` of this message. */
  patch(offset: number, value: number): this {
    const slab = this.#slab;
    const at = this.#start + offset;
    slab[at] = value >>> 24;
    slab[at + 1] = value >>> 16;
    slab[at + 2] = value >>> 8;
    slab[at + 3] = value;
    return this;
  }

  #varint(value: number | bigint): void {
    if (typeof value === 'number' ? value >= 0 : value >= 0n && value <= MAX_SAFE) {
      this.#unsigned(Number(value));
      return;
    }
    let rest = BigInt.asUintN(64, BigInt(value));
    for (; rest >= 0x80n; rest >>= 7n) this.#slab[this.#position++] = Number(rest & 0x7fn) | 0x80;
    this.#slab[this.#position++] = Number(rest);
  }

  #unsigned(value: number): void {
    if (value < 0x80) this.#slab[this.#position++] = value;
    else this.#longUnsigned(value);
  }

  #longUnsigned(value: number): void {
    let rest = value;
    for (; rest >= 0x80; rest = Math.floor(rest / 0x80)) this.#slab[this.#position++] = (rest & 0x7f) | 0x80;
    this.#slab[this.#position++] = rest;
  }

  #reserve(count: number): void {
    if (this.#position + count <= this.#slab.length) return;
    this.#replaceSlab(Math.max(SLAB_SIZE, 2 * this.length + count));
  }

  #replaceSlab(size: number): void {
    const slab = new Uint8Array((this.#memory = Buffer.allocUnsafeSlow(size).buffer));
    slab.set(this.#slab.subarray(this.#start, this.#position));
    this.#position = this.length;
    this.#start = 0;
    this.#slab = slab;
  }
}
