import { checkBoolean, checkInteger, checkObject, invalid } from '../../base/checks.js';
import { fieldError, TensorwireError } from '../../base/errors.js';
import { show } from '../../base/text.js';
import type { PayloadReader } from '../../codec/filling.js';
import { fluidReader, voidReader } from '../../codec/fluid-decode.js';
import {
  encodeFluid,
  encodeRowSelection,
  type EncodedVariable,
  type EncodeOptions,
} from '../../codec/fluid-encode.js';
import { protobufOnly } from '../../codec/raw.js';
import type { BaseCallOptions, BaseChannelOptions } from '../../rpc/client/options.js';
import { movedTo, withHostCopies } from '../../tensor/host-copies.js';
import { typeText } from '../../tensor/shape.js';
import { Tensor, type TensorLike } from '../../tensor/tensor.js';
import { variableMap, type NamedVariables, type Variable } from '../../tensor/variable.js';
import { keyWords, type Keys } from '../ps/keys.js';
import { allParts, ServerGroup } from '../server-group.js';
import { FLUID_SERVICE } from '../services.js';
import { GRADIENT, BlockDealer, rowsOf, splitIds, type Placement, type PlaceOptions } from './placement.js';
import { CHECKPOINT, COMPLETE, FETCH_BARRIER, SEND_BARRIER, WITHOUT_BARRIER } from './signals.js';

type Repeats = 'repeatable' | 'backupRequestMs';

export interface FluidTrainerOptions
  extends Omit<BaseChannelOptions, Repeats | 'loadBalancer'>, PlaceOptions, Pick<EncodeOptions, 'anyDtype'> {
  /** From 0 up to `trainers`, which is 1 unless set. */
  readonly trainerId?: number;
  readonly trainers?: number;
  /** As the servers' mode: true unless set. */
  readonly sync?: boolean;
  /** A variable that is not in it is placed when it is first seen, so all trainers must see those in one order. */
  readonly placement?: Placement;
}

export type TrainerCallOptions = Omit<BaseCallOptions, Repeats | 'onRelease' | 'requestCode' | 'server'>;

/** One call of an operation. */
interface Part<T = unknown> {
  readonly server: number;
  readonly method: string;
  readonly encode: () => EncodedVariable;
  readonly reply: PayloadReader<T>;
  readonly into?: Tensor;
}

/** Paddle answers a name that it lacks with an empty success. */
function tensorReader(name: string): PayloadReader<Tensor> {
  return function* (message, placer) {
    const { value } = yield* fluidReader(false)(message, placer);
    if (value?.kind === 'dense') return value;
    throw new TensorwireError(
      value ? 'MISMATCH' : 'NOT_FOUND',
      `the server has no dense variable ${show(name)}`,
      { field: 'name', value: name },
    );
  };
}

/**
 * Fluid's send and recv operators, for one trainer. A step is: `recv`, `fetchBarrier`, compute, `send`, `sendBarrier`.
 * Gradients, barriers and notices are never retried once a byte of them has been sent.
 */
export class FluidTrainer {
  readonly #group: ServerGroup;
  readonly #dealer: BlockDealer;
  readonly #fields: EncodeOptions;
  readonly #gradientSuffix: string;

  /** `endpoints` are all the servers, in the order that the placement counts them. */
  constructor(endpoints: readonly string[], options: FluidTrainerOptions = {}) {
    this.#group = new ServerGroup(endpoints, options);
    const trainers = checkInteger('trainers', options.trainers ?? 1, 1);
    const trainerId = checkInteger('trainerId', options.trainerId ?? 0, 0, trainers - 1);
    this.#dealer = new BlockDealer(endpoints.length, options, options.placement);
    this.#fields = { trainerId, anyDtype: options.anyDtype };
    this.#gradientSuffix =
      checkBoolean('sync', options.sync ?? true) && trainers > 1 ? `.trainer_${trainerId}` : '';
  }

  get placement(): Placement {
    return this.#dealer.placement;
  }

  /** Sends each variable's blocks to their servers, all at once and by reference. A gradient is named `NAME@GRAD`. */
  async send(variables: NamedVariables, options: TrainerCallOptions = {}): Promise<void> {
    await this.#run(
      [...variableMap('variables', variables)].flatMap(([name, variable]) => this.#partsOf(name, variable)),
      options,
      false,
    );
  }

  /** Sends each variable whole to every server. */
  async broadcast(variables: NamedVariables, options: TrainerCallOptions = {}): Promise<void> {
    const parts = [...variableMap('variables', variables)].flatMap(([name, variable]) =>
      this.#toAll('SendVariable', () => encodeFluid(name, variable, this.#fields)),
    );
    await this.#run(parts, options, false);
  }

  /** Fetches each parameter's blocks straight into its tensor. With `noBarrier` it does not wait for the step to end. */
  async recv(
    tensors: Readonly<Record<string, TensorLike>> | ReadonlyMap<string, TensorLike>,
    options: TrainerCallOptions & { readonly noBarrier?: boolean } = {},
  ): Promise<void> {
    checkObject('options', options);
    const [method, suffix] = options.noBarrier
      ? ['GetVariableNoBarrier', WITHOUT_BARRIER]
      : ['GetVariable', ''];
    const parts = [...variableMap('tensors', tensors)].flatMap(([name, tensor]) => {
      if (tensor.kind !== 'dense') throw invalid(name, tensor, 'a parameter is received into a dense tensor');
      return this.#dealer.blocksOf(name, tensor.shape).map((block) => ({
        server: block.server,
        method,
        encode: () => encodeFluid(block.name + suffix, undefined, { ...this.#fields, outName: block.name }),
        reply: tensorReader(block.name),
        into: rowsOf(tensor, block),
      }));
    });
    await this.#run(parts, options, true);
  }

  /** Rows of a placed embedding table, in the order of `ids`. It does not wait for the step to end. */
  async prefetch(table: string, ids: Keys, options: TrainerCallOptions = {}): Promise<Tensor> {
    checkObject('options', options);
    const device = this.#group.deviceFor(options);
    const words = await withHostCopies([ids], ([onHost]) => keyWords(onHost).slice());
    const all = new BigInt64Array(words.buffer, words.byteOffset, words.length / 2);
    const blocks = this.#dealer.blocksOf(table);
    const shares = splitIds(all, blocks);
    const fetched: Tensor[] = [];
    // With no ids at all, the first block is still asked, for the dtype and the width.
    const asked = blocks
      .map((block, index) => ({ ...block, ...shares[index] }))
      .filter(({ indexes }, index) => indexes?.length || (index === 0 && all.length === 0));
    const parts = asked.map(({ server, name, rebased = all }) => ({
      server,
      method: 'PrefetchVariable',
      encode: () =>
        encodeFluid(`${name}@IDS`, Tensor.wrap(rebased, [rebased.length, 1]), {
          outName: `${name}@ROWS`,
          tableName: name,
        }),
      reply: tensorReader(name),
    }));
    try {
      const results = await this.#run(parts, { ...options, device: 'cpu' }, true, (tensor) =>
        fetched.push(tensor),
      );
      const places = asked.map(({ indexes = [] }) => indexes);
      return await movedTo(assembled(results, places, all.length), device, options.signal);
    } finally {
      for (const tensor of fetched) tensor.dispose();
    }
  }

  /** Says that this step's gradients have all been sent. Await `send` first. */
  sendBarrier(options: TrainerCallOptions = {}): Promise<void> {
    return this.#signal('SendVariable', SEND_BARRIER, options);
  }

  /** Says that this step's parameters have all been fetched. */
  fetchBarrier(options: TrainerCallOptions = {}): Promise<void> {
    return this.#signal('GetVariable', FETCH_BARRIER, options);
  }

  /** Says that this trainer is done, so that the others go on without it. */
  complete(options: TrainerCallOptions = {}): Promise<void> {
    return this.#signal('SendVariable', COMPLETE, options);
  }

  /** Has every server save its blocks in a directory of this name. */
  checkpoint(directory: string, options: TrainerCallOptions = {}): Promise<void> {
    return this.#signal('CheckpointNotify', CHECKPOINT, options, directory);
  }

  close(): void {
    this.#group.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #partsOf(name: string, variable: Variable): Part[] {
    if (variable.kind === 'nccl-id')
      throw invalid(name, variable, 'an NCCL id has no rows to split; broadcast it');
    const suffix = name.endsWith(GRADIENT) ? this.#gradientSuffix : '';
    const part = (server: number, encode: Part['encode']): Part => ({
      server,
      method: 'SendVariable',
      encode,
      reply: voidReader,
    });
    if (variable.kind === 'dense') {
      return this.#dealer.blocksOf(name, variable.shape).map((block) => {
        const rows = rowsOf(variable, block);
        return part(block.server, () => encodeFluid(block.name + suffix, rows, this.#fields));
      });
    }
    variable.check();
    const blocks = this.#dealer.blocksOf(name, [Number(variable.height), ...variable.values.shape.slice(1)]);
    return splitIds(variable.rows, blocks).map(({ indexes, rebased }, index) => {
      const { server = 0, name: blockName = name, rows = 0 } = blocks[index] ?? {};
      return part(server, () =>
        encodeRowSelection(blockName + suffix, variable.values, indexes, rebased, BigInt(rows), this.#fields),
      );
    });
  }

  #toAll(method: string, encode: Part['encode']): Part[] {
    return this.#group.callers.map((_, server) => ({
      server,
      method,
      encode,
      reply: method === 'GetVariable' ? fluidReader(false) : voidReader,
    }));
  }

  /** Paddle's own barriers name no trainer. Ours do, which its servers ignore and ours use to notice a repeat. */
  async #signal(method: string, name: string, options: TrainerCallOptions, outName?: string): Promise<void> {
    await this.#run(
      this.#toAll(method, () => encodeFluid(name, undefined, { ...this.#fields, outName })),
      options,
      false,
    );
  }

  /** Every part is encoded before any is sent, so that a bad variable does not leave a step half sent. */
  async #run<T>(
    parts: readonly Part<T>[],
    options: TrainerCallOptions,
    reads: boolean,
    onResult?: (result: T) => void,
  ): Promise<T[]> {
    checkObject('options', options);
    const encoded: (Part<T> & EncodedVariable)[] = [];
    try {
      for (const part of parts) encoded.push({ ...part, ...part.encode() });
      return await allParts(
        encoded,
        options.signal,
        reads,
        async ({ server, method, message, attachment, reply, into }, signal) => {
          const request = {
            method: { service: FLUID_SERVICE, method },
            message,
            attachment,
            reply: protobufOnly(reply),
            into,
          };
          const result = await this.#group.at(server).call(method, () => request, {
            ...options,
            signal,
            repeatable: reads,
            backupRequestMs: Infinity,
          });
          onResult?.(result);
          return result;
        },
      );
    } finally {
      for (const { attachment } of encoded) attachment.dispose();
    }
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
    const [given, wanted] = [
      typeText(tensor.dtype, tensor.shape),
      typeText(dtype, [places[index]?.length ?? 0, ...shape.slice(1)]),
    ];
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
