// A server's models, and what the protocol says about them.
import { invalid } from '../../../core/checks.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { suggestion } from '../../../core/suggest.js';
import { show } from '../../../core/text.js';
import { GrpcStatus } from '../../../protocol/status.js';
import { grpcError, rpcError } from '../../../rpc/message-options.js';
import type { TensorSignature, TensorSignatures } from '../../../schema/signature.js';
import { datatypeOf } from '../datatypes.js';
import {
  REGION,
  WANTS_BINARY,
  WANTS_EMPTY_FINAL,
  type Inference,
  type ListedModel,
  type ModelMetadataResponse,
  type ModelName,
} from '../messages.js';
import type { Result } from './batcher.js';
import type { Model, RunOptions } from './model.js';

export const PLATFORM = 'tensorwire';

const notFound = (text: string): Error =>
  Object.assign(rpcError(RpcCode.ENOMETHOD, text), { grpcStatus: GrpcStatus.NOT_FOUND });

export const noSharedMemory = (): Error =>
  grpcError(GrpcStatus.UNIMPLEMENTED, "this server does not read its clients' regions of shared memory");

/** Throws for what only Triton does with a request, since ignoring that would give a wrong answer. */
export function runOptionsOf(
  { parameters, id, inRegion, chosen = new Map() }: Inference,
  signal: AbortSignal,
): RunOptions {
  const asks = (parameter: string): boolean => [...chosen.values()].some((own) => parameter in own);
  if (inRegion?.size || asks(REGION)) throw noSharedMemory();
  if (asks('classification'))
    throw grpcError(GrpcStatus.UNIMPLEMENTED, 'this server does not classify outputs');
  // These two say how the reply travels, and must not keep requests out of one batch.
  const own = Object.entries(parameters).filter(
    ([name]) => name !== WANTS_BINARY && name !== WANTS_EMPTY_FINAL,
  );
  return { parameters: Object.fromEntries(own), id, outputs: [...chosen.keys()], signal };
}

export const replyOf = (
  { name, version }: ModelName,
  id: string,
  { outputs, parameters }: Result,
): Inference => ({
  model: name,
  version,
  id,
  parameters,
  tensors: outputs,
});

export class Repository {
  /** By name, with the highest version last. */
  readonly #models = new Map<string, Model[]>();

  add(model: Model): void {
    const versions = this.#models.get(model.name) ?? [];
    if (this.find(model))
      throw invalid('version', model.version, `model ${show(model.name)} has that one already`);
    versions.push(model);
    this.#models.set(
      model.name,
      versions.sort((a, b) => a.version.localeCompare(b.version, 'en', { numeric: true })),
    );
  }

  /** An empty version is all of them. */
  remove({ name, version }: ModelName): boolean {
    const versions = this.#models.get(name) ?? [];
    const kept = versions.filter((each) => version !== '' && each.version !== version);
    if (kept.length > 0) this.#models.set(name, kept);
    else this.#models.delete(name);
    return kept.length < versions.length;
  }

  find({ name, version }: ModelName): Model | undefined {
    return this.#models.get(name)?.findLast((each) => version === '' || each.version === version);
  }

  /** Throws if there is none. */
  get({ name, version }: ModelName): Model {
    const model = this.find({ name, version });
    if (model) return model;
    if (this.#models.has(name))
      throw notFound(
        `model ${show(name)} has no version ${show(version)}, only ${show(this.#versionsOf(name))}`,
      );
    throw notFound(`there is no model ${show(name)}; ${suggestion(name, [...this.#models.keys()])}`);
  }

  async infer(request: Inference, signal: AbortSignal): Promise<Inference> {
    const model = this.get({ name: request.model, version: request.version });
    return replyOf(model, request.id, await model.infer(request.tensors, runOptionsOf(request, signal)));
  }

  index(): ListedModel[] {
    return [...this.#models.values()]
      .flat()
      .map(({ name, version }) => ({ name, version, state: 'READY', reason: '' }));
  }

  metadata(wanted: ModelName): ModelMetadataResponse {
    const { name, signature } = this.get(wanted);
    const listOf = (tensors: TensorSignatures): ModelMetadataResponse['inputs'] =>
      Object.entries(tensors).map(([key, { dtype, shape }]) => ({
        name: key,
        datatype: datatypeOf(key, dtype),
        shape,
      }));
    const versions = wanted.version ? [wanted.version] : this.#versionsOf(name);
    return {
      name,
      versions,
      platform: PLATFORM,
      inputs: listOf(signature.inputs),
      outputs: listOf(signature.outputs),
    };
  }

  /** Triton's `ModelConfig`. */
  config(wanted: ModelName): object {
    const { name, signature, batching, decoupled } = this.get(wanted);
    const entryOf = ([key, { dtype, shape }]: [string, TensorSignature]): object => ({
      name: key,
      data_type: `TYPE_${dtype === 'bytes' ? 'STRING' : datatypeOf(key, dtype)}`,
      dims: shape.slice(batching ? 1 : 0),
    });
    return {
      name,
      platform: PLATFORM,
      backend: PLATFORM,
      max_batch_size: batching?.maxBatchSize ?? 0,
      input: Object.entries(signature.inputs).map((entry) => ({
        ...entryOf(entry),
        optional: entry[1].optional,
      })),
      output: Object.entries(signature.outputs).map(entryOf),
      dynamic_batching: batching && { max_queue_delay_microseconds: Math.round(1000 * batching.maxWaitMs) },
      model_transaction_policy: { decoupled },
    };
  }

  #versionsOf(name: string): string[] {
    return (this.#models.get(name) ?? []).map(({ version }) => version);
  }
}
