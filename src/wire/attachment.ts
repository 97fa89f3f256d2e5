import { asError, fieldError, type TensorwireError } from '../base/errors.js';
import { detachedError } from '../buffer/bytes.js';
import { countCopy } from '../buffer/pool.js';
import { crc32c } from './checksum.js';

/** Says where an attachment's bytes go. */
export interface Sink {
  /**
   * The next place to fill, whole; undefined when no more is expected. It is asked at the start and whenever a
   * place is full. Throwing fails this frame only.
   */
  next(): Uint8Array | undefined;
}

/** A sink of one place. */
export function sinkOf(place: Uint8Array): Sink {
  const places = [place];
  return { next: () => places.pop() };
}

/** Leads one frame's attachment into its sink's places. After a fault it counts the rest off and keeps none. */
export class AttachmentReader {
  /** Bytes of the attachment still to come. */
  remaining = 0;
  /** Bytes of the current place that have been filled. */
  filled = 0;
  fault: TensorwireError | undefined;
  /** The running CRC, when a checksum covers the attachment. */
  crc: number | undefined;
  #sink: Sink | undefined;
  #place: Uint8Array | undefined;
  #placeLength = 0;

  /** Expects `size` bytes, which are dropped unless `fillInto` follows. */
  begin(size: number): void {
    this.remaining = size;
    this.fault = this.crc = undefined;
    this.discard();
  }

  fillInto(sink: Sink | undefined): void {
    this.#sink = sink;
    this.#nextPlace();
  }

  /** Lets go of the sink and its place at once: nothing more is written there. */
  discard(): void {
    this.#sink = this.#place = undefined;
  }

  fail(thrown: unknown): void {
    this.fault ??= asError(thrown);
    this.discard();
  }

  /** Where the next bytes go, from `filled` on; undefined while they are being dropped. */
  get place(): Uint8Array | undefined {
    if (this.#place !== undefined && this.#place.length !== this.#placeLength)
      this.fail(detachedError('the destination'));
    return this.#place;
  }

  /** Copies what belongs to the current place from `bytes`, and returns how many it took. */
  take(bytes: Uint8Array, start: number, end: number): number {
    const place = this.place;
    const count = Math.min(end - start, place ? place.length - this.filled : this.remaining);
    if (place === undefined) {
      if (this.crc !== undefined) this.crc = crc32c(bytes.subarray(start, start + count), this.crc);
      this.remaining -= count;
      return count;
    }
    // A view costs more than copying a record's header a byte at a time.
    if (count > 32) place.set(bytes.subarray(start, start + count), this.filled);
    else for (let i = 0; i < count; i++) place[this.filled + i] = bytes[start + i] ?? 0;
    countCopy(count);
    this.advance(count);
    return count;
  }

  /** Notes that `count` bytes have been written to the place. */
  advance(count: number): void {
    if (this.crc !== undefined && this.#place) {
      this.crc = crc32c(this.#place.subarray(this.filled, this.filled + count), this.crc);
    }
    this.filled += count;
    this.remaining -= count;
    if (this.filled === this.#placeLength) this.#nextPlace();
  }

  #nextPlace(): void {
    if (this.#sink === undefined) return;
    try {
      let place = this.#sink.next();
      while (place?.length === 0) place = this.#sink.next();
      checkPlace(place, this.remaining);
      this.#place = place;
      this.#placeLength = place?.length ?? 0;
      this.filled = 0;
    } catch (thrown) {
      this.fail(thrown);
    }
  }
}

/** Holds a sink to the attachment's size: no place runs past the end, and no bytes are left over. */
export function checkPlace(place: Uint8Array | undefined, remaining: number): void {
  const wanted = place?.length ?? 0;
  if (place === undefined ? remaining === 0 : wanted <= remaining) return;
  throw fieldError(
    'BAD_VARIABLE',
    'the rest of the attachment',
    remaining,
    `the message describes ${wanted} more bytes`,
    wanted,
  );
}
