import type { Sink } from '../../core/buffer/sink.js';
import type { TensorwireError } from '../../core/errors.js';
import { Filling } from '../../schema/payload/filling.js';
import type { Connection } from './connection.js';
import type { RequestFrame } from './exchange.js';
import type { FrameHandler } from './wire/frame-reader.js';
import type { RpcMeta } from './wire/meta.js';

export interface ReplyListener {
  /** The exchange that a reply answers, if it is still awaited. */
  exchangeFor(meta: RpcMeta): RequestFrame | undefined;
  /** `filling` is whole unless there is a fault or an error code. What is not taken from it is freed afterwards. */
  onReply(
    exchange: RequestFrame | undefined,
    meta: RpcMeta,
    filling: Filling<unknown> | undefined,
    fault: TensorwireError | undefined,
  ): void;
  readonly connection: Connection;
}

/** Reads each reply of one run of frames into the places that its call asked for. */
export class ReplyReader implements FrameHandler {
  readonly #listener: ReplyListener;
  #exchange: RequestFrame | undefined;
  #filling: Filling<unknown> | undefined;

  constructor(listener: ReplyListener) {
    this.#listener = listener;
  }

  takesMessageTail(meta: RpcMeta): boolean {
    return this.#listener.exchangeFor(meta)?.call.request.reply(meta.contentType).takesMessageTail ?? false;
  }

  openRpc(meta: RpcMeta, message: Uint8Array, messageTail = 0): Sink | undefined {
    const exchange = (this.#exchange = this.#listener.exchangeFor(meta));
    if (exchange === undefined) return undefined;
    const { reply, into, shares } = exchange.call.request;
    return (this.#filling = new Filling(reply(meta.contentType), message, meta.attachmentSize, {
      into,
      shares,
      limits: this.#listener.connection.settings,
      device: exchange.call.settings.device,
      warmBytes: this.#listener.connection.warmBytes,
      messageTail,
    }));
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const filling = this.#filling;
    this.#exchange = this.#filling = undefined;
    this.#listener.onReply(this.#listener.exchangeFor(meta), meta, filling, fault);
    filling?.abandon();
  }

  /** Frees what has come of this exchange's reply. True if that is being read, so that the rest must be dropped. */
  forget(exchange: RequestFrame): boolean {
    if (exchange !== this.#exchange) return false;
    this.#filling?.abandon();
    this.#exchange = this.#filling = undefined;
    return true;
  }
}
