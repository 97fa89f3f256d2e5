import { LinkedList } from '../../base/collections.js';
import { fieldError, inContext, limitError, type TensorwireError } from '../../base/errors.js';
import { RpcCode } from '../../base/rpc-codes.js';
import { IOBuf } from '../../buffer/iobuf.js';
import { OpaquePlace } from '../../buffer/opaque-place.js';
import { sinkOf, type Sink } from '../../wire/attachment.js';
import type { Run } from './run.js';
import type { StreamTable } from './table.js';

/** What an unread message is charged beyond its bytes, so that empty ones are bounded too. */
const MESSAGE_COST = 512;
const MAX_PARTIAL_BYTES = 2 ** 30;

/** The receiving half of a stream: puts frames together into messages, and holds those until they are taken. */
export class Inbox {
  readonly #table: StreamTable;
  readonly #maxMessageSize: number;
  readonly #onConsumed: (bytes: number) => void;
  readonly #messages = new LinkedList<IOBuf>();
  #partial = new IOBuf();
  /** What the message being read is charged, with its frame in progress. */
  #partialCost = 0;
  #place: OpaquePlace | undefined;
  /** What the next messages fill, in place of being queued. */
  #run: Run | undefined;
  /** How much of the run the frame being read fills. */
  #direct = 0;
  #midMessage = false;
  /** Set once no more will come: null for an orderly end. */
  #ending: TensorwireError | null | undefined;
  #wake: (() => void) | undefined;

  constructor(table: StreamTable, maxMessageSize: number, onConsumed: (bytes: number) => void) {
    this.#table = table;
    this.#maxMessageSize = maxMessageSize;
    this.#onConsumed = onConsumed;
  }

  get midMessage(): boolean {
    return this.#midMessage;
  }

  /** Where a DATA frame goes. Throws if it is too large. */
  open(size: number, continues: boolean): Sink {
    const run = this.#run;
    const whole = !continues && !this.#midMessage;
    this.#midMessage = true;
    if (run && !run.copying && whole && this.#messages.size === 0 && size > 0 && size <= run.remaining) {
      this.#direct = size;
      return sinkOf(run.place(size));
    }
    const cost = size + MESSAGE_COST;
    this.#checkSize(
      "a stream message's size",
      this.#partial.length + size,
      this.#maxMessageSize,
      'maxMessageSize',
    );
    this.#checkSize(
      "the size of a connection's unfinished messages",
      this.#table.connection.partialBytes + cost,
      MAX_PARTIAL_BYTES + this.#maxMessageSize,
    );
    this.#table.connection.partialBytes += cost;
    this.#partialCost += cost;
    this.#place = new OpaquePlace(size, this.#table.connection.warmBytes);
    return sinkOf(this.#place.place);
  }

  close(continues: boolean): void {
    this.#midMessage = continues;
    if (this.#direct > 0) {
      this.#onConsumed(this.#direct);
      this.#direct = 0;
      this.#wake?.();
      return;
    }
    this.#place?.seal(this.#partial);
    this.#place = undefined;
    if (continues) return;
    const message = this.#takePartial();
    this.#messages.push(message);
    this.#table.addUnread(message.length + MESSAGE_COST);
    this.#wake?.();
  }

  /** Whole messages can still be taken, and no longer hold the connection back. */
  end(error: TensorwireError | null): void {
    if (this.#ending !== undefined) return;
    this.#ending = error;
    this.#place?.dispose();
    this.#takePartial().dispose();
    for (const { length } of this.#messages.values()) this.#table.addUnread(-length - MESSAGE_COST);
    this.#wake?.();
  }

  /** Drops the messages that nobody will take. */
  clear(): void {
    for (let message; (message = this.#shift());) message.dispose();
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
  async fill(run: Run): Promise<void> {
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
    if (size > limit)
      throw inContext('the stream', limitError(field, size, limit, option), { rpcCode: RpcCode.EMSGSIZE });
  }

  #takePartial(): IOBuf {
    const message = this.#partial;
    this.#partial = new IOBuf();
    this.#table.connection.partialBytes -= this.#partialCost;
    this.#partialCost = 0;
    return message;
  }

  #shift(): IOBuf | undefined {
    const message = this.#messages.shift();
    if (message === undefined) return undefined;
    if (this.#ending === undefined) {
      this.#table.addUnread(-message.length - MESSAGE_COST);
      this.#onConsumed(message.length);
    }
    return message;
  }

  #change(): Promise<void> {
    if (this.#ending) throw this.#ending;
    return new Promise((resolve) => (this.#wake = resolve));
  }
}
