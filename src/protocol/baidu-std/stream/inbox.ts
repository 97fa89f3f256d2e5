import { IOBuf } from '../../../core/buffer/iobuf.js';
import { OpaquePlace } from '../../../core/buffer/opaque-place.js';
import { free } from '../../../core/buffer/pool.js';
import { sinkOf, type Sink } from '../../../core/buffer/sink.js';
import { fieldError, inContext, limitError, type TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { ByteRun } from '../../stream/byte-run.js';
import { MessageQueue } from '../../stream/message-queue.js';
import type { StreamSettings } from '../../stream/options.js';
import { chargeUnread, forgetUnread, type Backlog } from '../../stream/unread-budget.js';
import { MAX_SEGMENTS } from '../connection.js';
import type { StreamTable } from './table.js';

/** What a frame of an unfinished message is charged beyond its bytes, so that empty ones are bounded too. */
const FRAME_COST = 512;
const MAX_PARTIAL_BYTES = 2 ** 30;

const tooLarge = (error: TensorwireError): TensorwireError =>
  inContext('the stream', error, { rpcCode: RpcCode.EMSGSIZE });

export interface InboxListener {
  /** All the bytes that have been taken or dropped so far. */
  onConsumed(total: number): void;
  /** The stream must fail. */
  onBroken(error: TensorwireError): void;
}

/** The receiving half of a stream: puts frames together into messages, and holds those until they are taken. */
export class Inbox implements Backlog {
  /** The segments that have come with its messages, in order. Whoever shifts one must `free` it. */
  readonly segments: Uint8Array[] = [];
  readonly #table: StreamTable;
  readonly #settings: StreamSettings;
  readonly #listener: InboxListener;
  readonly #messages = new MessageQueue();
  /** The bytes of the messages that have come whole, and of those among them that are still queued. */
  #arrived = 0;
  #queued = 0;
  #partial = new IOBuf();
  #partialFrames = 0;
  /** What the message being read is charged, with its frame in progress. */
  #partialCost = 0;
  #place: OpaquePlace | undefined;
  /** What the next messages fill, in place of being queued. */
  #run: ByteRun | undefined;
  /** How much of the run the frame being read fills. */
  #direct = 0;
  #midMessage = false;
  /** Set once no more will come: null for an orderly end. */
  #ending: TensorwireError | null | undefined;
  #wake: (() => void) | undefined;

  constructor(table: StreamTable, settings: StreamSettings, listener: InboxListener) {
    this.#table = table;
    this.#settings = settings;
    this.#listener = listener;
  }

  get midMessage(): boolean {
    return this.#midMessage;
  }

  /** Where a DATA frame goes. Throws if it is too large. */
  open(size: number, continues: boolean): Sink {
    const run = this.#run;
    const whole = !continues && !this.#midMessage;
    this.#midMessage = true;
    if (this.#table.connection.segments.length > 0) this.#takeSegments();
    if (run && !run.copying && whole && this.#messages.size === 0 && size > 0 && size <= run.remaining) {
      this.#direct = size;
      return sinkOf(run.place(size));
    }
    const cost = size + FRAME_COST;
    const { maxMessageSize, maxUnreadSize } = this.#settings;
    this.#checkSize(
      "the size of a stream's unread messages",
      this.#messages.cost,
      maxUnreadSize,
      'maxUnreadSize',
    );
    this.#checkSize("a stream message's size", this.#partial.length + size, maxMessageSize, 'maxMessageSize');
    this.#checkSize(
      "the size of a connection's unfinished messages",
      this.#table.connection.partialBytes + cost,
      MAX_PARTIAL_BYTES + maxMessageSize,
    );
    this.#table.connection.partialBytes += cost;
    this.#partialCost += cost;
    this.#partialFrames++;
    this.#place = new OpaquePlace(size, this.#table.connection.warmBytes);
    return sinkOf(this.#place.place);
  }

  close(continues: boolean): void {
    this.#midMessage = continues;
    if (this.#direct > 0) {
      this.#arrived += this.#direct;
      this.#direct = 0;
      this.#onTaken();
      this.#wake?.();
      return;
    }
    this.#place?.seal(this.#partial);
    this.#place = undefined;
    if (continues) return;
    const [frames, message] = [this.#partialFrames, this.#takePartial()];
    this.#arrived += message.length;
    this.#queued += message.length;
    this.#messages.push(message, frames);
    chargeUnread(this, this.#messages.cost);
    this.#wake?.();
  }

  /** Whole messages can still be taken, and are then the program's own to keep or drop. */
  end(error: TensorwireError | null): void {
    if (this.#ending !== undefined) return;
    this.#ending = error;
    this.#place?.dispose();
    this.#takePartial().dispose();
    forgetUnread(this);
    this.#wake?.();
  }

  /** Drops the messages that nobody will take. */
  clear(): void {
    this.#messages.clear();
    for (const segment of this.segments.splice(0)) free(segment, true);
    this.#queued = 0;
    this.#onTaken();
  }

  overflow(error: TensorwireError): void {
    this.#listener.onBroken(tooLarge(error));
    this.clear();
  }

  /** The next message, or undefined after an orderly end. One `take` or `fill` may run at a time. */
  async take(): Promise<IOBuf | undefined> {
    for (;;) {
      const message = this.#shift();
      if (message ?? this.#ending === null) return message;
      await this.#change();
    }
  }

  /** Fills a run from whole messages: straight from the socket, for those that have not come yet. */
  async fill(run: ByteRun): Promise<void> {
    this.#run = run;
    try {
      for (let pause; (pause = run.pause) ?? run.remaining > 0;) {
        const message = pause ? undefined : this.#shift();
        if (!pause && !message && this.#ending === null) {
          const rule = `the stream closed before all ${run.size}`;
          throw fieldError('BAD_VARIABLE', 'the bytes received', run.size - run.remaining, rule, run.size);
        }
        await (pause ?? (message ? run.copy(message) : this.#change()));
      }
    } catch (thrown) {
      run.drop();
      throw thrown;
    } finally {
      this.#run = undefined;
    }
  }

  #checkSize(field: string, size: number, limit: number, option?: string): void {
    if (size > limit) throw tooLarge(limitError(field, size, limit, option));
  }

  /** A message is acknowledged before its segments are shifted, so the writer can be one message's worth further ahead. */
  #takeSegments(): void {
    const { segments } = this.#table.connection;
    const count = this.segments.length + segments.length;
    this.#checkSize("the number of a stream's unread segments", count, 2 * MAX_SEGMENTS);
    this.segments.push(...segments.splice(0));
  }

  #takePartial(): IOBuf {
    const message = this.#partial;
    this.#partial = new IOBuf();
    this.#table.connection.partialBytes -= this.#partialCost;
    this.#partialCost = this.#partialFrames = 0;
    return message;
  }

  #shift(): IOBuf | undefined {
    const message = this.#messages.shift();
    if (message === undefined) return undefined;
    this.#queued -= message.length;
    this.#onTaken();
    return message;
  }

  #onTaken(): void {
    if (this.#ending !== undefined) return;
    chargeUnread(this, this.#messages.cost);
    this.#listener.onConsumed(this.#arrived - this.#queued);
  }

  #change(): Promise<void> {
    if (this.#ending) throw this.#ending;
    return new Promise((resolve) => (this.#wake = resolve));
  }
}
