import { abortError, ignore, onAbort } from '../../../core/abort.js';
import { LinkedList, type Link } from '../../../core/collections.js';
import { asError, limitError, type TensorwireError } from '../../../core/errors.js';
import type { StreamEnd } from '../../../protocol/baidu-std/stream/stream-end.js';
import type { PipeSettings } from './options.js';
import type { Outgoing } from './outgoing.js';

/** Messages are given to the stream only this far ahead, so that the rest can still be withdrawn. */
const AHEAD_BYTES = 1024 * 1024;
const AHEAD_MESSAGES = 64;

interface Write {
  readonly message: Outgoing;
  /** Its place in the queue, until it has begun. */
  waiting?: Link<Write> | undefined;
  settle(error?: TensorwireError): void;
}

/** The sending half of a pipe. Writes complete in the order of their calls. */
export class PipeWriter {
  readonly #settings: PipeSettings;
  /** Fails the whole pipe. */
  readonly #onBroken: (error: TensorwireError) => void;
  readonly #waiting = new LinkedList<Write>();
  readonly #begun = new LinkedList<Write>();
  #begunBytes = 0;
  #last: Promise<void> = Promise.resolve();
  #end: StreamEnd | undefined;
  #onIdle: (() => void) | undefined;

  constructor(settings: PipeSettings, onBroken: (error: TensorwireError) => void) {
    this.#settings = settings;
    this.#onBroken = onBroken;
  }

  attach(end: StreamEnd): void {
    this.#end = end;
    this.#pump();
  }

  /** Takes the message. */
  write(message: Outgoing, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const write: Write = {
        message,
        settle(error) {
          stopListening();
          message.dispose();
          if (error) reject(error);
          else resolve();
        },
      };
      const stopListening = onAbort(signal, (fired) => {
        const error = abortError('the write', fired);
        // The peer has part of one that has begun, and the stream cannot go on without the rest.
        if (write.waiting) this.#withdraw(write, error);
        else this.#onBroken(error);
      });
      const { maxQueued } = this.#settings;
      const count = this.#waiting.size + this.#begun.size + 1;
      if (count > maxQueued) {
        write.settle(limitError("a pipe's writes in progress", count, maxQueued, 'maxQueued'));
        return;
      }
      write.waiting = this.#waiting.push(write);
      this.#pump();
    });
  }

  /** Resolves when no write is left. */
  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle = resolve;
      this.#pump();
    });
  }

  /** Fails every write, in order. Call it once the stream has let go of their memory. */
  fail(error: TensorwireError): void {
    this.#end = undefined;
    for (const list of [this.#begun, this.#waiting])
      for (let write; (write = list.shift());) write.settle(error);
    this.#onIdle?.();
  }

  #withdraw(write: Write, error: TensorwireError): void {
    if (write.waiting) this.#waiting.remove(write.waiting);
    write.waiting = undefined;
    write.settle(error);
  }

  #pump(): void {
    for (let write; this.#end && (write = this.#waiting.first);) {
      if (this.#begunBytes >= AHEAD_BYTES || this.#begun.size >= AHEAD_MESSAGES) break;
      try {
        write.message.check();
      } catch (thrown) {
        this.#withdraw(write, asError(thrown));
        continue;
      }
      this.#begin(write, this.#end);
    }
    if (this.#waiting.size + this.#begun.size === 0) this.#onIdle?.();
  }

  #begin(write: Write, end: StreamEnd): void {
    this.#waiting.shift();
    write.waiting = undefined;
    this.#begun.push(write);
    const parts = [this.#last];
    const broken = (thrown: unknown): void => {
      this.#onBroken(asError(thrown));
    };
    try {
      const size = write.message.send(end, this.#settings.shares, parts);
      this.#begunBytes += size;
      this.#last = Promise.all(parts).then(() => {
        this.#begunBytes -= size;
        this.#begun.shift()?.settle();
        this.#pump();
      }, broken);
    } catch (thrown) {
      Promise.all(parts).catch(ignore);
      broken(thrown);
    }
  }
}
