import { detachedError, LARGE_COUNT } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { LinkedList, type Link as ListLink } from '../core/collections.js';
import { Download } from '../core/device/download.js';
import { TensorwireError } from '../core/errors.js';
import type { Link, WriteMode } from '../transport/link.js';

/** A frame on its way out. */
export interface Outgoing {
  readonly head: Uint8Array;
  /** The queue's own, from `push` on. */
  readonly attachment: IOBuf | undefined;
  /** Head and attachment together. */
  readonly size: number;
  /** Whether the peer may get the attachment's memory by reference, and keep it. */
  readonly shares?: boolean | undefined;
  /** The queue's own: its place there, until it is committed or withdrawn. */
  waiting?: ListLink<Outgoing> | undefined;
  /** The attachment's memory was taken away before it was written, or could not be copied from its GPU. */
  onDetached?(error: TensorwireError): void;
  /** It can no longer be withdrawn, and its bytes may leave at any moment. `end` is its end in the stream. */
  onCommitted?(end: number): void;
  /** Its last byte has been written, and its memory is free. */
  readonly onWritten?: (() => void) | undefined;
}

export function plainFrame(head: Uint8Array): Outgoing {
  return { head, attachment: undefined, size: head.length, waiting: undefined };
}

const modeOf = ({ shares, onWritten }: Outgoing): WriteMode =>
  shares ? 'share' : onWritten ? 'copy' : 'lend';

/** Frames are committed to the stream only this far ahead, so that the rest can still be withdrawn. */
const COMMIT_BYTES = 256 * 1024;
/** What one flush may write before the event loop gets a turn. */
const FLUSH_BYTES = 8 * 1024 * 1024;
/** A larger copy would stop the event loop for too long. */
const MAX_COPY = 64 * 1024 * 1024;

/** Heads are gathered here, so that a run of small frames crosses into the addon once. */
const staging = new Uint8Array(64 * 1024);

/** The frames that a connection has yet to write, in order. */
export class SendQueue {
  /** Bytes not yet written. */
  bytes = 0;
  /** Bytes written so far. */
  written = LARGE_COUNT;
  readonly #waiting = new LinkedList<Outgoing>();
  readonly #committed = new IOBuf();
  readonly #onMemoryLost: (cause: TensorwireError) => void;
  /** The committed frames that have attachments or want to hear of their end, and where each ends in the stream. */
  readonly #unfinished: { frame: Outgoing; end: number }[] = [];
  /** That of every attachment in `#committed`, since one write has one mode. */
  #mode: WriteMode = 'lend';
  #download: Download | undefined;
  #cleared = false;
  /** Set by a flush that stopped for a GPU and not for the link. Flush again when it resolves. */
  awaited: Promise<void> | undefined;

  /** `onMemoryLost` runs when the memory of the frame being written has gone, and must truncate or clear the queue. */
  constructor(onMemoryLost: (cause: TensorwireError) => void) {
    this.#onMemoryLost = onMemoryLost;
    this.written = 0;
  }

  /** Frames that no flush has committed yet. */
  get waiting(): number {
    return this.#waiting.size;
  }

  /** Whether a frame that can no longer be withdrawn refers to its sender's memory. */
  get lends(): boolean {
    return this.#unfinished.some(({ frame }) => frame.attachment !== undefined);
  }

  push(frame: Outgoing): void {
    frame.waiting = this.#waiting.push(frame);
    this.bytes += frame.size;
  }

  /** Drops a frame unless it has been committed, in which case the stream needs the rest of it. True if dropped. */
  withdraw(frame: Outgoing): boolean {
    if (!this.#unlink(frame)) return false;
    this.bytes -= frame.size;
    frame.attachment?.dispose();
    return true;
  }

  /**
   * Replaces the unwritten bytes of a committed frame by a copy, so that its sender may change its memory. False if that
   * cannot be done at once.
   */
  copyUnwritten(frame: Outgoing): boolean {
    const end = frame.attachment && this.#unfinished.find((each) => each.frame === frame)?.end;
    if (end === undefined) return true;
    const committed = this.#committed;
    const before = Math.max(0, end - frame.size - this.written);
    const count = end - this.written - before;
    if (count > MAX_COPY || committed.onDevice || !committed.intact) return false;
    const front = committed.cut(before).appendRef(committed.cutBytes(count));
    committed.appendMove(front.appendMove(committed));
    return true;
  }

  /** Drops all that lies beyond a position in the stream. No frame can follow, unless it is where one ends. */
  truncate(position: number): void {
    for (const frame of this.#waiting.values()) this.withdraw(frame);
    this.#download?.cancel();
    this.#committed.popBack(Math.max(0, this.written + this.#committed.length - position));
    while ((this.#unfinished.at(-1)?.end ?? 0) > position) this.#unfinished.pop();
    this.bytes = this.#committed.length;
  }

  /** Writes what the link will take. Throws if the stream cannot go on. */
  flush(link: Link): void {
    this.awaited = undefined;
    for (const limit = this.written + FLUSH_BYTES; this.bytes > 0 && this.written < limit;) {
      this.#commit();
      if (this.#cleared) return;
      const mixed = this.#committed.onDevice;
      const count = this.#write(link, mixed);
      this.written += count;
      this.bytes -= count;
      while ((this.#unfinished[0]?.end ?? Infinity) <= this.written)
        this.#unfinished.shift()?.frame.onWritten?.();
      // A write stops at memory that is not on the host, which does not mean that the link is full.
      if (this.#committed.length > 0 && !(count > 0 && mixed)) return;
    }
  }

  /** As `push`, but a frame that is only a short head, and has none before it, is written now if it can be. */
  pushEagerly(frame: Outgoing, link: Link): void {
    const { head, size } = frame;
    if (this.bytes > 0 || frame.attachment || frame.onWritten || size > staging.length) {
      this.push(frame);
      return;
    }
    frame.onCommitted?.(this.written + size);
    let count = 0;
    try {
      count = link.write(head, 'copy');
    } catch {
      // The flush will meet the same failure.
    }
    this.written += count;
    this.bytes = size - count;
    if (count < size) this.#committed.appendCopy(head.subarray(count));
  }

  /** Drops everything, which releases all borrowed memory. */
  clear(): void {
    this.#cleared = true;
    this.truncate(this.written);
    this.#committed.dispose();
  }

  #unlink(frame: Outgoing): boolean {
    if (frame.waiting === undefined) return false;
    this.#waiting.remove(frame.waiting);
    frame.waiting = undefined;
    return true;
  }

  #commit(): void {
    const out = this.#committed;
    let staged = 0;
    for (let frame; out.length + staged < COMMIT_BYTES && (frame = this.#waiting.first);) {
      const { head, attachment } = frame;
      if (attachment && !attachment.intact) {
        this.withdraw(frame);
        // What this sets off may flush another connection, which shares the staging area.
        staged = this.#unstage(staged);
        frame.onDetached?.(detachedError('the attachment'));
        continue;
      }
      const mode = attachment ? modeOf(frame) : this.#mode;
      if (mode !== this.#mode && out.length > 0) break;
      this.#mode = mode;
      this.#unlink(frame);
      frame.onCommitted?.(this.written + out.length + staged + frame.size);
      if (staged + head.length > staging.length) staged = this.#unstage(staged);
      if (head.length > staging.length) {
        out.appendRef(head);
      } else {
        staging.set(head, staged);
        staged += head.length;
      }
      if (attachment) {
        staged = this.#unstage(staged);
        out.appendMove(attachment);
      }
      if (attachment ?? frame.onWritten)
        this.#unfinished.push({ frame, end: this.written + out.length + staged });
    }
    this.#unstage(staged);
  }

  /** Returns what is staged then. */
  #unstage(staged: number): 0 {
    if (staged > 0) this.#committed.appendCopyOfFirst(staging, staged);
    return 0;
  }

  #writeFromDevice(link: Link): number {
    const download = (this.#download ??= new Download(this.#committed));
    const front = download.front();
    if (front === undefined) return link.write(this.#committed, this.#mode);
    if (front instanceof Promise) {
      this.awaited = front;
      return 0;
    }
    const staged = new IOBuf().appendRef(front);
    try {
      const count = link.write(staged, 'copy');
      download.consume(count);
      return count;
    } finally {
      staged.dispose();
    }
  }

  #write(link: Link, mixed: boolean): number {
    try {
      return mixed ? this.#writeFromDevice(link) : link.write(this.#committed, this.#mode);
    } catch (thrown) {
      if (!(thrown instanceof TensorwireError) || thrown.code === 'CONNECTION') throw thrown;
      // A write stops short of lost memory and fails only when that is next, so the frame at the front owns it.
      this.#unfinished[0]?.frame.onDetached?.(thrown);
      this.#onMemoryLost(thrown);
      return 0;
    }
  }
}
