import type { Sink } from '../../core/buffer/sink.js';
import type { TensorwireError } from '../../core/errors.js';
import { Filling } from '../../schema/payload/filling.js';
import type { Attempt } from './attempt.js';
import type { FrameHandler } from './wire/frame-reader.js';
import type { RpcMeta } from './wire/meta.js';

export interface ReplyListener {
  /** The attempt that a reply answers, if it is still awaited. */
  attemptFor(meta: RpcMeta): Attempt | undefined;
  /** `filling` is whole unless there is a fault or an error code. What is not taken from it is freed afterwards. */
  onReply(
    attempt: Attempt | undefined,
    meta: RpcMeta,
    filling: Filling<unknown> | undefined,
    fault: TensorwireError | undefined,
  ): void;
  warmBytes(): number;
}

/** Reads each reply of one run of frames into the places that its call asked for. */
export class ReplyReader implements FrameHandler {
  readonly #listener: ReplyListener;
  #attempt: Attempt | undefined;
  #filling: Filling<unknown> | undefined;

  constructor(listener: ReplyListener) {
    this.#listener = listener;
  }

  openRpc(meta: RpcMeta, message: Uint8Array): Sink | undefined {
    const attempt = (this.#attempt = this.#listener.attemptFor(meta));
    if (attempt === undefined) return undefined;
    const { reply, into } = attempt.call.request;
    return (this.#filling = new Filling(reply(meta.contentType), message, meta.attachmentSize, {
      into,
      limits: attempt.connection.connection.settings,
      device: attempt.call.device,
      warmBytes: this.#listener.warmBytes(),
    }));
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const filling = this.#filling;
    this.#attempt = this.#filling = undefined;
    this.#listener.onReply(this.#listener.attemptFor(meta), meta, filling, fault);
    filling?.abandon();
  }

  /** Frees what has come of this attempt's reply. True if that is being read, so that the rest must be dropped. */
  forget(attempt: Attempt): boolean {
    if (attempt !== this.#attempt) return false;
    this.#filling?.abandon();
    this.#attempt = this.#filling = undefined;
    return true;
  }
}
