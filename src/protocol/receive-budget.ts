import { LinkedList, type Link } from '../core/collections.js';
import { inContext, limitError, type TensorwireError } from '../core/errors.js';

const TICK_MS = 500;
/** While others wait, a connection that is being read must deliver this much in each tick to keep what it holds. */
const LEAST_PROGRESS = 256 * 1024;

/** A connection, as the budget sees it. */
export interface Receiver {
  /** All the bytes that it has delivered; undefined while it is we who are not reading. */
  progress(): number | undefined;
  /** `Share.held` has changed. */
  onHeldChanged(): void;
  close(error: TensorwireError): void;
}

/** One connection's part. */
export interface Share {
  readonly receiver: Receiver;
  /** What its unfinished frames and stream messages hold, in shared memory too. */
  bytes: number;
  /** Set while it must not be read: its place in the queue. */
  held: Link<Share> | undefined;
  holder: Link<Share> | undefined;
  /** Its progress at the last tick. */
  seen: number | undefined;
}

/**
 * Bounds the bytes of unfinished frames over all of a server's connections. Over the limit, a connection is not read
 * further into a frame that it has begun; but one at a time is, so that frames go on finishing. Small frames are
 * not charged, and so never wait. Meanwhile connections that hold bytes and have stalled are closed.
 */
export class ReceiveBudget {
  used = 0;
  readonly #limit: number;
  readonly #holders = new LinkedList<Share>();
  readonly #queue = new LinkedList<Share>();
  #runner: Share | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(limit: number) {
    this.#limit = limit;
  }

  join(receiver: Receiver): Share {
    return { receiver, bytes: 0, held: undefined, holder: undefined, seen: undefined };
  }

  /** Call after each read, and with 0 at the end. `finished` says that what it held before has all been finished. */
  charge(share: Share, bytes: number, finished: boolean): void {
    this.used += bytes - share.bytes;
    share.bytes = bytes;
    if (bytes > 0) {
      share.holder ??= this.#holders.push(share);
    } else {
      if (share.holder) this.#holders.remove(share.holder);
      if (share.held) this.#queue.remove(share.held);
      share.holder = share.held = share.seen = undefined;
    }
    if (share === this.#runner && (finished || bytes === 0)) this.#runner = undefined;
    if (this.used > this.#limit && bytes > 0 && share !== this.#runner)
      share.held ??= this.#queue.push(share);
    if (this.#queue.size > 0) this.#admit();
  }

  #admit(): void {
    for (let share; (this.used <= this.#limit || !this.#runner) && (share = this.#queue.shift());) {
      if (this.used > this.#limit) this.#runner = share;
      share.held = share.seen = undefined;
      share.receiver.onHeldChanged();
    }
    if (this.#queue.size > 0) this.#timer ??= setInterval(this.#evictStalled, TICK_MS).unref();
  }

  readonly #evictStalled = (): void => {
    const stalled = this.#holders.values().filter((share) => {
      const [before, now] = [share.seen, (share.seen = share.held ? undefined : share.receiver.progress())];
      return before !== undefined && now !== undefined && now - before < LEAST_PROGRESS;
    });
    for (const share of stalled.sort((a, b) => b.bytes - a.bytes)) {
      if (this.#queue.size === 0) break;
      const error = limitError('the bytes being received', this.used, this.#limit, 'maxReceivingBytes');
      share.receiver.close(
        inContext(`it has stalled with ${share.bytes} bytes unfinished, while others wait`, error),
      );
    }
    if (this.#queue.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
    for (const share of this.#holders.values()) share.seen = undefined;
  };
}
