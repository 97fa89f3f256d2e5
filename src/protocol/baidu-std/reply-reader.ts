import type { Sink } from '../../core/buffer/sink.js';
import type { TensorwireError } from '../../core/errors.js';
import { isStreaming } from '../../schema/service.js';
import { ReplyReceiver } from '../reply-receiver.js';
import type { Connection } from './connection.js';
import type { RequestFrame } from './exchange.js';
import type { FrameHandler } from './wire/frame-reader.js';
import type { RpcMeta } from './wire/meta.js';

export interface ReplyListener {
  /** The exchange that a reply answers, if it is still awaited. */
  exchangeFor(meta: RpcMeta): RequestFrame | undefined;
  /** `receiver` is whole unless there is a fault or an error code. What is not taken from it is freed afterwards. */
  onReply(
    exchange: RequestFrame | undefined,
    meta: RpcMeta,
    receiver: ReplyReceiver | undefined,
    fault: TensorwireError | undefined,
  ): void;
  readonly connection: Connection;
}

/** Reads each reply of one run of frames into the places that its call asked for. */
export class ReplyReader implements FrameHandler {
  readonly #listener: ReplyListener;
  #exchange: RequestFrame | undefined;
  #receiver: ReplyReceiver | undefined;

  constructor(listener: ReplyListener) {
    this.#listener = listener;
  }

  takesMessageTail(meta: RpcMeta): boolean {
    return this.#listener.exchangeFor(meta)?.call.request.reply(meta.contentType).takesMessageTail ?? false;
  }

  openRpc(meta: RpcMeta, message: Uint8Array, messageTail = 0): Sink | undefined {
    const exchange = (this.#exchange = this.#listener.exchangeFor(meta));
    // The reply that opens a streaming call has no message.
    if (exchange === undefined || isStreaming(exchange.call.method)) return undefined;
    const { settings, warmBytes } = this.#listener.connection;
    this.#receiver = new ReplyReceiver(exchange.call, meta, settings);
    return this.#receiver.read(message, { attachment: meta.attachmentSize, warmBytes }, messageTail);
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const receiver = this.#receiver;
    this.#exchange = this.#receiver = undefined;
    this.#listener.onReply(this.#listener.exchangeFor(meta), meta, receiver, fault);
    receiver?.abandon();
  }

  /** Frees what has come of this exchange's reply. True if that is being read, so that the rest must be dropped. */
  forget(exchange: RequestFrame): boolean {
    if (exchange !== this.#exchange) return false;
    this.#receiver?.abandon();
    this.#exchange = this.#receiver = undefined;
    return true;
  }
}
