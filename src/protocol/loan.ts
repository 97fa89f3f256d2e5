import { IOBuf } from '../core/buffer/iobuf.js';
import type { Lending, Link } from '../transport/link.js';

/**
 * The memory that a client's socket has sent by reference, kept until the server has read it. A server reads in order,
 * so its reply to a call shows that for all bytes up to the end of that call. Positions count from the stream's start.
 */
export class Loan {
  readonly #bytes = new IOBuf();
  /** Where each run of those bytes lies in the stream. */
  readonly #runs: { start: number; readonly end: number }[] = [];
  /** By id, the end of each call that nobody waits for any more. */
  readonly #abandoned = new Map<number, number>();

  /** Writes `bytes`, which start at `position`. */
  write(lending: Lending, bytes: IOBuf, position: number, mayLend: boolean): number {
    const count = lending.lend(bytes, this.#bytes, mayLend);
    const lent = this.#bytes.noteGrowth();
    if (lent > 0) this.#runs.push({ start: position, end: position + lent });
    return count;
  }

  onAbandoned(id: number, end: number): void {
    this.#abandoned.set(id, end);
  }

  /** `end` is undefined for a call that is not awaited. */
  onReply(id: number, end = this.#abandoned.get(id) ?? 0): void {
    for (const [other, itsEnd] of this.#abandoned) {
      if (itsEnd > end) break;
      this.#abandoned.delete(other);
    }
    for (let run; (run = this.#runs[0]) && run.start < end;) {
      run.start += this.#bytes.popFront(Math.min(end, run.end) - run.start);
      if (run.start === run.end) this.#runs.shift();
    }
  }

  /** Closes the link. What a server has yet to read outlives our end, so that stays on loan until it has closed too. */
  close(link: Link | undefined): void {
    const release = this.#bytes.dispose.bind(this.#bytes);
    if (link?.lending && this.#bytes.length > 0) {
      link.lending.linger(release);
      return;
    }
    link?.close();
    release();
  }
}
