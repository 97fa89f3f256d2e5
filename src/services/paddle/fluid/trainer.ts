import { checkBoolean, checkInteger, checkObject, invalid } from '../../../core/checks.js';
import { asError, fieldError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { movedTo, withHostCopies } from '../../../core/tensor/host-copies.js';
import { typeText, type Shape } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike } from '../../../core/tensor/tensor.js';
import { variableMap, type NamedVariables, type Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';
import type { Channel } from '../../../rpc/client/channel.js';
import type { PayloadReader } from '../../../schema/payload/filling.js';
import { fluidReader } from '../codec/fluid-decode.js';
import type { EncodeOptions } from '../codec/fluid-encode.js';
import { keyWords, type Keys } from '../ps/keys.js';
import {
  allParts,
  ServerGroup,
  type GroupCallOptions,
  type GroupOptions,
  type Part,
} from '../server-group.js';
import {
  CHECKPOINT_NOTIFY,
  fluidDialect,
  GET,
  GET_AS_BARRIER,
  GET_NO_BARRIER,
  PREFETCH,
  SEND,
  type FluidMessage,
} from './methods.js';
import { GRADIENT, BlockAssigner, rowsOf, splitIds, type Placement, type PlaceOptions } from './placement.js';
import { CHECKPOINT, COMPLETE, FETCH_BARRIER, SEND_BARRIER, WITHOUT_BARRIER } from './signals.js';

/** The options of a `FluidTrainer`. */
export interface FluidTrainerOptions extends GroupOptions, PlaceOptions, Pick<EncodeOptions, 'anyDtype'> {
  /** This trainer's number, which is below `trainers`. The default is 0. */
  readonly trainerId?: number;
  /** The number of trainers in the job. The default is 1. */
  readonly trainers?: number;
  /** Whether the servers are in sync mode, with which this must agree. The default is true. */
  readonly sync?: boolean;
  /**
   * Where each parameter's blocks are, as from `placeVariables`. A variable that it lacks is placed by the first call
   * that has it, so all trainers must then make the same calls.
   */
  readonly placement?: Placement;
}

/** The call options of a `FluidTrainer`'s methods. */
export type TrainerCallOptions = GroupCallOptions;

type FluidPart = Part<FluidMessage, unknown>;

/** No server has this variable, so a fetch of it only waits for the fetch phase. */
const NO_VARIABLE = '@NO_VARIABLE@';

/** For a SelectedRows, the shape of the table that its rows are from. */
function wholeShape(name: string, variable: Variable): Shape {
  if (variable.kind === 'nccl-id')
    throw invalid(name, variable, 'an NCCL id has no rows to split; broadcast it');
  return variable.kind === 'dense'
    ? variable.shape
    : [Number(variable.height), ...variable.values.shape.slice(1)];
}

/** The reply to a fetch of a dense tensor. Paddle answers a name that it lacks with an empty success. */
const DENSE = fluidDialect((request) => {
  const read: PayloadReader<Tensor> = function* (message, placer) {
    const { value } = yield* fluidReader(false)(message, placer);
    if (value?.kind === 'dense') return value;
    const name = request.tableName ?? request.outName;
    const text = `the server has no dense variable ${show(name)}`;
    throw new TensorwireError(value ? 'MISMATCH' : 'NOT_FOUND', text, { field: 'name', value: name });
  };
  return Object.assign(read, { takesMessageTail: true });
});

/**
 * One trainer of a Paddle Fluid job, which exchanges parameters and gradients with the servers. A step is `recv`,
 * `fetchBarrier`, your computation, `send` and `sendBarrier`. Gradients, barriers and notices are retried only if no
 * handler can have run.
 */
export class FluidTrainer extends ServerGroup {
  readonly #assigner: BlockAssigner;
  readonly #fields: EncodeOptions;
  readonly #gradientSuffix: string;
  readonly #sync: boolean;
  readonly #alone: boolean;
  /** By server, the last barrier that it acknowledged. A fetch barrier is due first, and after each send barrier. */
  readonly #lastBarrier = new Map<number, string>();

  /** Makes a trainer. `endpoints` lists every server, in the order in which the placement counts them. */
  constructor(endpoints: readonly (string | Channel)[], options: FluidTrainerOptions = {}) {
    super(endpoints, options);
    const trainers = checkInteger('trainers', options.trainers ?? 1, 1);
    const trainerId = checkInteger('trainerId', options.trainerId ?? 0, 0, trainers - 1);
    this.#assigner = new BlockAssigner(endpoints.length, options, options.placement);
    this.#fields = { trainerId, anyDtype: options.anyDtype };
    this.#sync = checkBoolean('sync', options.sync ?? true);
    this.#alone = trainers === 1;
    this.#gradientSuffix = this.#sync && !this.#alone ? `.trainer_${trainerId}` : '';
  }

  /** The blocks of every variable that has been placed so far. */
  get placement(): Placement {
    return this.#assigner.placement;
  }

  /** Sends each variable's blocks to their servers, all at once and by reference. A gradient is named `NAME@GRAD`. */
  async send(variables: NamedVariables, options: TrainerCallOptions = {}): Promise<void> {
    const named = [...variableMap('variables', variables)];
    this.#assigner.place(named.map(([name, variable]) => [name, wholeShape(name, variable)]));
    const parts = named.flatMap(([name, variable]) => this.#partsOf(name, variable));
    await this.callAll(parts, options);
  }

  /** Sends each variable whole to every server. */
  async broadcast(variables: NamedVariables, options: TrainerCallOptions = {}): Promise<void> {
    const parts = [...variableMap('variables', variables)].flatMap(([name, value]) =>
      this.#servers.map((server) => this.#part(server, SEND, { name, value })),
    );
    await this.callAll(parts, options);
  }

  /** Fetches each parameter's blocks from their servers, straight into the tensor of that name. */
  async recv(
    tensors: Readonly<Record<string, TensorLike>> | ReadonlyMap<string, TensorLike>,
    options: TrainerCallOptions & {
      /** Fetches at once, without waiting for the step to end. The default is false. */
      readonly noBarrier?: boolean;
    } = {},
  ): Promise<void> {
    checkObject('options', options);
    const [method, suffix] = options.noBarrier ? [GET_NO_BARRIER, WITHOUT_BARRIER] : [GET, ''];
    const named = Array.from(variableMap('tensors', tensors), ([name, tensor]) => {
      if (tensor.kind !== 'dense') throw invalid(name, tensor, 'a parameter is received into a dense tensor');
      return [name, tensor] as const;
    });
    this.#assigner.place(named.map(([name, { shape }]) => [name, shape]));
    const parts = named.flatMap(([name, tensor]) =>
      this.#assigner.blocksOf(name, tensor.shape).map((block) => ({
        server: block.server,
        method: { ...method, response: DENSE },
        message: { ...this.#fields, name: block.name + suffix, outName: block.name },
        into: rowsOf(tensor, block),
      })),
    );
    await this.callAll(parts, options);
  }

  /** Fetches the rows of a placed embedding table, in the order of `ids`, into a new tensor. */
  async prefetch(
    table: string,
    ids: Keys,
    options: TrainerCallOptions & {
      /** Fetches at once, without waiting for the step to end. The default is false. */
      readonly noBarrier?: boolean;
    } = {},
  ): Promise<Tensor> {
    checkObject('options', options);
    const device = this.deviceFor(options);
    const words = await withHostCopies([ids], ([onHost]) => keyWords(onHost).slice());
    const all = new BigInt64Array(words.buffer, words.byteOffset, words.length / 2);
    const fetched: Tensor[] = [];
    // With no ids at all, the first block is still asked, for the dtype and the width.
    const asked = splitIds(all, this.#assigner.blocksOf(table)).filter(
      ({ indexes }, index) => indexes.length > 0 || (index === 0 && all.length === 0),
    );
    const parts = asked.map(({ server, name, ids: rebased }) => ({
      server,
      method: { ...PREFETCH, response: DENSE },
      message: {
        name: `prefetch_send@${this.endpointOf(server)}`,
        value: Tensor.wrap(rebased, [rebased.length, 1]),
        outName: `prefetch_recv@${this.endpointOf(server)}`,
        tableName: name,
      },
    }));
    if (this.#sync && !options.noBarrier) {
      // A server answers a lookup in any phase, so it would give the rows from before this trainer's last gradients.
      const behind = asked.filter(({ server }) => this.#lastBarrier.get(server) === SEND_BARRIER);
      const waits = behind.map(({ server }) => this.#part(server, GET, { name: NO_VARIABLE }));
      await this.callAll(waits, options);
    }
    try {
      const results = await this.callAll(parts, { ...options, device: 'cpu' }, (tensor) =>
        fetched.push(tensor),
      );
      const places = asked.map(({ indexes }) => indexes);
      return await movedTo(assembled(results, places, all.length), device, options.signal);
    } finally {
      for (const tensor of fetched) tensor.dispose();
    }
  }

  /** Tells the servers that this trainer has sent all of this step's gradients. Await `send` first. */
  sendBarrier(options: TrainerCallOptions = {}): Promise<void> {
    return this.#onEach(options, (server, own) => this.#barrier(server, SEND_BARRIER, own));
  }

  /** Tells the servers that this trainer has fetched all of this step's parameters. */
  fetchBarrier(options: TrainerCallOptions = {}): Promise<void> {
    return this.#onEach(options, (server, own) => this.#barrier(server, FETCH_BARRIER, own));
  }

  /**
   * Tells the servers that this trainer is done, so that the others go on without it. It first sends any fetch barrier
   * that is due, without which Paddle's server never leaves its fetch phase, and so waits for its last step to end.
   */
  complete(options: TrainerCallOptions = {}): Promise<void> {
    return this.#onEach(options, async (server, own) => {
      if (this.#sync && this.#lastBarrier.get(server) !== FETCH_BARRIER) {
        await this.#barrier(server, FETCH_BARRIER, own).catch((thrown: unknown) => {
          // Our server refuses one that is not due, as when it counted one whose reply was lost.
          const { remote, rpcCode } = asError(thrown);
          if (!remote || rpcCode !== RpcCode.EREQUEST) throw thrown;
        });
      }
      await this.callAll([this.#part(server, SEND, { name: COMPLETE })], own);
    });
  }

  /** Has every server save its blocks in a directory of this name. */
  async checkpoint(directory: string, options: TrainerCallOptions = {}): Promise<void> {
    const parts = this.#servers.map((server) =>
      this.#part(server, CHECKPOINT_NOTIFY, { name: CHECKPOINT, outName: directory }),
    );
    await this.callAll(parts, options);
  }

  get #servers(): number[] {
    return [...this.channels.keys()];
  }

  #partsOf(name: string, variable: Variable): FluidPart[] {
    const suffix = name.endsWith(GRADIENT) ? this.#gradientSuffix : '';
    const blocks = this.#assigner.blocksOf(name, wholeShape(name, variable));
    if (variable.kind !== 'selected-rows') {
      return blocks.map((block) =>
        this.#part(block.server, SEND, {
          name: block.name + suffix,
          value: rowsOf(variable as Tensor, block),
        }),
      );
    }
    variable.check();
    return splitIds(variable.rows, blocks).map(({ server, name: blockName, rows, indexes, ids }) => {
      const selection = { values: variable.values, indexes, ids, height: BigInt(rows) };
      return this.#part(server, SEND, { name: blockName + suffix, selection });
    });
  }

  #part(server: number, method: FluidPart['method'], message: FluidMessage): FluidPart {
    return { server, method, message: { ...this.#fields, ...message } };
  }

  /** Paddle's own barriers name no trainer. Ours do, even trainer 0's, which our server uses to notice a repeat. */
  async #barrier(server: number, name: string, options: TrainerCallOptions): Promise<void> {
    const method = name === FETCH_BARRIER ? GET_AS_BARRIER : SEND;
    await this.callAll([this.#part(server, method, { name, namesTrainer: !this.#alone })], options);
    this.#lastBarrier.set(server, name);
  }

  /** A server that fails does not keep the others from hearing. */
  async #onEach(
    options: TrainerCallOptions,
    tell: (server: number, options: TrainerCallOptions) => Promise<void>,
  ): Promise<void> {
    checkObject('options', options);
    await allParts(this.#servers, options.signal, false, (server, signal) =>
      tell(server, { ...options, signal }),
    );
  }
}

/** Puts each server's rows where their ids were. */
function assembled(
  results: readonly Tensor[],
  places: readonly (readonly number[])[],
  count: number,
): Tensor {
  const { dtype = 'float32', shape = [] } = results[0] ?? {};
  for (const [index, tensor] of results.entries()) {
    const given = typeText(tensor.dtype, tensor.shape);
    const wanted = typeText(dtype, [places[index]?.length ?? 0, ...shape.slice(1)]);
    if (given !== wanted)
      throw fieldError('MISMATCH', "a server's rows", given, `its ids make ${wanted}`, wanted);
  }
  const result = Tensor.zeros(dtype, [count, ...shape.slice(1)]);
  const rowBytes = result.byteLength / (count || 1);
  for (const [index, { bytes }] of results.entries()) {
    for (const [row, place] of (places[index] ?? []).entries())
      result.bytes.set(bytes.subarray(row * rowBytes, (row + 1) * rowBytes), place * rowBytes);
  }
  return result;
}
