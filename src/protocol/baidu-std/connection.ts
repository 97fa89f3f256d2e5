// Not the global, which a user's fake timers would replace, leaving the process unable to end.
import { setTimeout } from 'node:timers';
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { free } from '../../core/buffer/pool.js';
import { asError, limitError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { END, type Link, type LinkListener } from '../../transport/link.js';
import { Announcements } from '../announcements.js';
import type { ConnectionSettings } from '../connection-options.js';
import type { ReceiveBudget, Receiver, Share } from '../receive-budget.js';
import { SendQueue, type Outgoing } from '../send-queue.js';
import { StallWatch } from '../stall-watch.js';
import { FrameReader, type FrameHandler } from './wire/frame-reader.js';

/** The client's or the server's half of the protocol. */
export interface Role extends FrameHandler {
  /** What the frame being read holds beyond its own bytes, once decompressed and decoded. */
  readonly decodedBytes?: number;
  /** Nothing beyond `position` will be written. It is to close the connection, once it expects nothing more from it. */
  onCut(position: number, error: TensorwireError): void;
  /** The peer will send no more, and its last frame was whole. */
  onEnd(): void;
  /** A flush has ended, with or without bytes left over. */
  onFlushed(): void;
  /** Called once. `error` is undefined for an orderly close. */
  onClosed(error: TensorwireError | undefined): void;
}

/** What follows the current place is read here. One serves every connection, since parsing is synchronous. */
const scratch = Buffer.allocUnsafeSlow(64 * 1024);
/** After a large frame another is likely, and whatever of it comes with its header has to be copied. */
const LARGE_FRAME = 16 * 1024;
const SHORT_LOOKAHEAD = 512;
/** Frames read in one turn share one write for their replies; much more, and the peer runs out of work meanwhile. */
const READ_BATCH_BYTES = 192 * 1024;
/** Writing a long burst in parts lets the peer start on the first while we make the rest. */
const BURST_FRAMES = 32;
/** More than a kernel buffers. A peer whose end still works could otherwise keep a failed connection reading. */
const MAX_SALVAGE_BYTES = 64 * 1024 * 1024;
const MIN_WARM_BYTES = 128 * 1024;
/** Each keeps a descriptor open, so a stream may have only this many that its reader has not asked for. */
export const MAX_SEGMENTS = 128;
/** The waits between looks at a link that is in doubt double up to this, and so add up to about twice as much. */
const LAST_DOUBT_MS = 256;
const RESOLVED = Promise.resolve();

/** Frames over a link, in both directions. Frames can be queued before there is a link. */
export class Connection implements LinkListener, Receiver {
  readonly reader: FrameReader;
  readonly queue = new SendQueue((cause) => {
    this.cut(this.queue.written, cause);
  });
  readonly settings: ConnectionSettings;
  /** Bytes of stream messages that have begun and not ended, counting the whole of a frame that is being read. */
  partialBytes = 0;
  /** Segments that have come between frames. They belong to the stream message that follows, which takes them. */
  readonly segments: Uint8Array[] = [];
  /** The most of the stream that the peer can have got, which is known once it has been cut or closed. */
  delivered = Infinity;
  readonly #role: Role;
  readonly #budget: ReceiveBudget | undefined;
  readonly #share: Share | undefined;
  readonly #announcements = new Announcements();
  readonly #stall: StallWatch;
  #link: Link | undefined;
  #closed = false;
  #reading = true;
  /** The link is full, and will say when it is not. */
  #blocked = false;
  /** The copy from a GPU that the next flush follows. */
  #awaited: Promise<void> | undefined;
  #flushing = false;
  #flushScheduled = false;
  /** What is sent during a read is flushed as that ends, which spares a tick. */
  #inRead = false;
  /** Where in the stream the last read ended. */
  #readEnd = 0;
  /** The first frame of a burst looks alone too, so the last frame sent must also have been. */
  #wasAlone = false;
  #keepsAlive = true;
  #lettingGo = false;

  constructor(role: Role, settings: ConnectionSettings, budget?: ReceiveBudget) {
    this.#budget = budget;
    this.#share = budget?.join(this);
    this.settings = settings;
    this.#role = role;
    this.reader = new FrameReader(role, settings, {
      onReady: this.#resume.bind(this),
      skipsOversized: true,
      // A client has asked for what it is sent.
      prefixSize: budget && ((bodySize) => this.#announcements.prefixSize(bodySize, this.reader.received)),
    });
    const { stallTimeoutMs: limit } = settings;
    this.#stall = new StallWatch(
      limit,
      () =>
        (this.reader.midFrame && this.#wantsBytes) || this.#blocked
          ? this.reader.received + this.queue.written
          : undefined,
      () => {
        const text = `a frame made no progress for ${limit} ms (stallTimeoutMs)`;
        this.close(new TensorwireError('TIMEOUT', text, { field: 'stallTimeoutMs', limit }));
      },
    );
  }

  get link(): Link | undefined {
    return this.#link;
  }

  /** How much idle pool memory the next tensor may take: see `Placement`. */
  get warmBytes(): number {
    return Math.max(MIN_WARM_BYTES, this.reader.received);
  }

  get #wantsBytes(): boolean {
    return this.#reading && !this.reader.waiting && !this.#share?.held;
  }

  attach(link: Link): void {
    if (this.#closed) {
      link.close();
      return;
    }
    this.#link = link;
    link.listener = this;
    this.#flush();
  }

  /**
   * Queues a frame. All that are queued in one turn of the event loop share a write, unless the first is likely to be
   * `alone`, as is one sent at the end of a read. That one goes at once if it is small, and otherwise
   * waits only for the code that is running and the promise jobs that are due.
   */
  send(frame: Outgoing, alone = this.#inRead && this.reader.received === this.#readEnd): void {
    if (this.#closed || this.delivered < Infinity) {
      frame.attachment?.dispose();
      return;
    }
    if (alone && this.#wasAlone && this.#link && !this.#flushing) this.queue.pushEagerly(frame, this.#link);
    else this.queue.push(frame);
    this.#wasAlone = alone;
    // A server may be waiting for the flush after a read, to close the connection then.
    if (this.#blocked || (this.queue.bytes === 0 && !this.#inRead)) return;
    if (this.queue.waiting >= BURST_FRAMES) this.#flush();
    else if (!this.#flushScheduled) {
      this.#flushScheduled = true;
      if (this.#inRead) return;
      if (alone) void RESOLVED.then(this.#scheduledFlush);
      else process.nextTick(this.#scheduledFlush);
    }
  }

  /** Whether the link keeps the process running. Letting go waits a moment, since the next call often follows at once. */
  keepAlive(wanted: boolean): void {
    this.#keepsAlive = wanted;
    if (wanted) this.#link?.keepAlive(true);
    if (wanted || this.#lettingGo) return;
    this.#lettingGo = true;
    setTimeout(this.#letGo, 1);
  }

  /** Stops or resumes reading, which in time holds the peer's writes back. */
  setReading(reading: boolean): void {
    if (reading && !this.#reading && this.reader.midFrame && !this.#closed) this.#stall.start();
    this.#reading = reading;
    this.#link?.watch(this.#wantsBytes, this.#blocked);
  }

  /** Gives up on a frame that has to stay unfinished, and so on all after it. Reading goes on. */
  cut(start: number, cause: TensorwireError): void {
    const position = Math.max(start, this.queue.written + (this.#link?.copiedAhead ?? 0));
    if (this.#closed || position >= this.delivered) return;
    this.delivered = position;
    this.queue.truncate(position);
    const text = `a frame could not be finished: ${cause.message}`;
    this.#role.onCut(position, new TensorwireError('CONNECTION', text, { cause }));
  }

  /** Closes at once, dropping what is unwritten. */
  close(error?: TensorwireError): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#stall.stop();
    this.reader.stop();
    this.queue.clear();
    this.delivered = this.#link?.deliveredOf(this.queue.written) ?? 0;
    this.#link?.close();
    this.dropSegments();
    this.#link = undefined;
    this.#charge(true);
    this.#role.onClosed(error);
  }

  /** For a peer that has stopped sending. It writes no more, and closes once `delivered` can be told. */
  closeOnceSettled(error: TensorwireError, waitMs = 1): void {
    this.#flushing = true;
    this.#link?.watch(false, false);
    if (waitMs > LAST_DOUBT_MS || !this.#link?.inDoubt()) this.close(error);
    else setTimeout(this.closeOnceSettled.bind(this, error, 2 * waitMs), waitMs);
  }

  /** What is queued goes out first if the link will take it now, such as the replies to the frames before a bad one. */
  closeAfterFlush(error?: TensorwireError): void {
    try {
      const idle = !this.#flushing;
      this.#flushing = true;
      if (this.#link && idle) this.queue.flush(this.#link);
    } catch {
      // The first error is the one to report.
    }
    this.close(error);
  }

  onReadable(): void {
    this.#inRead = true;
    try {
      const limit = this.reader.received + READ_BATCH_BYTES;
      for (let more = true; more && this.#link && this.#wantsBytes;) {
        const { frameOffset } = this.reader;
        more = this.#read(this.#link) === 'full' && this.reader.received < limit;
        this.#charge(this.reader.frameOffset > frameOffset);
      }
      if (!this.#wantsBytes) this.#link?.watch(false, this.#blocked);
      else if (this.reader.midFrame && !this.#closed) this.#stall.start();
    } catch (thrown) {
      this.closeAfterFlush(asError(thrown));
    }
    this.#inRead = false;
    if (this.#flushScheduled) this.#scheduledFlush();
  }

  adopt(size: number, take: () => Uint8Array): boolean {
    if (this.reader.midFrame) return this.reader.attachment.offer(size, take);
    if (this.segments.push(take()) <= MAX_SEGMENTS) return true;
    throw limitError("the number of a message's segments", this.segments.length, MAX_SEGMENTS);
  }

  dropSegments(): void {
    while (this.segments.length > 0) free(this.segments.pop() ?? NO_BYTES, true);
  }

  progress(): number | undefined {
    return this.#wantsBytes ? this.reader.received : undefined;
  }

  onHeldChanged(): void {
    this.#link?.watch(this.#wantsBytes, this.#blocked);
    if (this.reader.midFrame && !this.#closed) this.#stall.start();
  }

  onWritable(): void {
    this.#flush();
  }

  /** A reset does not discard what came before it, and that may be replies that calls are waiting for. */
  onError(error: TensorwireError): void {
    try {
      const limit = this.reader.received + MAX_SALVAGE_BYTES;
      for (let more = true; more && this.#link;)
        more = this.#read(this.#link, true) !== 'none' && this.reader.received < limit;
    } catch {
      // The first error is the one to report.
    }
    this.close(error);
  }

  /** One read, into the rest of the current place and then the scratch buffer. Says how much of those it filled. */
  #read(link: Link, failed = false): 'full' | 'part' | 'none' {
    const { reader } = this;
    const message = reader.messagePlace();
    const place = message ?? reader.attachment.window();
    if (reader.waiting) return 'none';
    const filled = place && !message ? reader.attachment.start : 0;
    const wanted = place ? place.length - filled : 0;
    const dropping = place === undefined && reader.attachment.remaining > 0;
    const lookahead =
      reader.bodySize >= LARGE_FRAME && !dropping && (message || !reader.gathering)
        ? SHORT_LOOKAHEAD
        : scratch.length;
    const segmentCount = this.segments.length;
    const count = link.read(place ?? NO_BYTES, filled, scratch, lookahead);
    if (this.segments.length > segmentCount) return 'full';
    if (count === END && !failed) this.#onEnd();
    if (count <= 0) return 'none';
    this.#readEnd = reader.received + count;
    if (wanted > 0) reader.advance(Math.min(count, wanted));
    if (count > wanted) reader.push(scratch, count - wanted);
    return count === wanted + lookahead ? 'full' : 'part';
  }

  #resume(): void {
    try {
      this.reader.resume();
    } catch (thrown) {
      this.closeAfterFlush(asError(thrown));
    }
    this.#charge(false);
    this.onHeldChanged();
  }

  #charge(frameEnded: boolean): void {
    const { reader } = this;
    const share = this.#share;
    if (share === undefined) return;
    this.#announcements.onProgress(reader.received);
    let passed = this.#link?.heldBytes ?? 0;
    for (const { length } of this.segments) passed += length;
    if (share.bytes + this.partialBytes + passed === 0 && !reader.midFrame) return;
    // A stream frame's own size is only a claim until it has come.
    const earlier = Math.max(0, this.partialBytes - (reader.midFrame ? reader.bodySize : 0));
    const decoded = this.#role.decodedBytes ?? 0;
    const large = (reader.frameEnd ?? 0) - reader.frameOffset + decoded > scratch.length && !reader.skipping;
    const current = large ? reader.received - reader.frameOffset + decoded : 0;
    const bytes = this.#closed ? 0 : earlier + current + passed;
    this.#budget?.charge(share, bytes, frameEnded && earlier === 0);
  }

  #onEnd(): void {
    const cut = this.reader.truncation();
    if (cut)
      throw new TensorwireError('CONNECTION', `the peer closed the connection: ${cut.message}`, {
        cause: cut,
        rpcCode: RpcCode.EEOF,
      });
    this.setReading(false);
    this.#role.onEnd();
  }

  readonly #letGo = (): void => {
    this.#lettingGo = false;
    this.#link?.keepAlive(this.#keepsAlive);
  };

  readonly #scheduledFlush = (): void => {
    this.#flushScheduled = false;
    if (!this.#blocked) this.#flush();
  };

  #flush(): void {
    const link = this.#link;
    if (link === undefined || this.#flushing) return;
    this.#flushing = true;
    try {
      this.queue.flush(link);
    } catch (thrown) {
      // Later, because this flush may be running inside a read. `#flushing` stays set, so no other starts.
      process.nextTick(() => {
        this.onError(asError(thrown));
      });
      return;
    }
    if (this.#closed) return;
    this.#flushing = false;
    const { awaited } = this.queue;
    if (awaited && awaited !== this.#awaited) void awaited.then(this.#scheduledFlush);
    this.#awaited = awaited;
    this.#blocked = this.queue.bytes > 0 && !awaited;
    if (this.#blocked) this.#stall.start();
    link.watch(this.#wantsBytes, this.#blocked);
    this.#role.onFlushed();
  }
}
