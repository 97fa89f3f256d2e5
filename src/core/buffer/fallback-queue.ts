import type { BlockRef } from './fallback-blocks.js';

export function release({ block, lease }: BlockRef): void {
  block.users.release();
  lease?.release();
}

/** A queue of references, none of them empty. */
export class RefQueue {
  size = 0;
  readonly #refs: BlockRef[] = [];
  /** References before this one have been released. */
  #head = 0;

  get count(): number {
    return this.#refs.length - this.#head;
  }

  at(index: number): BlockRef | undefined {
    return this.#refs[this.#head + index];
  }

  /** Uncounted copies of the references to up to `count` bytes from `position` on. */
  range(position = 0, count = Infinity, maxRefs = Infinity): BlockRef[] {
    const parts: BlockRef[] = [];
    for (let index = 0, ref; count > 0 && parts.length < maxRefs && (ref = this.at(index)); index++) {
      const length = Math.min(ref.length - position, count);
      if (length > 0) {
        parts.push({ block: ref.block, offset: ref.offset + position, length, lease: ref.lease });
        count -= length;
      }
      position = Math.max(0, position - ref.length);
    }
    return parts;
  }

  /** Takes a count of its own, and returns the new size. */
  push({ block, offset, length, lease }: BlockRef): number {
    const last = this.size > 0 ? this.#refs.at(-1) : undefined;
    if (last?.block === block && last.lease === lease && last.offset + last.length === offset) {
      last.length += length;
    } else if (length > 0) {
      this.#refs.push({ block, offset, length, lease });
      block.users.count++;
      if (lease) lease.count++;
    }
    return (this.size += length);
  }

  popFront(count: number): number {
    const { size } = this;
    for (let ref; size - this.size < count && (ref = this.at(0));) {
      const take = Math.min(ref.length, count - (size - this.size));
      ref.offset += take;
      if (this.#shorten(ref, take)) this.#head++;
    }
    // Closing the gap only once it is half of the array keeps popping amortised constant.
    if (this.#head * 2 >= this.#refs.length) {
      this.#refs.splice(0, this.#head);
      this.#head = 0;
    }
    return size - this.size;
  }

  popBack(count: number): number {
    const { size } = this;
    for (let ref; size - this.size < count && this.size > 0 && (ref = this.#refs.at(-1));)
      if (this.#shorten(ref, Math.min(ref.length, count - (size - this.size)))) this.#refs.pop();
    return size - this.size;
  }

  /** Returns whether that emptied the reference, and so released it. */
  #shorten(ref: BlockRef, count: number): boolean {
    this.size -= count;
    if ((ref.length -= count) === 0) release(ref);
    return ref.length === 0;
  }
}
