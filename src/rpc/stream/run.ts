import { asError, fieldError } from '../../base/errors.js';
import type { IOBuf } from '../../buffer/iobuf.js';
import type { StagedPlace } from '../../buffer/place.js';
import { AttachmentReader, type Sink } from '../../wire/attachment.js';

/** A known number of a stream's bytes, over any number of whole messages, on their way into a sink. */
export class Run {
  readonly size: number;
  /** A queued message is half copied, so later ones must queue too. */
  copying = false;
  readonly #reader: AttachmentReader;
  #waiters: (() => void)[] = [];

  constructor(sink: Sink, size: number) {
    this.size = size;
    this.#reader = new AttachmentReader(() => {
      for (const resolve of this.#waiters.splice(0)) resolve();
    });
    this.#reader.begin(size);
    this.#reader.fillInto(sink);
  }

  /** Throws if the sink has failed. */
  get remaining(): number {
    if (this.#reader.fault) throw this.#reader.fault;
    return this.#reader.remaining;
  }

  /** A promise while the sink is not ready. */
  get pause(): Promise<void> | undefined {
    return this.#reader.waiting ? new Promise((resolve) => this.#waiters.push(resolve)) : undefined;
  }

  /** The next `size` bytes, for a socket to fill. */
  place(size: number): StagedPlace {
    let left = size;
    return {
      length: size,
      window: () => {
        const window = this.#window();
        return window instanceof Promise ? window : window.subarray(0, left);
      },
      advance: (count) => {
        left -= count;
        this.#reader.advance(count);
      },
    };
  }

  /** Copies a message that came before it was asked for, and disposes of it. */
  async copy(message: IOBuf): Promise<void> {
    this.copying = true;
    try {
      const left = this.remaining;
      if (message.length > left)
        throw fieldError(
          'BAD_VARIABLE',
          "a message's size",
          message.length,
          `only ${left} bytes of the tensor remain`,
          left,
        );
      while (message.length > 0) {
        const window = this.#window();
        if (window instanceof Promise) await window;
        else this.#reader.advance(message.popFront(message.copyTo(window)));
      }
    } finally {
      this.copying = false;
      message.dispose();
    }
  }

  /** Nothing more is written to the sink. */
  fail(error: unknown): void {
    this.#reader.fail(error);
  }

  #window(): Uint8Array | Promise<void> {
    const window = this.#reader.window()?.subarray(this.#reader.start) ?? this.pause;
    if (window) return window;
    throw asError(this.#reader.fault);
  }
}
