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

interface Asker {
  link?: Link<Asker>;
  /** Runs as soon as the descriptor is its own, so that it can read before the next asker is served. */
  take(descriptor: Descriptor): void;
  reject(error: TensorwireError): void;
}

export interface ReaderListener {
  /** The stream has ended and all that came has been read; or what came cannot be. Fails the whole pipe. */
  onBroken(error: TensorwireError | undefined): void;
}

/** The receiving half of a pipe: descriptor, data, descriptor, data. */
export class PipeReader {
  readonly #settings: PipeSettings;
  readonly #listener: ReaderListener;
  readonly #askers = new LinkedList<Asker>();
  #end: StreamEnd | undefined;
  #segments: Uint8Array[] = [];
  /** The message whose data is next, and whether its descriptor has been given out. */
  #next: Incoming | undefined;
  #announced = false;
  /** A descriptor or data is being taken from the stream. */
  #busy = false;
  #interrupt: ((error: TensorwireError) => void) | undefined;
  #error: TensorwireError | undefined;

  constructor(settings: PipeSettings, listener: ReaderListener) {
    this.#settings = settings;
    this.#listener = listener;
  }

  attach(end: StreamEnd, shares: boolean): void {
    if (shares) this.#segments = end.inbox.segments;
    this.#end = end;
    this.#pump();
  }

  /** Waits for the next descriptor, and settles as `use` does. An abort while it waits takes nothing. */
  ask<T>(use: (descriptor: Descriptor) => T | Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#error) throw this.#error;
      const { maxQueued } = this.#settings;
      if (this.#askers.size >= maxQueued)
        throw limitError("a pipe's waiting reads", maxQueued + 1, maxQueued, 'maxQueued');
      const stopListening = onAbort(signal, (fired) => {
        if (asker.link) this.#askers.remove(asker.link);
        reject(abortError('the read', fired));
      });
      const asker: Asker = {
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
      asker.link = this.#askers.push(asker);
      this.#pump();
    });
  }

  /** Throws, and leaves the message to be read, if the allocation does not fit. After any later failure it is gone. */
  read(allocation: Allocation, signal: AbortSignal | undefined): Promise<Message> {
    const [incoming, end] = this.#outstanding();
    const filling = incoming.filling(
      incoming.plan(allocation, this.#settings.maxMessageSize),
      end.connection,
    );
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

  /** Lets the next asker have the descriptor that was given out last. */
  putBack(): void {
    this.#announced = false;
    queueMicrotask(this.#pump);
  }

  fail(error: TensorwireError): void {
    this.#error ??= error;
    this.#interrupt?.(error);
    this.#next?.dispose();
    this.#next = undefined;
    for (let asker; (asker = this.#askers.shift());) asker.reject(error);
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
    fill().then(this.#goOn, this.#break);
  }

  readonly #goOn = (): void => {
    this.#busy = false;
    this.#pump();
  };

  readonly #break = (thrown: unknown): void => {
    this.#listener.onBroken(asError(thrown));
  };

  readonly #pump = (): void => {
    const [end, next] = [this.#end, this.#next];
    if (end === undefined || this.#busy || this.#error || this.#askers.size === 0) return;
    if (next === undefined) {
      this.#busy = true;
      end.inbox.take().then((message) => this.#onDescriptor(message, end), this.#break);
    } else if (!this.#announced) {
      this.#announced = true;
      this.#askers.shift()?.take(next.wire.descriptor);
    }
  };

  async #onDescriptor(message: IOBuf | undefined, end: StreamEnd): Promise<void> {
    if (message === undefined || this.#hasFailed()) {
      message?.dispose();
      this.#listener.onBroken(undefined);
      return;
    }
    try {
      const reading = inSlices((meter) => readDescriptor(message.cutBytes(Infinity), meter));
      const wire = reading instanceof Promise ? await reading : reading;
      if (this.#hasFailed()) return;
      this.#next = new Incoming(wire, this.#segments);
    } catch (thrown) {
      this.#listener.onBroken(inContext(`a descriptor from ${end.peer}`, asError(thrown)));
      return;
    }
    this.#announced = false;
    this.#goOn();
  }
}
