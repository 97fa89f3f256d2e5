import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import type { TensorwireError } from '../../../core/errors.js';
import type { Outgoing } from '../../send-queue.js';
import { MAX_SEGMENTS, type Connection } from '../connection.js';
import { encodeStreamHead, STREAM_OVERHEAD } from '../wire/stream-meta.js';

/** Far below any frame limit, and small enough for other calls on the connection to get a turn. */
const CHUNK_SIZE = 1024 * 1024;
/** Frames are queued on the connection this far ahead. */
const AHEAD_BYTES = 2 * CHUNK_SIZE;
/** Writes settle without a turn of the event loop, so a loop of them is made to give one up this often. */
const WRITES_A_TURN = 256;

interface Write {
  /** What has yet to be cut into frames. */
  readonly data: IOBuf;
  /** What goes by reference ahead of its first frame. */
  segments: IOBuf | undefined;
  started: boolean;
  resolve(): void;
  reject(error: TensorwireError): void;
}

export interface OutboxListener {
  onEmpty(): void;
  /** A message cannot be finished. */
  onBroken(error: TensorwireError): void;
}

/** The sending half of a stream: holds messages for the window, and cuts them into frames. */
export class Outbox {
  readonly chunkSize: number;
  readonly #connection: Connection;
  readonly #sourceStreamId: bigint;
  readonly #windowSize: number;
  readonly #listener: OutboxListener;
  /** Those with frames still to cut. */
  readonly #waiting = new Set<Write>();
  readonly #unsettled = new Set<Write>();
  readonly #queued = new Set<Outgoing>();
  #queuedBytes = 0;
  #streamId: bigint | undefined;
  /** What `share` has taken for the next message. */
  #segments: IOBuf | undefined;
  /** For each segment that the peer has not asked for, how many bytes of messages precede it. */
  readonly #unclaimed: number[] = [];
  #accepted = 0;
  #produced = 0;
  #acknowledged = 0;
  #settled = 0;
  #pumping = false;

  constructor(connection: Connection, sourceStreamId: bigint, windowSize: number, listener: OutboxListener) {
    this.#connection = connection;
    this.#sourceStreamId = sourceStreamId;
    this.#windowSize = windowSize;
    this.chunkSize = Math.max(1, Math.min(CHUNK_SIZE, connection.settings.maxBodySize - STREAM_OVERHEAD));
    this.#listener = listener;
  }

  get empty(): boolean {
    return this.#unsettled.size === 0;
  }

  connect(streamId: bigint): void {
    this.#streamId = streamId;
    this.#pump();
  }

  /**
   * Takes `bytes` to go by reference with the next message, outside its size and the window. False if they are not a
   * segment that this link can share, or too many are on their way.
   */
  share(bytes: IOBuf): boolean {
    if (this.#unclaimed.length >= MAX_SEGMENTS || !this.#connection.link?.canShare(bytes)) return false;
    this.#unclaimed.push(this.#accepted);
    (this.#segments ??= new IOBuf()).appendMove(bytes);
    return true;
  }

  /** Takes `data`. Resolves once the kernel has all of it. */
  write(data: IOBuf): Promise<void> {
    return new Promise((resolve, reject) => {
      const write = { data, segments: this.#segments, started: false, resolve, reject };
      this.#segments = undefined;
      this.#accepted += data.length;
      this.#waiting.add(write);
      this.#unsettled.add(write);
      this.#pump();
    });
  }

  /** False if no honest peer could have sent this count. */
  acknowledge(consumed: bigint | undefined): boolean {
    if (consumed === undefined || consumed < 0n || consumed > this.#produced) return false;
    this.#acknowledged = Math.max(this.#acknowledged, Number(consumed));
    while ((this.#unclaimed[0] ?? Infinity) < this.#acknowledged) this.#unclaimed.shift();
    this.#pump();
    return true;
  }

  /** Drops all that has not begun to be written, and copies the rest, since its writer may now change it. */
  fail(error: TensorwireError): void {
    const { queue } = this.#connection;
    for (const frame of this.#queued) if (!queue.withdraw(frame) && !frame.shares) queue.copyUnwritten(frame);
    for (const write of this.#unsettled) {
      write.data.dispose();
      write.segments?.dispose();
      write.reject(error);
    }
    for (const set of [this.#queued, this.#waiting, this.#unsettled]) set.clear();
  }

  #pump(): void {
    const streamId = this.#streamId;
    // Sending can flush, and a flush comes back here.
    if (streamId === undefined || this.#pumping) return;
    this.#pumping = true;
    for (let [write] = this.#waiting; write && this.#queuedBytes < AHEAD_BYTES; [write] = this.#waiting) {
      if (!write.started) {
        // Only between messages: part of one is never acknowledged, so waiting inside it would be for ever.
        if (this.#produced >= this.#acknowledged + this.#windowSize) break;
        this.#produced += write.data.length;
        write.started = true;
      }
      this.#sendChunk(streamId, write);
    }
    this.#pumping = false;
  }

  #sendChunk(streamId: bigint, write: Write): void {
    const chunk = write.data.cut(this.chunkSize);
    const hasContinuation = write.data.length > 0;
    if (!hasContinuation) this.#waiting.delete(write);
    const head = encodeStreamHead(
      { streamId, sourceStreamId: this.#sourceStreamId, frameType: 'data', hasContinuation },
      chunk.length,
    );
    const { segments } = write;
    write.segments = undefined;
    const size = (segments?.length ?? 0) + head.length + chunk.length;
    const frame: Outgoing = {
      // Segments precede the frame, and must be withdrawn with it, so then all is one attachment.
      head: segments ? NO_BYTES : head,
      attachment: segments?.appendCopy(head).appendMove(chunk) ?? (chunk.length > 0 ? chunk : undefined),
      size,
      shares: segments !== undefined,
      onDetached: (error) => {
        this.#listener.onBroken(error);
      },
      onWritten: () => {
        if (!this.#queued.delete(frame)) return;
        this.#queuedBytes -= frame.size;
        if (!hasContinuation) this.#settle(write);
        this.#pump();
      },
    };
    this.#queued.add(frame);
    this.#queuedBytes += frame.size;
    this.#connection.send(frame);
  }

  #settle(write: Write): void {
    write.data.dispose();
    this.#unsettled.delete(write);
    if (++this.#settled % WRITES_A_TURN === 0) setImmediate(write.resolve.bind(write));
    else write.resolve();
    if (this.empty) this.#listener.onEmpty();
  }
}
