import { IOBuf } from '../../core/buffer/iobuf.js';
import type { WriteMode } from '../link.js';
import { sockets, type Watcher } from '../native.js';

/** Fewer bytes than this are copied faster than they are spliced. */
const SPLICE_FROM = 32 * 1024;

/** The memory that a socket has sent by reference (`lendPages`), kept until the peer has read it. */
export class LentPages {
  readonly bytes = new IOBuf();
  /** Where each run of those bytes lies in the stream. */
  readonly #runs: { start: number; readonly end: number }[] = [];

  /** Writes `source`, which starts at `position`. Returns the count, or a negative errno. */
  write(watcher: Watcher, source: IOBuf, position: number, mode: WriteMode): number {
    const byReference = mode !== 'copy' && source.length >= SPLICE_FROM;
    const result = sockets.watcherSplice(watcher, source.native, this.bytes.native, byReference);
    const lent = this.bytes.noteGrowth();
    if (lent > 0) this.#runs.push({ start: position, end: position + lent });
    return result > 0 ? source.notePopped(result) : result;
  }

  releaseBefore(position: number): void {
    for (let run; (run = this.#runs[0]) && run.start < position;) {
      run.start += this.bytes.popFront(Math.min(position, run.end) - run.start);
      if (run.start === run.end) this.#runs.shift();
    }
  }
}
