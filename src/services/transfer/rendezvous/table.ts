// Where producers and consumers meet. It passes tensors by reference, and never copies one.
import { abortError, onAbort } from '../../../core/abort.js';
import { checkInteger, invalid } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import { checkName } from '../../../schema/payload/paced-fields.js';

export interface Slot {
  readonly step: number;
  readonly key: string;
}

export const checkSlot = (step: unknown, key: unknown): Slot => ({
  step: checkInteger('step', step),
  key: checkName('key', key),
});

const textOf = ({ step, key }: Slot): string => `key ${show(key)} of step ${step}`;

/** A producer's tensor in a consumer's hands. Call one of its functions, once. */
export interface Claim {
  readonly tensor: Tensor;
  /** Completes the producer, with the consumer's error if it had one. */
  finish(error?: TensorwireError): void;
  /** The consumer has given up, so the tensor waits for the next one. */
  requeue(): void;
}

interface Waiter {
  reject(error: TensorwireError): void;
  /** Undoes its listening for a signal. */
  stop?: () => void;
}

interface Producer extends Waiter {
  readonly tensor: Tensor;
  readonly signal: AbortSignal | undefined;
  resolve(): void;
}

interface Consumer extends Waiter {
  resolve(claim: Claim): void;
}

/** One side or the other. There is more than one producer only when tensors have been requeued. */
interface Entry {
  readonly producers: Producer[];
  consumer?: Consumer | undefined;
}

export class Table {
  readonly #steps = new Map<number, Map<string, Entry>>();
  readonly #aborted = new Map<number, TensorwireError>();
  #allAborted: TensorwireError | undefined;

  /** What the step was first aborted with, if it was. */
  errorOf(step: number): TensorwireError | undefined {
    return this.#aborted.get(step) ?? this.#allAborted;
  }

  provide(slot: Slot, tensor: Tensor, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#find(slot)?.producers.length)
        throw invalid('key', slot.key, `step ${slot.step} has a producer for it already`);
      this.#offer(slot, { tensor, signal, resolve, reject });
    });
  }

  /** With a signal that has fired, it still takes a tensor that is waiting. */
  consume(slot: Slot, signal: AbortSignal | undefined): Promise<Claim> {
    return new Promise((resolve, reject) => {
      const [aborted, entry] = [this.errorOf(slot.step), this.#find(slot)];
      if (aborted) throw aborted;
      if (entry?.consumer) throw invalid('key', slot.key, `step ${slot.step} has a consumer for it already`);
      const producer = entry?.producers[0];
      const consumer = { resolve, reject };
      if (producer) this.#match(slot, producer, consumer);
      else if (this.#wait(slot, consumer, signal)) this.#entry(slot).consumer = consumer;
    });
  }

  /** Fails those who wait and those who come later, in one step or in all. Pairs that have met carry on. */
  abort(error: TensorwireError, step?: number): void {
    if (step === undefined) this.#allAborted ??= error;
    else this.#aborted.set(step, this.errorOf(step) ?? error);
    for (const each of step === undefined ? [...this.#steps.keys()] : [step]) this.#clear(each, error);
  }

  /** Fails those who wait in the step, and forgets it. Returns what they got. */
  end(step: number): TensorwireError {
    const error = new TensorwireError('CLOSED', `step ${step} has ended`, { field: 'step', value: step });
    this.#clear(step, error);
    this.#aborted.delete(step);
    return error;
  }

  #offer(slot: Slot, producer: Producer): void {
    const [aborted, consumer] = [this.errorOf(slot.step), this.#find(slot)?.consumer];
    if (aborted) producer.reject(aborted);
    else if (consumer) this.#match(slot, producer, consumer);
    else if (this.#wait(slot, producer, producer.signal)) this.#entry(slot).producers.unshift(producer);
  }

  /** False, having failed it, if its signal has fired already. */
  #wait(slot: Slot, waiter: Waiter, signal: AbortSignal | undefined): boolean {
    const cancel = (fired: AbortSignal): void => {
      this.#remove(slot, waiter);
      waiter.reject(abortError(`the wait for ${textOf(slot)}`, fired));
    };
    if (signal?.aborted) cancel(signal);
    else waiter.stop = onAbort(signal, cancel);
    return !signal?.aborted;
  }

  #match(slot: Slot, producer: Producer, consumer: Consumer): void {
    this.#remove(slot, producer);
    this.#remove(slot, consumer);
    consumer.resolve({
      tensor: producer.tensor,
      finish: (error) => {
        if (error) producer.reject(error);
        else producer.resolve();
      },
      requeue: () => {
        this.#offer(slot, producer);
      },
    });
  }

  #find({ step, key }: Slot): Entry | undefined {
    return this.#steps.get(step)?.get(key);
  }

  #entry({ step, key }: Slot): Entry {
    const entries = this.#steps.get(step) ?? new Map<string, Entry>();
    const entry = entries.get(key) ?? { producers: [] };
    this.#steps.set(step, entries.set(key, entry));
    return entry;
  }

  #remove(slot: Slot, waiter: Waiter): void {
    waiter.stop?.();
    const [entries, entry] = [this.#steps.get(slot.step), this.#find(slot)];
    if (entry === undefined) return;
    const index = entry.producers.findIndex((producer) => producer === waiter);
    if (index >= 0) entry.producers.splice(index, 1);
    if (entry.consumer === waiter) entry.consumer = undefined;
    if (entry.producers.length === 0 && !entry.consumer) entries?.delete(slot.key);
    if (entries?.size === 0) this.#steps.delete(slot.step);
  }

  #clear(step: number, error: TensorwireError): void {
    const entries = [...(this.#steps.get(step)?.values() ?? [])];
    this.#steps.delete(step);
    for (const waiter of entries.flatMap(({ producers, consumer }): Waiter[] =>
      consumer ? [consumer] : producers,
    )) {
      waiter.stop?.();
      waiter.reject(error);
    }
  }
}
