import { abortError, onAbort } from '../../../core/abort.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { LinkedList, type Link } from '../../../core/collections.js';
import { asError, inContext, limitError, TensorwireError } from '../../../core/errors.js';
import type { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import { ByteRun } from '../../../protocol/stream/byte-run.js';
import type { Filling } from '../../../schema/payload/filling.js';
import { inSlices } from '../../../schema/payload/meter.js';
import { readDescriptor, type Descriptor } from './descriptor.js';
import { Incoming, type Allocation, type Message } from './incoming.js';
import type { PipeSettings } from './options.js';

interface WaitingRead {
  link?: Link<WaitingRead>;
  /** Runs as soon as the descriptor is its own, so that it can read before the next waiter is served. */
  take(descriptor: Descriptor): void;
  reject(error: TensorwireError): void;
}

/** The receiving half of a pipe: descriptor, data, descriptor, data. */
export class PipeReader {
  readonly #settings: PipeSettings;
  /** The stream has ended and all that came has been read; or what came cannot be. Fails the whole pipe. */
  readonly #onBroken: (error: TensorwireError | undefined) => void;
  readonly #waiting = new LinkedList<WaitingRead>();
  #end: StreamEnd | undefined;
  /** The message whose data is next, and whether its descriptor has been given out. */
  #next: Incoming | undefined;
  #announced = false;
  /** A descriptor or data is being taken from the stream. */
  #busy = false;
  #interrupt: ((error: TensorwireError) => void) | undefined;
  #error: TensorwireError | undefined;

  constructor(settings: PipeSettings, onBroken: (error: TensorwireError | undefined) => void) {
    this.#settings = settings;
    this.#onBroken = onBroken;
  }

  attach(end: StreamEnd): void {
    this.#end = end;
    this.#pump();
  }

  /** Waits for the next descriptor, and settles as `use` does. An abort while it waits takes nothing. */
  nextDescriptor<T>(
    use: (descriptor: Descriptor) => T | Promise<T>,
    signal: AbortSignal | undefined,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#error) throw this.#error;
      const { maxQueued } = this.#settings;
      if (this.#waiting.size >= maxQueued)
        throw limitError("a pipe's waiting reads", maxQueued + 1, maxQueued, 'maxQueued');
      const stopListening = onAbort(signal, (fired) => {
        if (waiter.link) this.#waiting.remove(waiter.link);
        reject(abortError('the read', fired));
      });
      const waiter: WaitingRead = {
        take(descriptor) {
          stopListening();
          try {
            resolve(use(descriptor));
          } catch (thrown) {
            reject(asError(thrown));
          }
        },
        reject(error) {
          stopListening();
          reject(error);
        },
      };
      waiter.link = this.#waiting.push(waiter);
      this.#pump();
    });
  }

  /** Throws, and leaves the message to be read, if the allocation does not fit. After any later failure it is gone. */
  read(allocation: Allocation, signal: AbortSignal | undefined): Promise<Message> {
    const [incoming, end] = this.#outstanding();
    const filling = incoming.filling(allocation, this.#settings.maxMessageSize, end.connection);
    const copying = new AbortController();
    return new Promise((resolve, reject) => {
      let failed = false;
      const fail = (error: TensorwireError): void => {
        failed = true;
        stopListening();
        copying.abort();
        filling.abandon();
        incoming.dispose();
        reject(error);
      };
      const stopListening = onAbort(signal, (fired) => this.#interrupt?.(abortError('the read', fired)));
      this.#consume(incoming, end, filling, fail, async () => {
        if (incoming.needsCopies && !failed)
          await incoming
            .finish(copying.signal)
            .catch((thrown: unknown) => this.#interrupt?.(asError(thrown)));
        if (failed) return;
        stopListening();
        incoming.dispose(true);
        resolve(filling.take());
      });
    });
  }

  /** The data is dropped as it comes. */
  skip(): void {
    const [incoming, end] = this.#outstanding();
    incoming.dispose();
    this.#consume(incoming, end);
  }

  /** Lets the next waiter have the descriptor that was given out last. */
  putBack(): void {
    this.#announced = false;
    queueMicrotask(this.#pump);
  }

  fail(error: TensorwireError): void {
    this.#error ??= error;
    this.#interrupt?.(error);
    this.#next?.dispose();
    this.#next = undefined;
    for (let waiter; (waiter = this.#waiting.shift());) waiter.reject(error);
  }

  #hasFailed(): boolean {
    return this.#error !== undefined;
  }

  #outstanding(): [Incoming, StreamEnd] {
    if (this.#error) throw this.#error;
    if (this.#next && this.#announced && this.#end) return [this.#next, this.#end];
    throw new TensorwireError(
      'INVALID_ARGUMENT',
      'no descriptor is outstanding; await readDescriptor first, and read or skip once for each',
    );
  }

  #consume(
    { wire }: Incoming,
    end: StreamEnd,
    filling?: Filling<Message>,
    fail?: (error: TensorwireError) => void,
    deliver?: () => Promise<void>,
  ): void {
    this.#next = undefined;
    this.#busy = true;
    let run: ByteRun | undefined = undefined;
    this.#interrupt = (error) => {
      this.#interrupt = undefined;
      run?.drop();
      fail?.(error);
    };
    run = new ByteRun(filling, wire.dataLength, (error) => this.#interrupt?.(error));
    const fill = async (): Promise<void> => {
      if (wire.data.length > 0) await run.copy(new IOBuf().appendRef(wire.data));
      await end.inbox.fill(run);
      await deliver?.();
      this.#interrupt = undefined;
    };
    fill().then(this.#resume, this.#onFailure);
  }

  readonly #resume = (): void => {
    this.#busy = false;
    this.#pump();
  };

  readonly #onFailure = (thrown: unknown): void => {
    this.#onBroken(asError(thrown));
  };

  readonly #pump = (): void => {
    const [end, next] = [this.#end, this.#next];
    if (end === undefined || this.#busy || this.#error || this.#waiting.size === 0) return;
    if (next === undefined) {
      this.#busy = true;
      end.inbox.take().then((message) => this.#onDescriptor(message, end), this.#onFailure);
    } else if (!this.#announced) {
      this.#announced = true;
      this.#waiting.shift()?.take(next.wire.descriptor);
    }
  };

  async #onDescriptor(message: IOBuf | undefined, end: StreamEnd): Promise<void> {
    if (message === undefined || this.#hasFailed()) {
      message?.dispose();
      this.#onBroken(undefined);
      return;
    }
    try {
      const reading = inSlices((meter) => readDescriptor(message.cutBytes(Infinity), meter));
      const wire = reading instanceof Promise ? await reading : reading;
      if (this.#hasFailed()) return;
      this.#next = new Incoming(wire, this.#settings.shares ? end.inbox.segments : []);
    } catch (thrown) {
      this.#onBroken(inContext(`a descriptor from ${end.peer}`, asError(thrown)));
      return;
    }
    this.#announced = false;
    this.#resume();
  }
}
