// What reading one message costs, in time and in memory.
import { limitError } from '../../core/errors.js';
import { HEAP_LIMIT } from '../../core/heap.js';
import { ProtoReader } from '../../core/protobuf/reader.js';
import { nextSlice, sliceIsOver } from '../../core/time-slice.js';

/** Work that may be long. It yields where it can pause: a socket then lets the event loop turn, if it is time to. */
export type Paced<T = void> = Generator<undefined, T, void>;

/** Where the memory that a peer makes us hold is counted. */
export interface Account {
  /**
   * Counts memory that is about to be allocated, and throws if there is no room for it. `heapBytes` is the part of
   * `bytes` that is on the JavaScript heap, where running out ends the process.
   */
  charge(bytes: number, heapBytes: number): void;
}

/** Bytes of heap, as measured on a 64-bit V8. */
export const HEAP_COST = {
  /** With room for four properties. */
  object: 56,
  /** Without its characters. */
  string: 24,
  /** A bigint, or a number that is no small integer. */
  boxed: 24,
  emptyList: 32,
  /** A Map, or a list with room for its first items. */
  collection: 184,
  /** A list's room for an item, which grows by half at a time. */
  item: 12,
  /** A Map's room for an entry, which doubles. */
  entry: 56,
  /** A typed array and its buffer, without the elements. */
  typedArray: 184,
  /** With its shape, its memory's handles and its place in a Map, but not its elements. */
  tensor: 640,
} as const;

/** A step is about what one field takes to read, so this is a millisecond or two. */
const STEPS_PER_YIELD = 8192;
const BYTES_PER_STEP = 64;
const HASHED_LENGTH = 16383;
/** The account is charged whenever this much is owed, and at the end. */
const BATCH = 16 * 1024;
/** V8 keeps the elements of a typed array up to this size on the heap. */
const INLINE_ELEMENTS = 64;
/** A message up to this size may lie in a buffer that the next read reuses. */
const MAX_BORROWED = 64 * 1024;

const MAX_HEAP = Math.floor(HEAP_LIMIT / 4);
/** Two bytes on the wire can be an object of hundreds, and the collector's pauses grow with their number. */
const MAX_OBJECTS = 256 * 1024 * 1024;
/** A list or a Map grows by being copied whole, which cannot pause. */
const MAX_PACED = { list: 4 * 1024 * 1024, map: 1024 * 1024 };

/** What reads the message's bytes. */
interface Source {
  /** Goes on with a copy of them. */
  copyBytes(): void;
}

export class Meter {
  /** Whether yielding can pause, which it cannot in a synchronous call. */
  paced = false;
  readonly #account: Account | undefined;
  #borrower: Source | undefined;
  #steps = 0;
  #heap = 0;
  #objects = 0;
  #owed = 0;
  #owedHeap = 0;

  constructor(account?: Account) {
    this.#account = account;
  }

  /** A reader that stays valid across pauses. The views that it gives do not, unless they are over 64 KiB long. */
  open(name: string, bytes: Uint8Array): ProtoReader {
    return this.adopt(new ProtoReader(name, bytes), bytes.length);
  }

  /** As `open`, for any reader of `size` bytes. It replaces the one before. */
  adopt<S extends Source>(source: S, size: number): S {
    this.#borrower = size <= MAX_BORROWED ? source : undefined;
    return source;
  }

  /** For when the message's bytes have all been read, and may be gone. */
  close(): void {
    this.#borrower = undefined;
  }

  /** Counts work, and says whether to yield now. */
  due(steps = 1): boolean {
    if ((this.#steps += steps) < STEPS_PER_YIELD) return false;
    this.#steps = 0;
    if (this.paced) this.#borrower?.copyBytes();
    this.#borrower = undefined;
    return true;
  }

  /** Counts work, for the next `due` to answer for. */
  work(steps: number): void {
    this.#steps += steps;
  }

  /** Counts the work of passing over bytes. */
  scan(byteLength: number): void {
    this.#steps += Math.floor(byteLength / BYTES_PER_STEP);
  }

  /** Counts the work of finding a key among `others`. V8 hashes a very long one by its length, so they may all collide. */
  lookUp(key: string, others: number): void {
    this.scan(key.length > HASHED_LENGTH ? others * key.length : 4 * key.length);
  }

  /** Each `hold` comes before the allocation, and throws if there is no room. This one is for objects on the heap. */
  holdObjects(bytes: number): void {
    if ((this.#objects += bytes) > MAX_OBJECTS)
      throw limitError("the memory for the message's objects", this.#objects, MAX_OBJECTS);
    this.holdCharacters(bytes);
  }

  holdCharacters(bytes: number): void {
    if ((this.#heap += bytes) > MAX_HEAP) {
      const field = "the memory for the message's objects and strings";
      throw limitError(field, this.#heap, MAX_HEAP, 'a quarter of the heap, which --max-old-space-size sets');
    }
    this.#owedHeap += bytes;
    this.holdBytes(bytes);
  }

  /** Memory outside the heap. */
  holdBytes(bytes: number): void {
    this.scan(bytes);
    if ((this.#owed += bytes) >= BATCH) this.settle();
  }

  holdTypedArray(byteLength: number): void {
    const inline = byteLength > 0 && byteLength <= INLINE_ELEMENTS;
    this.holdObjects(HEAP_COST.typedArray + (inline ? 16 + byteLength : 0));
    if (!inline) this.holdBytes(byteLength);
  }

  /** Room for one more item or entry, beside the `count` that it has. */
  holdMember(kind: 'list' | 'map', count: number): void {
    if (this.paced && count >= MAX_PACED[kind])
      throw limitError(`the length of a received ${kind}`, count + 1, MAX_PACED[kind]);
    if (count === 0) this.holdObjects(HEAP_COST.collection);
    else if (kind === 'list') this.holdObjects(HEAP_COST.item);
    // A Map starts with room for four entries, and doubles when it is full.
    else if (count >= 4 && (count & (count - 1)) === 0) this.holdObjects((count * HEAP_COST.entry) / 2);
  }

  /** Charges the account what it is owed. */
  settle(): void {
    const owed = this.#owed;
    const owedHeap = this.#owedHeap;
    this.#owed = this.#owedHeap = 0;
    if (owed > 0) this.#account?.charge(owed, owedHeap);
  }
}

/** Runs the work to its end, with no pause. */
export function atOnce<T>(work: Paced<T>): T {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

/** Runs the work in the event loop's time slices. The result is a promise only if it had to pause. */
export function inSlices<T>(start: (meter: Meter) => Paced<T>): T | Promise<T> {
  const meter = new Meter();
  meter.paced = true;
  const work = start(meter);
  /** Undefined if the slice ended first. */
  const runSlice = (): { value: T } | undefined => {
    for (;;) {
      const step = work.next();
      if (step.done) return step;
      if (sliceIsOver()) return undefined;
    }
  };
  const runRest = async (): Promise<T> => {
    for (;;) {
      await nextSlice();
      const result = runSlice();
      if (result) return result.value;
    }
  };
  const result = runSlice();
  return result ? result.value : runRest();
}
