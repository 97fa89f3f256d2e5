import { constants } from 'node:os';
import { inspect } from 'node:util';
import { checkCount, checkFunction, checkInteger, invalid } from '../checks.js';
import { systemError, TensorwireError } from '../errors.js';
import { releaseToken } from './backend.js';
import { asBuffer, asBytes, type Bytes } from './bytes.js';
import { addon, type NativeIOBuf } from './native.js';
import { plainBytes } from './pool.js';

/** Bytes that `IOBuf.reserve` has set aside, to be filled in later. */
export interface Reservation {
  /** The number of bytes that were reserved. */
  readonly length: number;
  /**
   * Fills the reservation with exactly `length` bytes, and can be called once. Every IOBuf that shares the area sees
   * them, even after a cut or a move. Until then the reservation holds its block.
   */
  assign(bytes: Bytes): void;
}

const MAX_FD = 2 ** 31 - 1;
const WOULD_BLOCK = -constants.errno.EAGAIN;

// Making a native object costs more than most operations on one, so empty ones are kept for the next IOBuf.
const spareHandles: NativeIOBuf[] = [];
const MAX_SPARE_HANDLES = 256;

function bytesOrText(field: string, value: Bytes | string): Uint8Array {
  return typeof value === 'string' ? Buffer.from(value) : asBytes(field, value);
}

/**
 * A byte string made of references to counted blocks, like brpc's `butil::IOBuf`, so that cutting and joining copy
 * nothing. Counts past the end are clamped. Reading borrowed memory that has since been transferred or shrunk throws
 * `BUFFER_DETACHED`. An IOBuf belongs to the thread that made it.
 * @example
 * const buf = new IOBuf().appendCopy('say ').appendRef(Buffer.from('hello'));
 * buf.cut(3).toString(); // 'say'
 */
export class IOBuf {
  #handle: NativeIOBuf | undefined;
  #length = 0;
  /** False only if no byte is on a device, which spares most IOBufs a look. */
  #mayBeOnDevice = false;

  /** The number of bytes that the IOBuf holds. */
  get length(): number {
    return this.#length;
  }

  /** The number of separate runs of memory that the bytes lie in. */
  get blockCount(): number {
    return this.#length === 0 ? 0 : addon.iobufRefCount(this.native);
  }

  /** Whether the bytes can still be read. It is false once any borrowed memory has been transferred or shrunk. */
  get intact(): boolean {
    return this.#length === 0 || addon.iobufIntact(this.native);
  }

  /** Whether any of the bytes are on a GPU. Those can be shared, cut and sent, but need `toHost` to be read. */
  get onDevice(): boolean {
    return (this.#mayBeOnDevice &&= this.hostPrefix < this.#length);
  }

  /** @internal How many bytes precede the first that is on a device. */
  get hostPrefix(): number {
    return this.#mayBeOnDevice && this.#length > 0 ? addon.iobufHostPrefix(this.native) : this.#length;
  }

  /** @internal `append` adds a device's memory, and returns the new length. */
  appendOnDevice(append: (buf: NativeIOBuf) => number): void {
    this.#length = append(this.native);
    this.#mayBeOnDevice = true;
  }

  /** Appends a copy of the bytes, or of a string as UTF-8. */
  appendCopy(bytes: Bytes | string): this {
    const source = bytesOrText('bytes', bytes);
    return this.appendCopyOfFirst(source, source.length);
  }

  /** @internal Copies the first `count` bytes, unchecked, which spares a view on the path of every call. */
  appendCopyOfFirst(bytes: Uint8Array, count: number): this {
    this.#length = addon.iobufAppendCopy(this.native, bytes, count);
    return this;
  }

  /**
   * Appends `bytes` by reference, so later changes to them show. They are in use until the last IOBuf or socket has let
   * go of them; `onRelease` then runs once, from the event loop.
   */
  appendRef(bytes: Bytes, onRelease?: () => void): this {
    const source = asBytes('bytes', bytes);
    if (onRelease !== undefined) checkFunction('onRelease', onRelease);
    this.#length = addon.iobufAppendRef(this.native, source, onRelease ? releaseToken(onRelease) : 0);
    return this;
  }

  /** Appends the contents of `other` with no copy. `other` keeps its bytes. */
  appendShared(other: IOBuf): this {
    this.#length = addon.iobufAppendShared(this.native, IOBuf.#check(other).native, 0, other.#length);
    this.#mayBeOnDevice ||= other.#mayBeOnDevice;
    return this;
  }

  /** Appends the contents of `other` with no copy, and leaves `other` empty. */
  appendMove(other: IOBuf): this {
    if (IOBuf.#check(other) === this) throw invalid('other', other, 'an IOBuf cannot be moved into itself');
    other.#cutInto(this, other.#length);
    other.dispose();
    return this;
  }

  /** Appends `length` zeros to be overwritten later, such as a size that precedes the data that it measures. */
  reserve(length: number): Reservation {
    const area = new IOBuf();
    this.#length = addon.iobufReserve(this.native, area.native, checkInteger('length', length));
    area.#length = length;
    let assigned = false;
    const assign = (bytes: Bytes): void => {
      const source = asBytes('bytes', bytes);
      if (assigned) throw new TensorwireError('CLOSED', 'this reservation has been assigned already');
      if (source.length !== length)
        throw invalid('bytes.length', source.length, `${length} were reserved`, length);
      addon.iobufAssign(area.native, source);
      assigned = true;
      area.dispose();
    };
    return { length, assign };
  }

  /** Sets the length, by dropping bytes from the back or by padding with the byte `fill`. */
  resize(length: number, fill = 0): this {
    this.#length = addon.iobufResize(
      this.native,
      checkInteger('length', length),
      checkInteger('fill', fill, 0, 255),
    );
    return this;
  }

  /** Moves the first `count` bytes to a new IOBuf, with no copy. */
  cut(count: number): IOBuf {
    const front = new IOBuf();
    this.#cutInto(front, checkCount('count', count));
    return front;
  }

  /** Removes the first `count` bytes and returns a copy of them. */
  cutBytes(count: number): Uint8Array {
    const bytes = this.toBytes(0, checkCount('count', count));
    this.popFront(count);
    return bytes;
  }

  /**
   * Moves what precedes the first `delimiter` to a new IOBuf and drops the delimiter, which may span blocks.
   * With no match, or an empty delimiter, it returns undefined and changes nothing.
   */
  cutUntil(delimiter: Bytes | string): IOBuf | undefined {
    const needle = bytesOrText('delimiter', delimiter);
    const position = addon.iobufFind(this.native, needle);
    if (position < 0) return undefined;
    const front = this.cut(position);
    this.popFront(needle.length);
    return front;
  }

  /** Drops the first `count` bytes and returns how many there were. */
  popFront(count: number): number {
    return this.notePopped(addon.iobufPopFront(this.native, checkCount('count', count)));
  }

  /** Drops the last `count` bytes and returns how many there were. */
  popBack(count: number): number {
    return this.notePopped(addon.iobufPopBack(this.native, checkCount('count', count)));
  }

  /** Returns a new IOBuf that shares the bytes from `start` up to `end`. Negative positions count from the back. */
  slice(start = 0, end = this.#length): IOBuf {
    const from = this.#position('start', start);
    const count = Math.max(0, this.#position('end', end) - from);
    const part = new IOBuf();
    part.#length = addon.iobufAppendShared(part.native, this.native, from, count);
    part.#mayBeOnDevice = this.#mayBeOnDevice;
    return part;
  }

  /** Copies the bytes from `position` on into `target` until either ends, and returns how many were copied. */
  copyTo(target: Bytes, position = 0): number {
    return addon.iobufCopyTo(this.native, asBytes('target', target), checkCount('position', position));
  }

  /** @internal Copies from the front, drops that, and returns how many bytes. Unlike `copyTo`, it never walks past earlier blocks. */
  cutTo(target: Uint8Array): number {
    return this.notePopped(addon.iobufCutTo(this.native, target));
  }

  /** Returns a contiguous copy of the bytes from `start` up to `end`. Negative positions count from the back. */
  toBytes(start = 0, end = this.#length): Uint8Array {
    const from = this.#position('start', start);
    const bytes = plainBytes(Math.max(0, this.#position('end', end) - from));
    this.copyTo(bytes, from);
    return bytes;
  }

  /** Returns a copy of the first `count` bytes without removing them, or undefined if there are fewer. */
  peek(count: number): Uint8Array | undefined {
    return checkCount('count', count) > this.#length ? undefined : this.toBytes(0, count);
  }

  /**
   * Returns a view of each run of memory, in order and with no copy. Treat the views as read-only. They stay valid
   * whatever happens to this IOBuf, and keep pool memory from reuse until they are collected.
   */
  views(): Uint8Array[] {
    return Array.from({ length: this.blockCount }, (_, index) => addon.iobufView(this.native, index));
  }

  /** @internal As `views` for the first `count` bytes, but each is valid only during its call, and so delays no reuse. */
  visit(count: number, visit: (bytes: Uint8Array) => void): void {
    if (count > 0) addon.iobufVisit(this.native, count, visit);
  }

  /** Returns whether `other` has the same bytes, however they are divided into blocks. */
  equals(other: IOBuf | Bytes | string): boolean {
    if (other instanceof IOBuf) return addon.iobufEquals(this.native, other.native);
    const borrowed = new IOBuf().appendRef(bytesOrText('other', other));
    try {
      return this.equals(borrowed);
    } finally {
      borrowed.dispose();
    }
  }

  /**
   * Writes up to `maxBytes` to a file descriptor with one `writev`, and drops what was written. Returns that count,
   * which is 0 if a non-blocking descriptor is full. A failure throws `IO`.
   */
  writeTo(fd: number, maxBytes = Infinity): number {
    const result = this.tryWriteTo(checkInteger('fd', fd, 0, MAX_FD), checkCount('maxBytes', maxBytes));
    if (result < 0) throw systemError('IO', 'write', result);
    return result;
  }

  /** @internal As `writeTo`, unchecked, and with a negative errno for a failure. */
  tryWriteTo(fd: number, maxBytes: number): number {
    const result = addon.iobufWriteTo(this.native, fd, maxBytes);
    if (result >= 0) return this.notePopped(result);
    return result === WOULD_BLOCK ? 0 : result;
  }

  /**
   * Appends up to `maxBytes`, and at most about 1 MiB, from a file descriptor with one `readv`. Returns the count,
   * which is 0 at the end of input, or undefined if a non-blocking descriptor has nothing yet. A failure throws `IO`.
   */
  readFrom(fd: number, maxBytes = Infinity): number | undefined {
    const result = addon.iobufReadFrom(
      this.native,
      checkInteger('fd', fd, 0, MAX_FD),
      checkCount('maxBytes', maxBytes),
    );
    if (result === WOULD_BLOCK) return undefined;
    if (result < 0) throw systemError('IO', 'read', result);
    this.#length += result;
    return result;
  }

  /**
   * Resolves when no IOBuf or socket, this one included, uses the memory that this IOBuf borrows right now. Call it
   * before passing the IOBuf on, and dispose of the IOBuf, or the wait lasts until it is collected.
   */
  released(): Promise<void> {
    return new Promise((resolve) => {
      addon.iobufNotifyRelease(this.native, releaseToken(resolve));
    });
  }

  /**
   * @internal Resolves when this IOBuf, and those cut or shared from it from now on, have let go of its bytes. Unlike
   * `released`, it does not wait for other users of that memory. Ask once.
   */
  dropped(): Promise<void> {
    return new Promise((resolve) => {
      addon.iobufNotifyDropped(this.native, releaseToken(resolve));
    });
  }

  /** Drops every reference without waiting for the garbage collector. The IOBuf is then empty, and can be reused. */
  dispose(): void {
    const handle = this.#handle;
    if (handle === undefined) return;
    if (this.#length > 0) this.popFront(this.#length);
    this.#handle = undefined;
    if (spareHandles.length < MAX_SPARE_HANDLES) spareHandles.push(handle);
  }

  /** Calls `dispose` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Decodes the bytes as text, in UTF-8 unless another encoding is named. */
  toString(encoding: BufferEncoding = 'utf8'): string {
    return asBuffer(this.toBytes()).toString(encoding);
  }

  /** @internal */
  [inspect.custom](): string {
    const start = this.intact
      ? asBuffer(this.toBytes(0, Math.min(16, this.hostPrefix))).toString('hex')
      : 'detached';
    return `IOBuf(${this.#length} bytes in ${this.blockCount} blocks) <${start}${this.#length > 16 ? '...' : ''}>`;
  }

  /** @internal */
  get native(): NativeIOBuf {
    return (this.#handle ??= spareHandles.pop() ?? addon.iobufCreate());
  }

  #cutInto(out: IOBuf, count: number): void {
    out.#mayBeOnDevice ||= this.#mayBeOnDevice;
    if (count > 0) out.#length += this.notePopped(addon.iobufCut(this.native, out.native, count));
  }

  /** @internal The addon may have added bytes. */
  noteGrowth(): number {
    const before = this.#length;
    return (this.#length = addon.iobufSize(this.native)) - before;
  }

  /** @internal The addon has taken this many bytes. */
  notePopped(count: number): number {
    this.#length -= count;
    return count;
  }

  #position(field: string, position: number): number {
    if (position === Infinity) return this.#length;
    checkInteger(field, position, Number.MIN_SAFE_INTEGER);
    return position < 0 ? Math.max(0, this.#length + position) : Math.min(position, this.#length);
  }

  static #check(other: unknown): IOBuf {
    if (other instanceof IOBuf) return other;
    throw invalid('other', other, 'it must be an IOBuf');
  }
}
