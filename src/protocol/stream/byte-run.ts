import type { IOBuf } from '../../core/buffer/iobuf.js';
import type { StagedPlace } from '../../core/buffer/place.js';
import { type Sink } from '../../core/buffer/sink.js';
import { fieldError, type TensorwireError } from '../../core/errors.js';
import { AttachmentReader } from '../attachment-reader.js';

/** Written to, and never looked at. */
const dropped = new Uint8Array(64 * 1024);

/** A known number of a stream's bytes, over any number of whole messages, on their way into a sink. */
export class ByteRun {
  readonly size: number;
  /** A queued message is half copied, so later ones must queue too. */
  copying = false;
  readonly #reader: AttachmentReader;
  readonly #onFault: ((error: TensorwireError) => void) | undefined;
  #waiters: (() => void)[] = [];

  /** With no sink the bytes are dropped. With `onFault` so is the rest after the sink has failed, and the stream can go on. */
  constructor(sink: Sink | undefined, size: number, onFault?: (error: TensorwireError) => void) {
    this.size = size;
    this.#onFault = onFault;
    this.#reader = new AttachmentReader(() => {
      for (const resolve of this.#waiters.splice(0)) resolve();
    });
    this.#reader.begin(size);
    this.#reader.fillInto(sink);
  }

  /** It is here that a failure of the sink comes out. */
  get remaining(): number {
    const { fault } = this.#reader;
    this.#reader.fault = undefined;
    if (fault && this.#onFault) this.#onFault(fault);
    else if (fault) throw (this.#reader.fault = fault);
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
        this.takeFrom(message);
        if (message.length > 0 && this.#reader.waiting) await this.pause;
      }
    } finally {
      this.copying = false;
      message.dispose();
    }
  }

  /** Whether it can take bytes now. */
  get open(): boolean {
    return this.#reader.remaining > 0 && !this.#reader.waiting && !this.#reader.fault;
  }

  /** Copies from the front of `bytes` for as long as it is `open`, and returns how many. */
  take(bytes: Uint8Array): number {
    let count = 0;
    while (count < bytes.length && this.open) count += this.#reader.take(bytes, count, bytes.length);
    return count;
  }

  /** Moves what the current place can take from the front of `bytes`. */
  takeFrom(bytes: IOBuf): void {
    const window = this.#window();
    if (!(window instanceof Promise)) this.#reader.advance(bytes.cutTo(window));
  }

  /** Nothing more is written to the sink. */
  drop(): void {
    this.#reader.discard();
  }

  #window(): Uint8Array | Promise<void> {
    const window = this.#reader.window()?.subarray(this.#reader.start) ?? this.pause;
    return window ?? dropped.subarray(0, this.remaining);
  }
}
