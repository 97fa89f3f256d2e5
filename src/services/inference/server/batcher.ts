// Dynamic batching: joins the requests that can run as one, and gives each its own rows back.
import { AsyncResource } from 'node:async_hooks';
// Not the globals, which a user's fake timers would replace.
import { clearTimeout, setTimeout } from 'node:timers';
import { onAbort, throwIfAborted, unlessAborted } from '../../../core/abort.js';
import { fieldError } from '../../../core/errors.js';
import { NO_LOD } from '../../../core/tensor/lod.js';
import { Tensor } from '../../../core/tensor/tensor.js';
import { timerDelay } from '../../../core/time.js';
import { tensorText, type Role } from '../../../schema/signature.js';
import { BytesTensor } from '../bytes-tensor.js';
import type { Parameters } from '../messages.js';
import type { Value } from '../values.js';

/** Says how a model's requests are joined into batches. */
export interface Batching {
  /** The most rows that `run` is given at once, and so the most that a request may have. */
  readonly maxBatchSize: number;
  /** The most milliseconds that a request waits for others to join it. */
  readonly maxWaitMs: number;
}

/** One run of a model, for a request or for a batch. */
export interface Job {
  readonly inputs: ReadonlyMap<string, Value>;
  readonly outputs: readonly string[];
  readonly parameters: Parameters;
  readonly id: string;
  readonly signal: AbortSignal;
}

export interface Result {
  readonly outputs: Map<string, Value>;
  readonly parameters: Parameters;
}

interface Member extends Job {
  readonly rows: number;
  readonly resolve: (result: Result) => void;
  readonly reject: (thrown: unknown) => void;
}

interface Batch {
  members: Member[];
  readonly timer: NodeJS.Timeout;
}

const rowsOf = (members: readonly Member[]): number => members.reduce((sum, { rows }) => sum + rows, 0);

function checkRows(role: Role, tensors: ReadonlyMap<string, Value>, rows: number): void {
  for (const [name, { shape }] of tensors)
    if (shape[0] !== rows)
      throw fieldError(
        'MISMATCH',
        `the first size of ${tensorText(role, name)}`,
        shape[0],
        `it must be that of the batch, ${rows}`,
        rows,
      );
}

/** The rows of a request, which all its inputs must have. */
export function batchSizeOf(inputs: ReadonlyMap<string, Value>, { maxBatchSize }: Batching): number {
  const [first] = inputs.values();
  const rows = first?.shape[0] ?? 1;
  checkRows('inputs', inputs, rows);
  if (rows > maxBatchSize)
    throw fieldError(
      'MISMATCH',
      'the size of the batch',
      rows,
      `the limit is ${maxBatchSize} (maxBatchSize)`,
      maxBatchSize,
    );
  return rows;
}

/** Requests that share this can be joined. */
function kindOf({ inputs, parameters }: Job): string {
  const shapes = Array.from(inputs, ([name, { shape }]) => JSON.stringify([name, shape.slice(1)]));
  const settings = Object.entries(parameters).map(([name, value]) =>
    JSON.stringify([name, typeof value, String(value)]),
  );
  return [...shapes, ...settings].sort().join();
}

async function joined(parts: readonly Value[], rows: number): Promise<Value> {
  const first = parts[0] as Value;
  const shape = first.shape.with(0, rows);
  if (first instanceof BytesTensor)
    return new BytesTensor(
      (parts as BytesTensor[]).flatMap(({ values }) => values),
      shape,
    );
  const byteLength = (parts as Tensor[]).reduce((sum, part) => sum + part.byteLength, 0);
  const whole = Tensor.allocate({ dtype: first.dtype, shape, lod: NO_LOD }, byteLength, 'any', first.device);
  let row = 0;
  for (const part of parts as Tensor[]) {
    const count = part.shape[0] ?? 0;
    await whole.sliceRows(row, count).copyFrom(part);
    row += count;
  }
  return whole;
}

export class Batcher {
  readonly #limits: Batching;
  readonly #run: (job: Job) => Promise<Result>;
  /** By kind, the batches that are still taking requests. */
  readonly #open = new Map<string, Batch>();
  /** A batch is no one call's work, and so must not inherit the deadline or the ids of the call that starts it. */
  readonly #context = new AsyncResource('tensorwire.batch');

  constructor(limits: Batching, run: (job: Job) => Promise<Result>) {
    this.#limits = limits;
    this.#run = run;
  }

  add(job: Job, rows: number): Promise<Result> {
    throwIfAborted('the request', job.signal);
    const { maxBatchSize, maxWaitMs } = this.#limits;
    const kind = kindOf(job);
    let batch = this.#open.get(kind);
    if (batch) batch.members = batch.members.filter(({ signal }) => !signal.aborted);
    if (batch && rowsOf(batch.members) + rows > maxBatchSize) this.#start(kind);
    batch = this.#open.get(kind) ?? {
      members: [],
      timer: setTimeout(this.#start.bind(this, kind), timerDelay(maxWaitMs)),
    };
    const { members } = batch;
    this.#open.set(kind, batch);
    const result = new Promise<Result>((resolve, reject) => members.push({ ...job, rows, resolve, reject }));
    if (rowsOf(members) === maxBatchSize) this.#start(kind);
    return unlessAborted('the request', result, job.signal);
  }

  #start(kind: string): void {
    const { members, timer } = this.#open.get(kind) as Batch;
    clearTimeout(timer);
    this.#open.delete(kind);
    void this.#context.runInAsyncScope(() => this.#settle(members));
  }

  /** A batch that fails is run again in halves, until each failure has been traced to its own request. */
  async #settle(all: readonly Member[]): Promise<void> {
    const members = all.filter(({ signal }) => !signal.aborted);
    if (members.length === 0) return;
    try {
      const { outputs, parameters } = await this.#runJoined(members);
      checkRows('outputs', outputs, rowsOf(members));
      let row = 0;
      for (const { rows, outputs: chosen, resolve } of members) {
        const own = [...outputs].filter(([name]) => chosen.includes(name));
        resolve({
          outputs: new Map(own.map(([name, value]) => [name, value.sliceRows(row, rows)])),
          parameters,
        });
        row += rows;
      }
    } catch (thrown) {
      const half = members.length >> 1;
      if (half === 0) members[0]?.reject(thrown);
      else await Promise.all([this.#settle(members.slice(0, half)), this.#settle(members.slice(half))]);
    }
  }

  async #runJoined(members: readonly Member[]): Promise<Result> {
    const first = members[0] as Member;
    if (members.length === 1) return this.#run(first);
    const inputs = new Map<string, Value>();
    for (const name of first.inputs.keys())
      inputs.set(
        name,
        await joined(
          members.map((each) => each.inputs.get(name) as Value),
          rowsOf(members),
        ),
      );
    const unwanted = new AbortController();
    const listeners = members.map(({ signal }) =>
      onAbort(signal, () => {
        if (members.every((each) => each.signal.aborted)) unwanted.abort();
      }),
    );
    const outputs = [...new Set(members.flatMap((each) => each.outputs))];
    try {
      return await this.#run({
        inputs,
        outputs,
        parameters: first.parameters,
        id: '',
        signal: unwanted.signal,
      });
    } finally {
      for (const stop of listeners) stop();
    }
  }
}
