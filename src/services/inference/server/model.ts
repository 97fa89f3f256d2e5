// A function with a signature. It knows no protocol, so that any service can put one behind its methods.
import { isGeneratorFunction } from 'node:util/types';
import {
  checkBoolean,
  checkFunction,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../../../core/checks.js';
import type { DType } from '../../../core/tensor/dtype.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { show } from '../../../core/text.js';
import { GrpcStatus } from '../../../protocol/status.js';
import { grpcError } from '../../../rpc/message-options.js';
import { refusing } from '../../../rpc/server/signatures.js';
import {
  checkSignature,
  checkTensors,
  expectDeclared,
  type Signature,
  type TensorSignature,
  type TensorSignatures,
} from '../../../schema/signature.js';
import type { BytesTensor } from '../bytes-tensor.js';
import { ELEMENT_TYPES } from '../datatypes.js';
import { checkParameters, type Parameter, type Parameters } from '../messages.js';
import { valuesOf, type Value, type Values } from '../values.js';
import { Batcher, batchSizeOf, type Batching, type Job, type Result } from './batcher.js';

/** The class of tensor that holds a declared dtype. */
type ValueOf<D> =
  ('bytes' extends D ? BytesTensor : never) | ([D] extends ['bytes'] ? never : Tensor<D & DType>);

/** The value that `run` gets for a declared input, which may be undefined if that is optional. */
type InputOf<T extends TensorSignature> =
  ValueOf<T['dtype']> | (true extends T['optional' & keyof T] ? undefined : never);

/** What a model's `run` is told beside its inputs. */
export interface RunContext {
  /** The request's parameters. Only requests whose parameters are the same share a batch. */
  readonly parameters: Parameters;
  /** The request's id. It is empty if the request has none, and for a batch of several. */
  readonly id: string;
  /** The names of the outputs that are wanted. `run` may leave the others out. */
  readonly outputs: readonly string[];
  /** Fires once no client is waiting for the result. */
  readonly signal: AbortSignal;
  /** An object to fill with parameters for the reply. */
  readonly replyParameters: Record<string, Parameter>;
}

/** A model for `InferenceServer.addModel`: its declared inputs and outputs, and the function that runs it. */
export interface ModelDefinition<Inputs extends TensorSignatures = TensorSignatures> extends Signature {
  /** The inputs that the model takes, by name. A request that does not fit them is refused before `run`. */
  readonly inputs: Inputs;
  /** The model's version. The default is `1`. A request that names no version gets the highest. */
  readonly version?: string;
  /** Joins requests along their first dimension, which must be -1 in every input and output. It is off by default. */
  readonly batching?: Batching;
  /** Whether `run` returns an iterable of any number of replies. The default is true only for a generator function. */
  readonly decoupled?: boolean;
  /**
   * Computes the outputs, by name, from inputs that fit the signature. The outputs are sent from their own memory, so
   * leave them unchanged. The inputs are yours, except that a batched model must leave them as they are.
   */
  run(
    inputs: { readonly [Name in keyof Inputs]: InputOf<Inputs[Name]> },
    context: RunContext,
  ): Values | Promise<Values> | AsyncIterable<Values> | Iterable<Values>;
}

/** No `outputs` means all. */
export type RunOptions = Partial<Omit<Job, 'inputs'>>;

function checkPathPart(field: string, value: unknown): string {
  const text = checkText(field, value);
  if (/^(?!\.\.?$)[^/\\\0]+$/.test(text)) return text;
  throw invalid(field, value, 'it is one part of a URL, so it cannot be empty or have a slash');
}

function checkBatching(batching: Batching, { inputs, outputs }: Signature): Batching {
  checkObject('batching', batching);
  const { maxBatchSize, maxWaitMs } = batching;
  if (!Number.isFinite(maxWaitMs) || maxWaitMs < 0)
    throw invalid('batching.maxWaitMs', maxWaitMs, 'it must be a number of milliseconds, 0 or more', 0);
  for (const [name, { shape }] of [...Object.entries(inputs), ...Object.entries(outputs)])
    if (shape[0] !== -1)
      throw invalid(
        `the shape of ${show(name)}`,
        shape,
        'with batching it must start with -1, which is the batch',
      );
  return { maxBatchSize: checkInteger('batching.maxBatchSize', maxBatchSize, 1, 2 ** 31 - 1), maxWaitMs };
}

/** @internal A request that does not fit the signature gets an error that is meant for its client, with 1003. */
export class Model {
  readonly name: string;
  readonly version: string;
  readonly signature: Signature;
  readonly batching: Batching | undefined;
  readonly decoupled: boolean;
  readonly #run: (inputs: Readonly<Record<string, Value>>, context: RunContext) => unknown;
  readonly #batcher: Batcher | undefined;

  constructor(name: string, definition: ModelDefinition) {
    this.name = checkPathPart('name', name);
    checkObject('the model', definition);
    const { version = '1', batching, run } = definition as Omit<ModelDefinition, 'run'> & { run: unknown };
    checkFunction('run', run);
    this.version = checkPathPart('version', version);
    this.signature = checkSignature('', definition, ELEMENT_TYPES);
    this.decoupled = checkBoolean('decoupled', definition.decoupled ?? isGeneratorFunction(run));
    if (batching && this.decoupled) throw invalid('batching', batching, 'a decoupled model cannot have it');
    this.batching = batching === undefined ? undefined : checkBatching(batching, this.signature);
    this.#run = definition.run.bind(definition);
    this.#batcher = this.batching && new Batcher(this.batching, this.#runOnce.bind(this));
  }

  async infer(inputs: ReadonlyMap<string, Value>, options: RunOptions = {}): Promise<Result> {
    if (this.decoupled)
      throw grpcError(
        GrpcStatus.UNIMPLEMENTED,
        `model ${show(this.name)} is decoupled, so it must be called over a stream`,
      );
    const job = this.#admit(inputs, options);
    const { batching } = this;
    if (!batching || !this.#batcher) return this.#runOnce(job);
    const rows = refusing(() => batchSizeOf(inputs, batching));
    return this.#batcher.add(job, rows);
  }

  /** For a decoupled model, any of whose replies may lack any output. */
  async *replies(inputs: ReadonlyMap<string, Value>, options: RunOptions = {}): AsyncGenerator<Result> {
    const job = this.#admit(inputs, options);
    const context = contextOf(job);
    for await (const given of (await this.#run(
      Object.fromEntries(inputs),
      context,
    )) as AsyncIterable<unknown>)
      yield this.#resultOf(given, context, []);
  }

  #admit(inputs: ReadonlyMap<string, Value>, options: RunOptions): Job {
    const { signature } = this;
    const { outputs = [], parameters = {}, id = '', signal = new AbortController().signal } = options;
    refusing(() => {
      checkTensors(signature, 'inputs', inputs);
      for (const name of outputs) expectDeclared(signature, 'outputs', name);
    });
    return {
      inputs,
      outputs: outputs.length > 0 ? outputs : Object.keys(signature.outputs),
      parameters,
      id,
      signal,
    };
  }

  async #runOnce(job: Job): Promise<Result> {
    const context = contextOf(job);
    return this.#resultOf(await this.#run(Object.fromEntries(job.inputs), context), context, job.outputs);
  }

  #resultOf(given: unknown, context: RunContext, needed: readonly string[]): Result {
    const outputs = valuesOf('outputs', given, this.signature, context.outputs);
    checkTensors(this.signature, 'outputs', outputs, needed);
    return { outputs, parameters: checkParameters('replyParameters', context.replyParameters) };
  }
}

const contextOf = ({ parameters, id, outputs, signal }: Job): RunContext => ({
  parameters,
  id,
  outputs,
  signal,
  replyParameters: {},
});
