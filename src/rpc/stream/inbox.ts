import { fieldError, inContext, limitError, type TensorwireError } from '../../base/errors.js';
import { RpcCode } from '../../base/rpc-codes.js';
import { detachedError } from '../../buffer/bytes.js';
import { IOBuf } from '../../buffer/iobuf.js';
import { OpaquePlace } from '../../buffer/opaque-place.js';
import { sinkOf, type Sink } from '../../wire/attachment.js';
import type { StreamTable } from './table.js';

/** What an unread message is charged beyond its bytes, so that empty ones are bounded too. */
const MESSAGE_COST = 512;
const MAX_PARTIAL_BYTES = 2 ** 30;

/** Memory that the next messages fill, in place of being queued. */
interface Target {
  readonly bytes: Uint8Array;
  readonly length: number;
  filled: number;
}

function restOf({ bytes, length, filled }: Target): Uint8Array {
  if (bytes.length !== length) throw detachedError('the destination');
  return bytes.subarray(filled);
}

/** The receiving half of a stream: puts frames together into messages, and holds those until they are taken. */
export class Inbox {
  readonly #table: StreamTable;
  readonly #maxMessageSize: number;
  readonly #onConsumed: (bytes: number) => void;
  readonly #messages = new Set<IOBuf>();
  #partial = new IOBuf();
  /** What the message being read is charged, with its frame in progress. */
  #partialCost = 0;
  #place: OpaquePlace | undefined;
  #target: Target | undefined;
  /** How much of the target the frame being read fills. */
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
    const target = this.#target;
    const whole = !continues && !this.#midMessage;
    this.#midMessage = true;
    if (target && whole && this.#messages.size === 0 && size > 0 && size <= target.length - target.filled) {
      this.#direct = size;
      return sinkOf(restOf(target).subarray(0, size));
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
      this.#table.partialBytes + cost,
      MAX_PARTIAL_BYTES + this.#maxMessageSize,
    );
    this.#table.partialBytes += cost;
    this.#partialCost += cost;
    this.#place = new OpaquePlace(size, this.#table.connection.warmBytes);
    return sinkOf(this.#place.place);
  }

  close(continues: boolean): void {
    this.#midMessage = continues;
    if (this.#direct > 0 && this.#target) {
      this.#target.filled += this.#direct;
      this.#onConsumed(this.#direct);
      this.#direct = 0;
      if (this.#target.filled === this.#target.length) this.#wake?.();
      return;
    }
    this.#place?.seal(this.#partial);
    this.#place = undefined;
    if (continues) return;
    const message = this.#takePartial();
    this.#messages.add(message);
    this.#table.addUnread(message.length + MESSAGE_COST);
    this.#wake?.();
  }

  /** Whole messages can still be taken, and no longer hold the connection back. */
  end(error: TensorwireError | null): void {
    if (this.#ending !== undefined) return;
    this.#ending = error;
    this.#place?.dispose();
    this.#takePartial().dispose();
    for (const { length } of this.#messages) this.#table.addUnread(-length - MESSAGE_COST);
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

  /** Fills `bytes` from whole messages: straight from the socket, for those that have not come yet. */
  async fill(bytes: Uint8Array): Promise<void> {
    const target = (this.#target = { bytes, length: bytes.length, filled: 0 });
    try {
      while (target.filled < target.length) {
        const left = target.length - target.filled;
        const message = this.#shift();
        if (message) {
          const { length } = message;
          try {
            if (length <= left) target.filled += message.copyTo(restOf(target));
          } finally {
            message.dispose();
          }
          if (length > left)
            throw fieldError(
              'BAD_VARIABLE',
              "a message's size",
              length,
              `only ${left} bytes of the tensor remain`,
              left,
            );
        } else if (this.#ending === null) {
          throw fieldError(
            'BAD_VARIABLE',
            'the bytes received',
            target.filled,
            `the stream closed before all ${target.length}`,
            target.length,
          );
        } else {
          await this.#change();
        }
      }
    } finally {
      this.#target = undefined;
    }
  }

  #checkSize(field: string, size: number, limit: number, option?: string): void {
    if (size > limit)
      throw inContext('the stream', limitError(field, size, limit, option), { rpcCode: RpcCode.EMSGSIZE });
  }

  #takePartial(): IOBuf {
    const message = this.#partial;
    this.#partial = new IOBuf();
    this.#table.partialBytes -= this.#partialCost;
    this.#partialCost = 0;
    return message;
  }

  #shift(): IOBuf | undefined {
    const [message] = this.#messages;
    if (message === undefined) return undefined;
    this.#messages.delete(message);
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
