import {
  abortError,
  checkSignal,
  ignore,
  onAbort,
  throwIfAborted,
  unlessAborted,
  type Abortable,
} from '../../../core/abort.js';
import { checkBoolean, checkObject } from '../../../core/checks.js';
import type { Device } from '../../../core/device/device.js';
import { asError, TensorwireError } from '../../../core/errors.js';
import type { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import type { Descriptor } from './descriptor.js';
import type { Allocation, Message } from './incoming.js';
import type { PipeSettings } from './options.js';
import { Outgoing, type OutgoingMessage } from './outgoing.js';
import { PipeReader } from './reader.js';
import { PipeWriter } from './writer.js';

/** The options of `Pipe.close`. */
export interface ClosePipeOptions extends Abortable {
  /** Whether queued messages are written first, as by default. With false they are dropped, and the peer gets an error. */
  readonly flush?: boolean;
}

/** Checks the options, and throws if their signal has fired. */
export function signalOf(what: string, options: Abortable): AbortSignal | undefined {
  checkObject('options', options);
  checkSignal(options.signal);
  throwIfAborted(what, options.signal);
  return options.signal;
}

/**
 * Carries ordered messages of tensors in both directions. Get one from `connect` or a `Listener`. The first error fails
 * every pending and later operation, except that messages which had arrived from a peer that has gone can still be
 * read. A pipe keeps the process running until it is closed.
 */
export class Pipe implements AsyncIterable<Message> {
  /** @internal Resolves, with the reason, once nothing more can be written. */
  readonly ended: Promise<TensorwireError>;
  readonly #settings: PipeSettings;
  readonly #writer: PipeWriter;
  readonly #reader: PipeReader;
  readonly #opened: Promise<void> = Promise.resolve();
  /** Frees what the pipe has to itself. */
  readonly #release: () => void;
  #end: StreamEnd | undefined;
  #peer: string | undefined;
  #error: TensorwireError | undefined;
  #closing: Promise<void> | undefined;
  /** What the stream failed with, if it did not end in order. */
  #loss: TensorwireError | undefined;
  #onEnded: (error: TensorwireError) => void = ignore;

  /** @internal */
  constructor(stream: StreamEnd | Promise<StreamEnd>, settings: PipeSettings, release: () => void = ignore) {
    this.#settings = settings;
    this.#release = release;
    this.ended = new Promise((resolve) => (this.#onEnded = resolve));
    this.#writer = new PipeWriter(settings, (error) => {
      if (!this.#end?.over) this.#fail(error);
    });
    this.#reader = new PipeReader(settings, (error) => {
      if (error && error !== this.#end?.error) this.#fail(error);
      else this.#reader.fail(this.#error ?? this.#stop(error));
    });
    if (stream instanceof Promise) this.#opened = stream.then(this.#attach.bind(this));
    else this.#attach(stream);
    this.#opened.catch((thrown: unknown) => {
      this.#fail(asError(thrown));
    });
  }

  /** The address of the other end, once the pipe is open. It starts with `shm:` at a `shm://` address. */
  get peer(): string | undefined {
    return this.#peer;
  }

  /** Resolves once the pipe is open. You need not wait for it, since earlier operations are queued. */
  async ready(options: Abortable = {}): Promise<void> {
    await unlessAborted('the wait', this.#opened.catch(ignore), signalOf('the wait', options));
    if (this.#error) throw this.#error;
  }

  /**
   * Sends a message by reference, so leave its memory unchanged until this settles. Resolving means that the memory is
   * free, not that the peer has the message. An abort withdraws a message that has not begun, and otherwise fails the
   * pipe.
   */
  async write(message: OutgoingMessage, options: Abortable = {}): Promise<void> {
    const signal = signalOf('the write', options);
    if (this.#error) throw this.#error;
    return this.#writer.write(new Outgoing(message, this.#settings.maxDescriptorSize), signal);
  }

  /** Waits for the next message, and says what it holds. Follow it with one `read` or `skip`. */
  async readDescriptor(options: Abortable = {}): Promise<Descriptor> {
    return this.#reader.nextDescriptor((descriptor) => descriptor, signalOf('the read', options));
  }

  /**
   * Reads the message that `readDescriptor` last described. An allocation that does not fit is `MISMATCH`, and the
   * message stays. An abort drops the rest of the message. Once this has settled, nothing more is written to the
   * allocation.
   */
  async read(allocation: Allocation & Abortable = {}): Promise<Message> {
    return this.#reader.read(allocation, signalOf('the read', allocation));
  }

  /** Drops the message that `readDescriptor` last described. */
  skip(): void {
    this.#reader.skip();
  }

  /** Waits for the next message and reads it into new memory. One that cannot be allocated stays for the next read. */
  async receive(
    options: Abortable & {
      /** Where tensors are allocated if the sender named no `targetDevice`. The default is `cpu`. */
      readonly device?: Device;
    } = {},
  ): Promise<Message> {
    const signal = signalOf('the read', options);
    return this.#reader.nextDescriptor(() => {
      try {
        return this.#reader.read({ device: options.device }, signal);
      } catch (thrown) {
        this.#reader.putBack();
        throw thrown;
      }
    }, signal);
  }

  /** Yields each message until either side closes in order. Leaving the loop early leaves the pipe open. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Message, void, void> {
    for (;;) {
      const message = await this.receive().catch((thrown: unknown) => {
        if (asError(thrown).code !== 'CLOSED' || this.#loss) throw thrown;
      });
      if (!message) return;
      yield message;
    }
  }

  /**
   * Fails reads with `CLOSED`, writes what is queued, and resolves once the peer's side has it all. It rejects if
   * something could not be written. An abort stops the flush.
   */
  async close(options: ClosePipeOptions = {}): Promise<void> {
    checkObject('options', options);
    const { signal, flush = true } = options;
    checkSignal(signal);
    const closed = new TensorwireError('CLOSED', 'the pipe was closed');
    if (!checkBoolean('flush', flush) || signal?.aborted) this.#fail(closed);
    else this.#closing ??= this.#flush(closed);
    throwIfAborted('the flush', signal);
    const stopListening = onAbort(signal, (fired) => {
      this.#fail(abortError('the flush', fired));
    });
    await (flush ? this.#closing : undefined)?.finally(stopListening);
    stopListening();
  }

  /** Calls `close` at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #attach(end: StreamEnd): void {
    this.#end = end;
    this.#peer = end.connection.link?.peer ?? end.peer;
    if (this.#loss) {
      end.abort(this.#loss);
      return;
    }
    void end.ended.then((error) => {
      const reason = this.#stop(error);
      this.#writer.fail(this.#closing ? (error ?? reason) : reason);
      this.#onEnded(reason);
      // After the turn in which the stream's last frame is written.
      setImmediate(this.#release);
    });
    if (this.#closing) end.discard();
    this.#writer.attach(end);
    this.#reader.attach(end);
  }

  /** The stream has ended. Returns the error that sticks. */
  #stop(error: TensorwireError | undefined): TensorwireError {
    if (error?.code !== 'CLOSED') this.#loss ??= error;
    return (this.#error ??= this.#loss ?? new TensorwireError('CLOSED', 'the peer closed the pipe'));
  }

  #fail(error: TensorwireError): void {
    this.#loss ??= this.#end?.over && error.code === 'CLOSED' ? undefined : error;
    const reason = (this.#error ??= error);
    this.#reader.fail(reason);
    this.#end?.abort(error);
    this.#end?.discard();
    this.#end?.dropUnwritten();
    this.#writer.fail(this.#closing ? error : reason);
    this.#onEnded(reason);
    this.#release();
  }

  async #flush(closed: TensorwireError): Promise<void> {
    const failed = this.#error !== undefined;
    this.#reader.fail((this.#error ??= closed));
    // The peer may be flushing too, and so needs us to read.
    this.#end?.discard();
    if (failed) return;
    await this.#opened.catch(ignore);
    await this.#writer.idle();
    this.#end?.finish(true);
    const error = (await this.#end?.ended) ?? this.#loss;
    if (error) throw error;
  }
}
