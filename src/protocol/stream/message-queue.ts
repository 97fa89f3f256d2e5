import { IOBuf } from '../../core/buffer/iobuf.js';
import { LinkedList } from '../../core/collections.js';

/** Messages below this size are packed. It is also the least that one which is not packed is charged. */
export const SMALL_MESSAGE = 16 * 1024;
/** A reader that keeps up never has this many waiting, and so pays for no packing. */
const PACK_FROM = 32;
const PAGE_SIZE = 4 * SMALL_MESSAGE;
const PREFIX_SIZE = 2;
/** In place of a length: the message is the next of those that are not packed. */
const UNPACKED = 0xffff;

interface Page {
  readonly bytes: Buffer;
  start: number;
  end: number;
}

/**
 * A stream's unread messages, in order. A window counts only bytes, so it can hold millions of tiny messages, and each
 * IOBuf takes hundreds of bytes of heap. So a backlog of small ones is packed into pages, each behind its length.
 */
export class MessageQueue {
  size = 0;
  /** About the memory that it holds. */
  cost = 0;
  readonly #unpacked = new LinkedList<{ readonly message: IOBuf; readonly cost: number }>();
  /** How many of those come before all that the pages list. */
  #leading = 0;
  readonly #pages = new LinkedList<Page>();
  #last: Page | undefined;

  /** Takes the message, which is made of `frameCount` blocks. */
  push(message: IOBuf, frameCount: number): void {
    const { length } = message;
    const paged = this.size >= PACK_FROM || this.#pages.size > 0;
    this.size++;
    if (paged && length < SMALL_MESSAGE) {
      const page = this.#append(length, length);
      page.end += message.cutTo(page.bytes.subarray(page.end, page.end + length));
      message.dispose();
      return;
    }
    if (paged) this.#append(UNPACKED, 0);
    else this.#leading++;
    const cost = Math.max(length, frameCount * SMALL_MESSAGE);
    this.cost += cost;
    this.#unpacked.push({ message, cost });
  }

  shift(): IOBuf | undefined {
    if (this.size === 0) return undefined;
    this.size--;
    const page = this.#leading === 0 ? this.#pages.first : undefined;
    if (page === undefined) {
      this.#leading--;
      return this.#shiftUnpacked();
    }
    const length = page.bytes.readUInt16LE(page.start);
    const start = page.start + PREFIX_SIZE;
    page.start = length === UNPACKED ? start : start + length;
    if (page.start === page.end) {
      this.#pages.shift();
      this.cost -= PAGE_SIZE;
      if (page === this.#last) this.#last = undefined;
    }
    return length === UNPACKED
      ? this.#shiftUnpacked()
      : new IOBuf().appendCopy(page.bytes.subarray(start, page.start));
  }

  /** Drops every message. */
  clear(): void {
    for (let message; (message = this.#shiftUnpacked());) message.dispose();
    while (this.#pages.shift());
    this.#last = undefined;
    this.size = this.cost = this.#leading = 0;
  }

  #shiftUnpacked(): IOBuf | undefined {
    const entry = this.#unpacked.shift();
    this.cost -= entry?.cost ?? 0;
    return entry?.message;
  }

  /** Writes a prefix, and returns a page that has `room` after it. */
  #append(prefix: number, room: number): Page {
    if (this.#last === undefined || this.#last.end + PREFIX_SIZE + room > PAGE_SIZE) {
      this.#pages.push((this.#last = { bytes: Buffer.allocUnsafeSlow(PAGE_SIZE), start: 0, end: 0 }));
      this.cost += PAGE_SIZE;
    }
    this.#last.end = this.#last.bytes.writeUInt16LE(prefix, this.#last.end);
    return this.#last;
  }
}
