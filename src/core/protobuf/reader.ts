import { isUtf8 } from 'node:buffer';
import { asBuffer, NO_BYTES } from '../buffer/bytes.js';
import { fieldError, limitError, TensorwireError } from '../errors.js';
import { textOf } from './recent-text.js';

export const VARINT = 0;
export const FIXED64 = 1;
export const DELIMITED = 2;
export const GROUP_START = 3;
export const GROUP_END = 4;
export const FIXED32 = 5;

/** protobuf's own default limit on nesting. */
const MAX_GROUP_DEPTH = 100;

/** Joining two halves through memory costs less than any arithmetic on a bigint. */
const whole = new BigInt64Array(1);
const halves = new Uint32Array(whole.buffer);

/** A field's number and wire type, as they are written before its value. */
export const tag = (field: number, wireType: number): number => field * 8 + wireType;

/**
 * Reads protobuf from untrusted bytes, for the messages on the path of every call. protobufjs decodes a repeated
 * field whole before a caller can limit it, and its errors name no field; this does both, and gives `bigint`.
 *
 * Every fault is a `BAD_MESSAGE` error whose `offset` counts from the start of the message.
 */
export class ProtoReader {
  /** The message's, for errors. */
  name: string;
  #bytes: Uint8Array;
  readonly #start: number;
  #position: number;
  #end: number;
  #tag = 0;
  #high = 0;

  constructor(name: string, bytes: Uint8Array, start = 0, end = bytes.length) {
    this.name = name;
    this.#bytes = bytes;
    this.#start = this.#position = start;
    this.#end = end;
  }

  /** Whether the current message, or packed field, has more bytes. */
  get more(): boolean {
    return this.#position < this.#end;
  }

  /** Set it only to where it has been, to read a value or a message again. */
  get position(): number {
    return this.#position;
  }

  set position(position: number) {
    this.#position = position;
  }

  /** Goes on with a copy of the bytes, for when those are about to be reused. */
  copyBytes(): void {
    this.#bytes = new Uint8Array(this.#bytes);
  }

  /** Starts the next field and returns its number. The reads below then insist on their wire type. */
  field(): number {
    this.#tag = 0;
    const next = this.#varint();
    if (next < 8 || this.#high !== 0)
      throw this.#error('a tag has a field number of 0, or one over 2^29 - 1');
    this.#tag = next;
    return next >>> 3;
  }

  get wireType(): number {
    return this.#tag & 7;
  }

  get endsGroup(): boolean {
    return this.wireType === GROUP_END;
  }

  /** The length of a delimited value, which is left to be read. */
  peekLength(): number {
    const position = this.#position;
    const start = this.#delimited();
    const length = this.#position - start;
    this.#position = position;
    return length;
  }

  int32(): number {
    this.#expect(VARINT);
    return this.#varint() | 0;
  }

  bool(): boolean {
    this.#expect(VARINT);
    return (this.#varint() | this.#high) !== 0;
  }

  int64(): bigint {
    this.#expect(VARINT);
    return this.#bigint(this.#varint());
  }

  /** An int64 that is used as a size, and so must be exact as a number. */
  safeInteger(field: string): number {
    this.#expect(VARINT);
    const low = this.#varint();
    const value = (this.#high | 0) * 2 ** 32 + low;
    if (Number.isSafeInteger(value)) return value;
    const limit = Number.MAX_SAFE_INTEGER;
    throw fieldError(
      'LIMIT_EXCEEDED',
      field,
      this.#bigint(low),
      `the limit is ${limit} either side of 0`,
      limit,
    );
  }

  /** Calls `read` for each value of a repeated varint field, packed or not. */
  repeated(read: () => void): void {
    if (this.wireType !== DELIMITED) {
      read();
      return;
    }
    const outer = this.enterPacked();
    while (this.more) read();
    this.leave(outer);
  }

  /** A copy, so that it outlives the input. */
  bytes(): Uint8Array {
    const start = this.#delimited();
    return start === this.#position ? NO_BYTES : new Uint8Array(this.#bytes.subarray(start, this.#position));
  }

  /** A view of a nested message's bytes. */
  view(): Uint8Array {
    const start = this.#delimited();
    return this.#bytes.subarray(start, this.#position);
  }

  /** Copies a fixed-size value of 4 or 8 bytes. */
  fixedInto(target: Uint8Array): void {
    this.#expect(target.length === 4 ? FIXED32 : FIXED64);
    const start = this.#position;
    this.#advance(target.length);
    for (let index = 0; index < target.length; index++) target[index] = this.#bytes[start + index] ?? 0;
  }

  /** A view of a packed field whose values take `size` bytes each. */
  packedFixed(size: number): Uint8Array {
    const bytes = this.view();
    if (bytes.length % size === 0) return bytes;
    throw this.#error(`its ${bytes.length} bytes are not a multiple of ${size}`, bytes.length, size);
  }

  /** Steps over up to `maxBytes` of a packed field, and says how many varints end in them. */
  skipVarints(maxBytes: number): number {
    const end = Math.min(this.#end, this.#position + maxBytes);
    let count = 0;
    let last = 0;
    for (let at = this.#position; at < end; at++) if ((last = this.#bytes[at] ?? 0) < 0x80) count++;
    this.#position = end;
    if (last >= 0x80 && !this.more) throw this.#error('the bytes end inside a varint');
    return count;
  }

  /** Steps over a value of any wire type, and returns a view of its bytes. */
  rawValue(): Uint8Array {
    const start = this.#position;
    this.skip();
    return this.#bytes.subarray(start, this.#position);
  }

  /** The bytes between two positions, a character for each. */
  latin1(start: number, end: number): string {
    return asBuffer(this.#bytes).toString('latin1', start, end);
  }

  /** Text for people: bytes that are not UTF-8 become U+FFFD. */
  text(): string {
    const start = this.#delimited();
    return textOf(this.#bytes, start, this.#position);
  }

  /** Text that identifies something: bytes that are not UTF-8 are refused, or two names could become one. */
  identifier(field: string, maxBytes: number): string {
    const start = this.#delimited();
    if (this.#position - start > maxBytes)
      throw limitError(`the length of ${field}`, this.#position - start, maxBytes);
    const text = textOf(this.#bytes, start, this.#position);
    if (text.includes('\ufffd')) this.checkUtf8(this.#bytes.subarray(start, this.#position));
    return text;
  }

  /** Throws unless these bytes of the current field are UTF-8. */
  checkUtf8(bytes: Uint8Array): void {
    if (!isUtf8(bytes)) throw this.#error('it is not UTF-8');
  }

  /** Narrows reading to a nested message. Pass the result to `leave` once `more` is false. */
  enter(): number {
    const outer = this.#end;
    const start = this.#delimited();
    this.#end = this.#position;
    this.#position = start;
    return outer;
  }

  /** As `enter`, for the values of a packed varint field. */
  enterPacked(): number {
    const outer = this.enter();
    this.#tag += VARINT - DELIMITED;
    return outer;
  }

  /** As `enter`, for a group. Its fields go on until one `endsGroup`. */
  enterGroup(): number {
    this.#expect(GROUP_START);
    return this.#end;
  }

  leave(outer: number): void {
    this.#end = outer;
  }

  skip(): void {
    const type = this.wireType;
    if (type === VARINT) this.#varint();
    else if (type === FIXED64) this.#advance(8);
    else if (type === DELIMITED) this.#delimited();
    else if (type === FIXED32) this.#advance(4);
    else if (type === GROUP_START) this.#skipGroup();
    else throw this.#error(`wire type ${type} cannot start a field`, type);
  }

  /**
   * Takes one step in skipping the group that has just started, and says whether more remain. `open` starts empty,
   * and keeps the tags that will close it and the groups within it.
   */
  skipInGroup(open: number[]): boolean {
    if (open.length > 0) this.field();
    if (this.#tag === open.at(-1)) open.pop();
    else if (this.wireType !== GROUP_START) this.skip();
    else if (open.push(this.#tag + GROUP_END - GROUP_START) > MAX_GROUP_DEPTH)
      throw this.#error(`groups nest over ${MAX_GROUP_DEPTH} deep`, MAX_GROUP_DEPTH, MAX_GROUP_DEPTH);
    return open.length > 0;
  }

  /** Passes on a required field's value, or throws if it was absent. */
  required<T>(field: string, value: T | undefined): T {
    if (value !== undefined) return value;
    const details = { field, offset: this.#position - this.#start };
    throw new TensorwireError('BAD_MESSAGE', `${this.name} lacks its required field ${field}`, details);
  }

  #skipGroup(): void {
    const open: number[] = [];
    while (this.skipInGroup(open));
  }

  #expect(wireType: number): void {
    if (this.wireType !== wireType) {
      throw this.#error(`its wire type is ${this.wireType}, not ${wireType}`, this.wireType, wireType);
    }
  }

  /** Steps over a length and its bytes, and returns where those start. */
  #delimited(): number {
    this.#expect(DELIMITED);
    const length = this.#varint() + this.#high * 2 ** 32;
    const start = this.#position;
    this.#advance(length);
    return start;
  }

  #advance(count: number): void {
    const left = this.#end - this.#position;
    if (count > left) throw this.#error(`it takes ${count} bytes, and ${left} remain`, count, left);
    this.#position += count;
  }

  /** Returns the low 32 bits and leaves the high 32 in `#high`, both unsigned. */
  #varint(): number {
    const first = this.#position < this.#end ? (this.#bytes[this.#position] ?? 0) : 0x80;
    if (first >= 0x80) return this.#longVarint();
    this.#position++;
    this.#high = 0;
    return first;
  }

  #longVarint(): number {
    let low = 0;
    let high = 0;
    for (let shift = 0; shift < 70; shift += 7) {
      if (this.#position >= this.#end) throw this.#error('the bytes end inside a varint');
      const byte = this.#bytes[this.#position++] ?? 0;
      const bits = byte & 0x7f;
      if (shift < 32) low |= bits << shift;
      if (shift >= 28) high |= shift === 28 ? bits >> 4 : bits << (shift - 32);
      if (byte < 0x80) {
        this.#high = high >>> 0;
        return low >>> 0;
      }
    }
    throw this.#error('a varint is over 10 bytes long', 11, 10);
  }

  #bigint(low: number): bigint {
    halves[0] = low;
    halves[1] = this.#high;
    return whole[0] ?? 0n;
  }

  #error(problem: string, value?: number, limit?: number): TensorwireError {
    const field = this.#tag === 0 ? this.name : `${this.name} field ${this.#tag >>> 3}`;
    const offset = this.#position - this.#start;
    return new TensorwireError('BAD_MESSAGE', `${field}: ${problem}`, { field, value, limit, offset });
  }
}
