import type { IOBuf } from '../core/buffer/iobuf.js';
import type { Packed } from '../schema/payload/raw.js';
import type { Codec } from '../schema/service.js';

/**
 * A self-contained message that is packed ahead of its sending, so that its tensors can be disposed of or replaced
 * meanwhile. It goes with the message, in a call's options or in a reply.
 */
export class Prepacked {
  readonly attachment: IOBuf;
  readonly #message: unknown;
  #packed: Packed | undefined;

  constructor(codec: Codec, message: unknown, earlier?: Prepacked) {
    this.#message = message;
    this.#packed = earlier?.share(message) ?? codec.packShared(message as never, {}, 0);
    this.attachment = this.#packed.attachment;
  }

  /** The same bytes, for one sending. Undefined if an interceptor has changed the message, or this has been disposed of. */
  share(message: unknown): Packed | undefined {
    if (this.#packed === undefined || message !== this.#message) return undefined;
    const { message: bytes, messageTail } = this.#packed;
    return { message: bytes, attachment: this.attachment.slice(), messageTail };
  }

  dispose(): void {
    this.#packed = undefined;
    this.attachment.dispose();
  }
}
