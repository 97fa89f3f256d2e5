// Parts a message, as it arrives, into the elements that its tensor fields hold and the rest, which is then decoded.
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { countCopy, plainBytes } from '../../core/buffer/pool.js';
import { TensorwireError } from '../../core/errors.js';
import { DELIMITED, FIXED32, FIXED64, GROUP_END, GROUP_START, VARINT } from '../../core/protobuf/reader.js';
import type { Fills, Placer } from './filling.js';
import { HEAP_COST, type Meter, type Paced } from './meter.js';
import { copyInto, PIECE, shortCopy } from './paced-fields.js';
import type { FieldTree, Leaf } from './tensor-fields.js';

/** The elements in one occurrence of a field. */
export interface Run {
  /** All of them, unless the run ends the message. What is missing is then the next thing to be read. */
  readonly bytes: Uint8Array;
  readonly byteLength: number;
  /** Whether `bytes` is pool memory of its own, which can become a tensor's. */
  readonly pooled: boolean;
}

/** Asked about a large run that does not end the message, with the message up to its handle. It may give the run's memory. */
export type EarlyPlace = (
  leaf: Leaf,
  byteLength: number,
  before: Uint8Array,
) => Fills<Uint8Array | undefined>;

/** How far the scanner reads ahead, and so the most of a large run that is copied. */
const WINDOW = 4096;
/** A tag and a varint. */
const MAX_HEAD = 20;
/** Lengths are rewritten with this many bytes, so that nothing has to move once they are known. */
const LENGTH_SIZE = 5;

/** Bytes that grow with what has arrived. */
class Output {
  bytes = NO_BYTES;
  length = 0;

  lacks(count: number): boolean {
    return this.length + count > this.bytes.length;
  }

  *grow(count: number, meter: Meter): Paced {
    const size = Math.max(64, 2 * this.length, this.length + count);
    meter.holdBytes(size - this.bytes.length);
    const old = this.written;
    yield* copyInto((this.bytes = plainBytes(size)), 0, old, meter);
  }

  get written(): Uint8Array {
    return this.bytes.subarray(0, this.length);
  }

  append(source: Uint8Array, start: number, end: number): void {
    if (end - start > 32) this.bytes.set(source.subarray(start, end), this.length);
    else for (let at = start; at < end; at++) this.bytes[this.length + at - start] = source[at] ?? 0;
    this.length += end - start;
  }

  /** Writes the low `size` groups of `bits` bits, each but the last with `flag` set. */
  put(at: number, value: number, size: number, bits: number, flag = 0): void {
    for (let index = 0, rest = value; index < size; index++, rest = Math.floor(rest / 2 ** bits))
      this.bytes[at + index] = (rest % 2 ** bits) | (index < size - 1 ? flag : 0);
  }
}

export class FieldScanner {
  /** A handle is an index into these. */
  readonly runs: Run[] = [];
  readonly #name: string;
  readonly #placer: Placer;
  readonly #earlyPlace: EarlyPlace | undefined;
  readonly #size: number;
  readonly #rest = new Output();
  /** Never written again once it is full, so that a run can be a view of it. */
  #window: Uint8Array;
  #at = 0;
  /** Where in the message the window starts. */
  #base = 0;

  /** `head` is the start of the message, and the placer's `messageTail` is the rest. */
  constructor(name: string, head: Uint8Array, placer: Placer, earlyPlace?: EarlyPlace) {
    this.#earlyPlace = earlyPlace;
    this.#name = name;
    this.#placer = placer;
    this.#size = head.length + placer.messageTail;
    // One this short may lie in a buffer that the next read reuses.
    this.#window = head.length > PIECE ? head : shortCopy(head, placer.meter);
  }

  /** The message with a handle in place of each run. */
  *scan(tree: FieldTree): Fills<Uint8Array> {
    yield* this.#message(tree, this.#size);
    return this.#rest.written;
  }

  get #position(): number {
    return this.#base + this.#at;
  }

  /** Whether the next field's head may run past the window. */
  get #low(): boolean {
    return this.#window.length - this.#at < MAX_HEAD && this.#base + this.#window.length < this.#size;
  }

  *#refill(size = WINDOW): Fills<void> {
    const left = this.#window.subarray(this.#at);
    this.#moveTo(this.#position, new Uint8Array(Math.min(size, this.#size - this.#position)));
    this.#window.set(left);
    yield this.#window.subarray(left.length);
  }

  #moveTo(position: number, window: Uint8Array): void {
    [this.#base, this.#at, this.#window] = [position, 0, window];
  }

  /** It checks only what it needs to find its way. The decoder checks the rest. */
  *#message(tree: FieldTree, end: number): Fills<void> {
    const { meter } = this.#placer;
    const rest = this.#rest;
    for (let openGroups = 0; this.#position < end;) {
      if (meter.due()) yield;
      if (rest.lacks(2 * MAX_HEAD)) yield* rest.grow(2 * MAX_HEAD, meter);
      if (this.#low) yield* this.#refill();
      const start = this.#at;
      const tag = this.#varint(end);
      if (tag >= 2 ** 32) throw this.#error('a tag has a field number over 2^29 - 1', tag, 2 ** 32 - 1);
      const [wireType, tagEnd] = [tag & 7, this.#at];
      const length = this.#valueLength(wireType, end);
      if (wireType === GROUP_START) openGroups++;
      if (wireType === GROUP_END) openGroups--;
      const node = openGroups === 0 ? tree.get(tag >>> 3) : undefined;
      if (node && 'inner' in node && wireType === DELIMITED) {
        rest.append(this.#window, start, tagEnd);
        const body = (rest.length += LENGTH_SIZE);
        yield* this.#message(node.inner, this.#position + length);
        rest.put(body - LENGTH_SIZE, rest.length - body, LENGTH_SIZE, 7, 0x80);
      } else if (node && !('inner' in node) && holdsElements(node, wireType, length)) {
        rest.append(this.#window, start, tagEnd);
        if (wireType === DELIMITED) rest.bytes[rest.length++] = node.handleSize;
        rest.put(rest.length, this.runs.length, node.handleSize, 8);
        rest.length += node.handleSize;
        meter.holdObjects(HEAP_COST.typedArray + HEAP_COST.object);
        this.runs.push(yield* wireType === DELIMITED ? this.#run(node, length) : this.#unpacked(tag, end));
      } else {
        rest.append(this.#window, start, this.#at);
        if (length > 0) yield* this.#copy(rest, length);
      }
    }
  }

  /** Steps over a varint value or a length, and says how many more bytes the value has. */
  #valueLength(wireType: number, end: number): number {
    if (wireType === VARINT) this.#varint(end);
    const fixed = wireType === FIXED32 ? 4 : wireType === FIXED64 ? 8 : 0;
    const length = wireType === DELIMITED ? this.#varint(end) : fixed;
    const left = end - this.#position;
    if (length > left) throw this.#error(`a field takes ${length} bytes, and ${left} remain`, length, left);
    return length;
  }

  *#run(leaf: Leaf, byteLength: number): Fills<Run> {
    const { name, type, handleSize } = leaf;
    if (type.array && byteLength % handleSize !== 0)
      throw this.#error(
        `the ${byteLength} bytes of ${name} are not a multiple of ${handleSize}`,
        byteLength,
        handleSize,
      );
    const end = this.#position + byteLength;
    const bytes = this.#window.subarray(this.#at, (this.#at += byteLength));
    if (bytes.length === byteLength) return { bytes, byteLength, pooled: false };
    this.#moveTo(end, NO_BYTES);
    if (end === this.#size) return { bytes, byteLength, pooled: false };
    const given = this.#earlyPlace && (yield* this.#earlyPlace(leaf, byteLength, this.#rest.written));
    // A later field may yet say what these are, or change what was said.
    const whole = given ?? this.#placer.undescribed(byteLength);
    whole.set(bytes);
    countCopy(bytes.length);
    yield whole.subarray(bytes.length);
    return { bytes: whole, byteLength, pooled: given === undefined };
  }

  /** Values that each have a tag, as proto2 writes them by default. The first tag has been read. */
  *#unpacked(tag: number, end: number): Fills<Run> {
    const values = new Output();
    for (;;) {
      yield* this.#copy(values, this.#valueLength(tag & 7, end));
      if (this.#low) yield* this.#refill();
      const start = this.#at;
      if (this.#position < end && this.#varint(end) === tag) continue;
      this.#at = start;
      return { bytes: values.written, byteLength: values.length, pooled: false };
    }
  }

  *#copy(out: Output, length: number): Fills<void> {
    const { meter } = this.#placer;
    for (let left = length; left > 0;) {
      if (this.#at === this.#window.length) yield* this.#refill(Math.min(Math.max(left, WINDOW), PIECE));
      const count = Math.min(left, this.#window.length - this.#at, PIECE);
      if (out.lacks(count)) yield* out.grow(count, meter);
      out.append(this.#window, this.#at, (this.#at += count));
      left -= count;
      meter.scan(count);
      if (meter.due()) yield;
    }
  }

  /** It is exact up to 2^53, which is more than any tag or length that is let through. */
  #varint(end: number): number {
    for (let value = 0, scale = 1; scale < 2 ** 70; scale *= 0x80) {
      if (this.#position >= end) throw this.#error('the bytes end inside a varint');
      const byte = this.#window[this.#at++] ?? 0;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) return value;
    }
    throw this.#error('a varint is over 10 bytes long', 11, 10);
  }

  #error(problem: string, value?: number, limit?: number): TensorwireError {
    const details = { field: this.#name, value, limit, offset: this.#position };
    return new TensorwireError('BAD_MESSAGE', `${this.#name}: ${problem}`, details);
  }
}

const holdsElements = ({ handleSize, type }: Leaf, wireType: number, length: number): boolean =>
  handleSize > 0 && length > 0 && (wireType === DELIMITED || wireType === type.wireType);
