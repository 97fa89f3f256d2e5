import { join } from 'node:path';
import { ignore } from '../../../core/abort.js';
import {
  checkBoolean,
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../../../core/checks.js';
import { checkDevice, type Device } from '../../../core/device/device.js';
import { asError, inContext, limitError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { suggestion } from '../../../core/suggest.js';
import { movedTo } from '../../../core/tensor/host-copies.js';
import { checkRowRange } from '../../../core/tensor/selected-rows.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { variableMap, type NamedVariables, type Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';
import { escapedName, writeFolder } from '../../../files/folder.js';
import { refusal } from '../../../rpc/message-options.js';
import type { ServerOptions } from '../../../rpc/server/options.js';
import type { ServerCall, ServerReply } from '../../../rpc/server/server-call.js';
import { Server, type CloseOptions } from '../../../rpc/server/server.js';
import type { ReceivedVariable } from '../codec/fluid-decode.js';
import { selectRows } from '../rows.js';
import { StoreBudget, type Cost, type StoreLimits } from '../../store/server/budget.js';
import { checkGradient, meanOf, type Gradient, type Optimize } from './gradients.js';
import { CHECKPOINT_NOTIFY, EMPTY_REPLY, FETCHED, GET, GET_NO_BARRIER, PREFETCH, SEND } from './methods.js';
import { COMPLETE, FETCH_BARRIER, SEND_BARRIER, WITHOUT_BARRIER } from './signals.js';
import { badRequest, SyncLoop } from './sync-loop.js';
import { TrainerIds } from './trainer-ids.js';

/** The options of a `FluidServer`. */
export interface FluidServerOptions extends ServerOptions, StoreLimits {
  /** Applies a gradient to a parameter: `sgd(rate)`, or your own function. Its calls never overlap. */
  readonly optimize: Optimize;
  /** This server's blocks by name, as from `shardOf`. They are changed in place. A trainer can also send them. */
  readonly parameters?: NamedVariables;
  /** The number of trainers in the job. The default is 1. */
  readonly trainers?: number;
  /** Whether a step waits for every trainer, as by default. With false, each gradient is applied as it arrives. */
  readonly sync?: boolean;
  /** The milliseconds that a call waits for its phase before it fails, naming the missing trainers. The default is 50 s. */
  readonly waitTimeoutMs?: number;
  /** The folder inside which checkpoints are saved. Without it, they are refused. */
  readonly checkpointDir?: string;
}

type FluidCall = ServerCall<ReceivedVariable>;

const GRADIENT_NAME = /^(.*)@GRAD(\.block\d+)?(?:\.trainer_(\d+))?$/s;

/** A parameter server for Paddle Fluid's trainers, which holds blocks of parameters and applies their gradients. */
export class FluidServer extends Server {
  /** The server's blocks by name, and any other variable that a trainer has sent and that is not a gradient. */
  readonly parameters: Map<string, Variable>;
  /** Resolves once every trainer has said that it is complete, and the last update is done. Rejects if a sync step fails. */
  readonly finished: Promise<void>;
  readonly #optimize: Optimize;
  readonly #device: Device;
  readonly #budget: StoreBudget;
  readonly #costs = new Map<string, Cost>();
  readonly #trainers: number;
  readonly #checkpointDir: string | undefined;
  readonly #loop: SyncLoop | undefined;
  /** This step's gradients, by parameter and then by trainer. */
  readonly #gradients = new Map<string, Map<number, Gradient>>();
  readonly #completed = new Set<number>();
  readonly #ids: TrainerIds;
  #onFinished = (): void => undefined;
  #onFailed: (thrown: unknown) => void = ignore;
  /** Updates and checkpoints run one at a time. */
  #lastTask: Promise<unknown> = Promise.resolve();
  #steps = 0;

  /** Makes a server that holds `options.parameters`. Call `listen` to start it. */
  constructor(options: FluidServerOptions) {
    // Gradients are merged on the host, and only then moved to their parameter.
    checkObject('options', options);
    super({ ...options, device: 'cpu' });
    this.#budget = new StoreBudget(options);
    this.#device = checkDevice(options.device);
    const {
      optimize,
      parameters = {},
      trainers = 1,
      sync = true,
      waitTimeoutMs = 50_000,
      checkpointDir,
    } = options;
    checkFunction('optimize', optimize);
    this.#optimize = optimize;
    this.parameters = variableMap('parameters', parameters);
    this.#trainers = checkInteger('trainers', trainers, 1, 65536);
    this.#checkpointDir = checkpointDir === undefined ? undefined : checkText('checkpointDir', checkpointDir);
    checkDuration('waitTimeoutMs', waitTimeoutMs);
    this.#loop = checkBoolean('sync', sync)
      ? new SyncLoop(trainers, waitTimeoutMs, this.#applyStep.bind(this))
      : undefined;
    this.#ids = new TrainerIds(trainers, (a, b) => this.#loop?.swap(a, b));
    this.finished = new Promise((resolve, reject) => {
      [this.#onFinished, this.#onFailed] = [resolve, reject];
    });
    // A program need not wait for it.
    this.finished.catch(ignore);
    const disposing =
      (handle: (call: FluidCall) => ServerReply | Promise<ServerReply>) => (call: FluidCall) => {
        if (call.message.value) call.disposeAfterReply(call.message.value);
        return handle.call(this, call);
      };
    this.serve([
      { ...SEND, handle: this.#receive.bind(this) },
      { ...GET, handle: disposing(this.#fetch) },
      { ...GET_NO_BARRIER, handle: disposing(this.#fetchNow) },
      { ...PREFETCH, handle: disposing(this.#prefetch) },
      { ...CHECKPOINT_NOTIFY, handle: disposing(this.#checkpoint) },
    ]);
  }

  /** The number of steps that have been applied. */
  get step(): number {
    return this.#steps;
  }

  /** Stops the server, and waits for any update in progress. Calls that are waiting for a phase fail at once. */
  override async close(options: CloseOptions = {}): Promise<void> {
    this.#loop?.fail(refusal(RpcCode.ELOGOFF, new TensorwireError('CLOSED', 'the server is stopping')));
    await super.close(options);
    await this.#lastTask;
    this.#dropGradients();
  }

  #trainerOf({ trainerId, namesTrainer, name, value }: ReceivedVariable, { session }: ServerCall): number {
    const signal = namesTrainer || value ? undefined : name;
    if (signal === SEND_BARRIER || signal === FETCH_BARRIER)
      return this.#ids.guess(session, signal === FETCH_BARRIER);
    const id = signal === COMPLETE ? (this.#ids.known(session) ?? 0) : trainerId;
    if (id < 0 || id >= this.#trainers)
      throw badRequest(`trainer_id is ${id}; this job has ${this.#trainers} trainers`);
    this.#ids.confirm(session, id);
    return id;
  }

  #parameter(name: string): Tensor {
    const parameter = this.parameters.get(name);
    if (parameter?.kind === 'dense') return parameter;
    throw badRequest(
      `this server has no parameter ${show(name)}; ${suggestion(name, [...this.parameters.keys()])}`,
    );
  }

  async #receive(call: FluidCall): Promise<ServerReply> {
    const request = call.message;
    const { name, value } = request;
    try {
      const [, base, block = '', suffix] = GRADIENT_NAME.exec(name) ?? [];
      const trainer = this.#trainerOf(suffix ? { ...request, trainerId: Number(suffix) } : request, call);
      if (value === undefined) await this.#signal(name, trainer, call.signal);
      else if (base === undefined) await this.#enqueue(() => this.#keep(name, value));
      else await this.#push(base + block, value, trainer, call.signal);
      return EMPTY_REPLY;
    } catch (thrown) {
      value?.dispose();
      throw thrown;
    }
  }

  async #keep(name: string, value: Variable): Promise<void> {
    const replaced = this.#costs.get(name);
    this.#costs.set(name, this.#budget.admit(name, value, replaced));
    this.#budget.release(replaced);
    this.parameters.set(name, value.kind === 'nccl-id' ? value : await movedTo(value, this.#device));
  }

  async #signal(name: string, trainer: number, signal: AbortSignal): Promise<void> {
    if (name === SEND_BARRIER) return this.#loop?.barrier('send', trainer, signal);
    if (name !== COMPLETE)
      throw badRequest(`${show(name)} has no tensor, and is no signal that this server knows`);
    if (this.#completed.has(trainer)) throw badRequest(`trainer ${trainer} has said that it is complete`);
    this.#loop?.complete(trainer);
    if (this.#completed.add(trainer).size === this.#trainers) void this.#lastTask.then(this.#onFinished);
  }

  async #push(name: string, value: Variable, trainer: number, signal: AbortSignal): Promise<void> {
    const checked = (): Gradient => asRefusal(() => checkGradient(name, value, this.#parameter(name)));
    const gradient = checked();
    if (this.#loop === undefined) {
      await this.#enqueue(async () => {
        await this.#update(name, checked());
        this.#steps++;
      });
      return;
    }
    await this.#loop.whenSending(trainer, signal, () => {
      const byTrainer = this.#gradients.get(name) ?? new Map<number, Gradient>();
      if (byTrainer.has(trainer))
        throw badRequest(`trainer ${trainer} has sent the gradient of ${show(name)} in this step already`);
      this.#gradients.set(name, byTrainer.set(trainer, gradient));
    });
  }

  /** What a trainer sent and never closed with its barrier is dropped. */
  #applyStep(trainers: readonly number[]): Promise<void> {
    const applied = this.#enqueue(async () => {
      for (const [name, byTrainer] of this.#gradients) {
        const parameter = this.#parameter(name);
        // In the order of the trainers, so that the sum does not depend on who was first.
        const parts = trainers
          .flatMap((id) => byTrainer.get(id) ?? [])
          .map((part) => checkGradient(name, part, parameter));
        if (parts.length === 0) continue;
        // As in Paddle, the divisor stays when trainers complete.
        await this.#update(name, meanOf(parts, this.#trainers, parameter));
      }
      this.#dropGradients();
      this.#steps++;
    });
    applied.catch(this.#onFailed);
    return applied;
  }

  /** Takes the gradient. */
  async #update(name: string, merged: Gradient): Promise<void> {
    const parameter = this.#parameter(name);
    const gradient = await movedTo(merged, parameter.device);
    try {
      await this.#optimize({ name, parameter, gradient, step: this.#steps });
    } finally {
      gradient.dispose();
    }
  }

  #dropGradients(): void {
    for (const byTrainer of this.#gradients.values())
      for (const gradient of byTrainer.values()) gradient.dispose();
    this.#gradients.clear();
  }

  /** Only in the fetch phase can a reply refer to a parameter: at any other time it may change while being written. */
  #reply(call: FluidCall, name: string, copy: boolean): ServerReply {
    const value = this.parameters.get(name);
    if (value === undefined) return EMPTY_REPLY;
    return call.prepackedReply(FETCHED, { name: call.message.outName || name, value, anyDtype: true, copy });
  }

  async #fetch(call: FluidCall): Promise<ServerReply> {
    const { name } = call.message;
    const [loop, trainer] = [this.#loop, this.#trainerOf(call.message, call)];
    if (name === FETCH_BARRIER) return (await loop?.barrier('fetch', trainer, call.signal), EMPTY_REPLY);
    return loop
      ? loop.whenFetching(trainer, call.signal, () => this.#reply(call, name, this.#completed.has(trainer)))
      : this.#reply(call, name, true);
  }

  #fetchNow(call: FluidCall): ServerReply {
    const { name } = call.message;
    if (!name.endsWith(WITHOUT_BARRIER))
      throw badRequest(`varname is ${show(name)}; it must end with ${WITHOUT_BARRIER}`);
    return this.#reply(call, name.slice(0, -WITHOUT_BARRIER.length), true);
  }

  #prefetch(call: FluidCall): ServerReply {
    const { name, value, outName, tableName } = call.message;
    const maxReplySize = this.settings.maxBodySize;
    const table = this.#parameter(tableName);
    const [height = 0] = table.shape;
    const rowBytes = table.byteLength / (height || 1);
    const ids = asRefusal(() => {
      if (value?.kind !== 'dense' || value.dtype !== 'int64')
        throw invalid(name, value, 'the ids must be a dense int64 tensor');
      checkRowRange(value.data as BigInt64Array, BigInt(height), 'BAD_VARIABLE');
      if (value.size * rowBytes > maxReplySize)
        throw limitError('the size of the rows', value.size * rowBytes, maxReplySize, 'maxBodySize');
      return value.data as BigInt64Array;
    });
    const rows = selectRows(table, Uint32Array.from(ids, Number));
    call.disposeAfterReply(rows);
    return { message: { name: outName || tableName, value: rows, anyDtype: true } };
  }

  /** A peer's path becomes one folder's name, so it cannot lead outside. */
  async #checkpoint({ message: { outName } }: FluidCall): Promise<ServerReply> {
    const root = this.#checkpointDir;
    if (root === undefined)
      throw badRequest('this server takes no checkpoints, since it has no checkpointDir');
    await this.#enqueue(() =>
      writeFolder(
        join(root, escapedName(outName || 'checkpoint')),
        new Map([...this.parameters].filter(([, { kind }]) => kind !== 'nccl-id')),
      ),
    );
    return EMPTY_REPLY;
  }

  #enqueue<T>(action: () => T | Promise<T>): Promise<T> {
    const result = this.#lastTask.then(action);
    this.#lastTask = result.catch(() => undefined);
    return result;
  }
}

function asRefusal<T>(check: () => T): T {
  try {
    return check();
  } catch (thrown) {
    throw refusal(RpcCode.EREQUEST, inContext('the request', asError(thrown)));
  }
}
