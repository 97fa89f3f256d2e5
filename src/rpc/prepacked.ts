import type { IOBuf } from '../core/buffer/iobuf.js';
import type { Packed } from '../schema/payload/raw.js';
import type { Codec } from '../schema/service.js';

/**
 * A self-contained message that is packed ahead of its sending, so that its tensors can be disposed of or replaced
 * meanwhile. It goes with the message, in a call's options or in a reply.
 */
export class Prepacked {
  readonly attachment: IOBuf;
  readonly #codec: Codec;
  readonly #message: unknown;
  #packed: Packed | undefined;

  constructor(codec: Codec, message: unknown, earlier?: Prepacked) {
    this.#codec = codec;
    this.#message = message;
    this.#packed = earlier?.share(message, 0) ?? codec.packShared(message as never, {}, 0);
    this.attachment = this.#packed.attachment;
  }

  /**
   * The same bytes, for one sending. Undefined if an interceptor has changed the message, this has been disposed of, or the
   * codec cannot convert them.
   */
  share(message: unknown, contentType: number): Packed | undefined {
    if (this.#packed === undefined || message !== this.#message) return undefined;
    if (contentType !== 0 && !this.#codec.convert) return undefined;
    const { message: bytes, messageTail } = this.#packed;
    const packed = { message: bytes, attachment: this.attachment.slice(), messageTail };
    return this.#codec.convert?.(packed, contentType) ?? packed;
  }

  dispose(): void {
    this.#packed = undefined;
    this.attachment.dispose();
  }
}
