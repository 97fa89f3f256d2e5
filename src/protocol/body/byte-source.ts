import { IOBuf } from '../../core/buffer/iobuf.js';
import { fieldError, inContext, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { ReceiveBudget, Share } from '../receive-budget.js';
import type { ByteRun } from '../stream/byte-run.js';
import type { Reading } from './reading.js';

/** How far it reads beyond what has been asked for. */
const AHEAD = 64 * 1024;

/** One direction of one call: its bytes as they arrive, for one reader to wait on. */
export abstract class ByteSource {
  /** What has come and has not been taken. */
  bytes = new IOBuf();
  /** All that has come so far. */
  received = 0;
  /** What its peer has paid towards announcements, in bytes of whole messages. A connection's calls can share it. */
  credit = { bytes: 0 };
  readonly #budget: ReceiveBudget | undefined;
  #share: Share | undefined;
  /** Set once no more will come: null for an orderly end. */
  #ending: TensorwireError | null | undefined;
  #needed = 0;
  #wake: (() => void) | undefined;
  /** Where the message that is being read began. */
  #messageStart: number | undefined;
  #run: ByteRun | undefined;

  /** A server's budget is charged for the unfinished message. */
  constructor(budget: ReceiveBudget | undefined) {
    this.#budget = budget;
  }

  get failure(): TensorwireError | undefined {
    return this.#ending ?? undefined;
  }

  /** Whether the reader is waiting for the peer, and not for the budget. */
  get starved(): boolean {
    return this.#wake !== undefined && !this.#share?.held;
  }

  get midMessage(): boolean {
    return this.#messageStart !== undefined || this.bytes.length > 0;
  }

  /** Waits until `count` bytes are here, or gives false if they never will be. Throws if it has failed. */
  *has(count: number): Reading<boolean> {
    if (this.#ending === undefined && this.bytes.length < count) yield this.#wait(count);
    this.check();
    return this.bytes.length >= count;
  }

  /** As `has`, for bytes that have been announced. */
  *expect(count: number): Reading {
    if (!(yield* this.has(count))) throw this.#truncation(count);
  }

  /** Throws if it has failed. */
  check(): void {
    if (this.#ending) throw this.#ending;
  }

  /** Takes `front`, which is read before the rest. */
  unshift(front: IOBuf): void {
    if (this.#ending) front.dispose();
    else this.bytes = front.appendMove(this.bytes);
  }

  /** Leads the next bytes into the run's places. */
  *fill(run: ByteRun): Reading {
    this.#run = run;
    try {
      for (let pause; (pause = run.pause) ?? run.remaining > 0;) {
        if (pause) yield pause;
        else if (this.bytes.length > 0) run.takeFrom(this.bytes);
        else if (this.#ending === null) throw this.#truncation(run.remaining);
        else if (!this.#ending) yield this.#wait(1);
        this.check();
      }
    } finally {
      run.drop();
      this.#run = undefined;
    }
  }

  beginMessage(): void {
    this.#messageStart = this.received - this.bytes.length;
  }

  endMessage(): void {
    this.#messageStart = undefined;
    this.#needed = 0;
    if (this.#share) this.#budget?.charge(this.#share, 0, true);
  }

  /** Drops what has come and what comes later. Nothing more is written to any place. The first error stays. */
  fail(error: TensorwireError): void {
    if (this.#ending) return;
    this.#ending = error;
    this.#run?.drop();
    this.bytes.dispose();
    this.endMessage();
    this.#notify();
    this.resume();
  }

  /** Whether to take more from the peer now. After a failure, it is taken to be dropped. */
  protected get wanted(): boolean {
    return !this.#share?.held && this.bytes.length < this.#needed + AHEAD;
  }

  /** `wanted` may have become true. */
  protected abstract resume(): void;

  /** Copies what it can of a chunk straight to the places that wait for it, and returns how much. The rest is for `bytes`. */
  protected lead(chunk: Uint8Array): number {
    const run = this.#run;
    if (!run || !this.#wake || this.bytes.length > 0) return 0;
    const count = run.take(chunk);
    if (!run.open) this.#notify();
    return count;
  }

  /** Call after `lead`, or after appending to `bytes`. */
  protected onBytes(count: number): void {
    this.received += count;
    if (this.#wake && this.bytes.length >= this.#needed) this.#notify();
    else this.#charge();
  }

  protected end(): void {
    this.#ending ??= null;
    this.#notify();
  }

  #wait(count: number): Promise<void> {
    this.#needed = count;
    const waiting = new Promise<void>((resolve) => (this.#wake = resolve));
    this.#charge();
    this.#resumeIfWanted();
    return waiting;
  }

  #truncation(count: number): TensorwireError {
    const limit = this.received - this.bytes.length + count;
    return fieldError('BAD_FRAME', 'the bytes received', this.received, 'they end inside a message', limit);
  }

  #resumeIfWanted(): void {
    if (this.wanted) this.resume();
  }

  #notify(): void {
    this.#wake?.();
    this.#wake = undefined;
  }

  #charge(): void {
    const unfinished = this.received - (this.#messageStart ?? this.received);
    if (this.#budget === undefined || unfinished <= 0) return;
    this.#share ??= this.#budget.join({
      progress: () => (this.starved ? this.received : undefined),
      onHeldChanged: this.#resumeIfWanted.bind(this),
      close: (error) => {
        this.fail(inContext('the server is busy', error, { rpcCode: RpcCode.ELIMIT }));
      },
    });
    this.#budget.charge(this.#share, unfinished, false);
  }
}
