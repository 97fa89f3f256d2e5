import type { Sink } from '../../../core/buffer/sink.js';
import { TensorwireError } from '../../../core/errors.js';
import { plainFrame } from '../../send-queue.js';
import { MAX_STREAMS } from '../../stream/options.js';
import type { Connection } from '../connection.js';
import { encodeStreamHead, type StreamMeta } from '../wire/stream-meta.js';

/** What a stream id leads to. */
export interface FrameTaker {
  /** A frame's meta. Returns where its data goes, or undefined to drop it. */
  open(meta: StreamMeta, size: number): Sink | undefined;
  /** After the frame's last byte. */
  close(meta: StreamMeta, fault: TensorwireError | undefined): void;
  /** The connection has ended. */
  fail(error: TensorwireError): void;
}

/** A peer that never reads is owed no more resets than this. */
const MAX_QUEUED_FRAMES = 1024;

let lastId = 0n;

export const newStreamId = (): bigint => ++lastId;

/** The streams of one connection. An id means nothing on any other, so no peer can reach another's stream. */
export class StreamTable {
  readonly connection: Connection;
  readonly #takers = new Map<bigint, FrameTaker>();
  /** Takers that still get their frames, but are not work that the connection waits for. */
  readonly #aside = new Map<bigint, FrameTaker>();
  readonly #onChange: () => void;
  /** The taker of the frame being read. */
  #current: FrameTaker | undefined;

  /** `onChange` runs when a stream ends. */
  constructor(connection: Connection, onChange: () => void) {
    this.connection = connection;
    this.#onChange = onChange;
  }

  get size(): number {
    return this.#takers.size;
  }

  set(id: bigint, taker: FrameTaker): void {
    this.#takers.set(id, taker);
  }

  delete(id: bigint): void {
    this.dropFrameOf(this.#takers.get(id));
    if (this.#takers.delete(id)) this.#onChange();
  }

  deleteIf(id: bigint, taker: FrameTaker): void {
    if (this.#takers.get(id) === taker) this.delete(id);
    else if (this.#aside.delete(id)) this.dropFrameOf(taker);
  }

  /** Only the newest are kept, since a peer may never send what they wait for. */
  keepAside(id: bigint): void {
    const taker = this.#takers.get(id);
    if (taker === undefined) return;
    this.#aside.set(id, taker);
    this.#takers.delete(id);
    const [oldest] = this.#aside.values();
    if (this.#aside.size > MAX_STREAMS) oldest?.fail(new TensorwireError('TIMEOUT', 'no reply came'));
    this.#onChange();
  }

  /** If the frame being read is this taker's, nothing more of it is written anywhere. */
  dropFrameOf(taker: FrameTaker | undefined): void {
    if (taker === undefined || taker !== this.#current) return;
    this.connection.reader.attachment.discard();
    this.#current = undefined;
  }

  openStream(meta: StreamMeta, size: number): Sink | undefined {
    this.#current = this.#takers.get(meta.streamId) ?? this.#aside.get(meta.streamId);
    // A reset for late feedback would make the peer drop data that it has yet to read.
    if (!this.#current && meta.sourceStreamId !== undefined && meta.frameType !== 'feedback')
      this.reset(meta.sourceStreamId);
    return this.#current?.open(meta, size);
  }

  closeStream(meta: StreamMeta, fault: TensorwireError | undefined): void {
    // A frame that is too large has not been opened.
    const taker = this.#current ?? (fault && this.#takers.get(meta.streamId));
    this.#current = undefined;
    taker?.close(meta, fault);
    this.connection.dropSegments();
  }

  /** Tells the peer that its stream has no other end. */
  reset(streamId: bigint): void {
    if (streamId === -1n || this.connection.queue.waiting >= MAX_QUEUED_FRAMES) return;
    this.connection.send(
      plainFrame(encodeStreamHead({ streamId, frameType: 'rst', hasContinuation: false }, 0)),
    );
  }

  failAll(error: TensorwireError): void {
    for (const taker of [...this.#takers.values(), ...this.#aside.values()]) taker.fail(error);
  }
}
