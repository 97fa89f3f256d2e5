import { IOBuf } from '../../core/buffer/iobuf.js';
import { fieldError, inContext, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { ReceiveBudget, Share } from '../receive-budget.js';
import type { ByteRun } from '../stream/byte-run.js';

/** How far it reads beyond what has been asked for. */
const AHEAD = 64 * 1024;
/** Places are filled this much at a time, which stays in the cache and spares a wake-up for each small frame. */
const STEP = 128 * 1024;

/** One direction of one call: its bytes as they arrive, for one reader to wait on. */
export abstract class ByteSource {
  /** What has come and has not been taken. */
  bytes = new IOBuf();
  /** All that has come so far. */
  received = 0;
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

  /** Resolves once `count` bytes are here, or with false if they never will be. Rejects if it has failed. */
  async has(count: number): Promise<boolean> {
    if (this.#ending === undefined && this.bytes.length < count) {
      this.#needed = count;
      this.#charge();
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
        this.#resumeIfWanted();
      });
      this.#needed = 0;
    }
    this.check();
    return this.bytes.length >= count;
  }

  /** As `has`, for bytes that have been announced. */
  async expect(count: number): Promise<void> {
    if (await this.has(count)) return;
    const rule = 'they end inside a message';
    throw fieldError(
      'BAD_FRAME',
      'the bytes received',
      this.received,
      rule,
      this.received - this.bytes.length + count,
    );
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
  async fill(run: ByteRun): Promise<void> {
    this.#run = run;
    try {
      for (let pause; (pause = run.pause) ?? run.remaining > 0;) {
        if (pause) await pause;
        else
          await this.expect(Math.min(STEP, run.remaining)).then(() =>
            run.copy(this.bytes.cut(run.remaining)),
          );
      }
      this.check();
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

  /** Call after appending to `bytes`. */
  protected onBytes(count: number): void {
    this.received += count;
    if (this.#wake && this.bytes.length >= this.#needed) this.#notify();
    else this.#charge();
  }

  protected end(): void {
    this.#ending ??= null;
    this.#notify();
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
