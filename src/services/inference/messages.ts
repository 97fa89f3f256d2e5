// The protocol's messages as both ends hold them, whichever way they travel.
import { IOBuf } from '../../core/buffer/iobuf.js';
import { checkText, entriesOf, invalid } from '../../core/checks.js';
import { fieldError, limitError } from '../../core/errors.js';
import { byteLengthOf, MAX_RANK } from '../../core/tensor/shape.js';
import { Tensor } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import { exact, type Integers } from '../../schema/payload/layout.js';
import type { AnsweredRequest, Payload } from '../../schema/payload/raw.js';
import type { TensorType } from '../../schema/signature.js';
import { dtypeOf } from './datatypes.js';
import type { Value } from './values.js';

/** The value of one parameter. An integer is received as a number if that is exact, and otherwise as a bigint. */
export type Parameter = string | boolean | number | bigint;
/** Named values that go with an inference request or reply, beside its tensors. */
export type Parameters = Readonly<Record<string, Parameter>>;

/** A tensor whose elements are in a region of shared memory. */
export interface InRegion extends TensorType {
  readonly parameters: Parameters;
}

/** A request to a model or its reply, as an interceptor finds it in the message of a `ModelInfer` call. */
export interface Inference {
  /** The name of the model. */
  readonly model: string;
  /** The model's version. In a request, an empty one lets the server choose. */
  readonly version: string;
  /** The text that identifies the request. It is empty if there is none. */
  readonly id: string;
  /** The named values that go with the request or the reply. */
  readonly parameters: Parameters;
  /** A request's inputs or a reply's outputs, by name. */
  readonly tensors: Map<string, Value>;
  /** @internal */
  readonly inRegion?: ReadonlyMap<string, InRegion>;
  /** The outputs that a request asks for, each with its parameters. If there are none, it asks for all. */
  readonly chosen?: ReadonlyMap<string, Parameters>;
  /** In a stream's reply, why the request with this `id` failed. */
  readonly errorText?: string;
}

/** In one message or tensor. They become an object's properties, which cannot pause. */
export const MAX_PARAMETERS = 1024;
/** The parameter that names a tensor's region. */
export const REGION = 'shared_memory_region';
/** In a stream: whether a reply is its request's last, and whether to send a last one that has no tensors. */
export const IS_FINAL = 'triton_final_response';
export const WANTS_EMPTY_FINAL = 'triton_enable_empty_final_response';
/** Over REST: whether the outputs are binary, but for those whose own `binary_data` says otherwise. */
export const WANTS_BINARY = 'binary_data_output';
/** The user field with which a failed request ends its stream, and so has a status. */
export const FAILS_STREAM = 'triton_grpc_error';

/** Triton's reply does not always say that an output is in a region, so the request has to. */
export const askedInRegion = (request: AnsweredRequest | undefined, name: string): boolean =>
  (request?.message as Inference | undefined)?.chosen?.get(name)?.[REGION] !== undefined;

/** A checked copy. */
export function checkParameters(field: string, given: unknown = {}): Parameters {
  const entries = entriesOf(field, given).map(([key, value]): [string, Parameter] => {
    const name = checkText(field, key);
    if (typeof value === 'string') return [name, checkText(`${field}[${show(name)}]`, value)];
    const isInteger = typeof value === 'bigint' && value >= -(2n ** 63n) && value < 2n ** 64n;
    if (isInteger || typeof value === 'number' || typeof value === 'boolean') return [name, value];
    throw invalid(
      `${field}[${show(name)}]`,
      value,
      'it must be a string, a boolean, a number or a bigint of 64 bits',
    );
  });
  return Object.fromEntries(entries);
}

/** Checks what a peer says of a tensor. For strings, `byteLength` is their number. */
export function typeIn(
  owner: string,
  datatype: unknown,
  sizes: Integers,
): TensorType & { readonly byteLength: number } {
  const dtype = dtypeOf(owner, datatype);
  if (sizes.length > MAX_RANK) throw limitError(`the rank of ${owner}`, sizes.length, MAX_RANK);
  const shape = Array.from(sizes, exact) as number[];
  return {
    dtype,
    shape,
    byteLength: byteLengthOf(
      dtype === 'bytes' ? 'uint8' : dtype,
      shape,
      'BAD_VARIABLE',
      `the shape of ${owner}`,
    ),
  };
}

/** A Map compares very long keys one by one. */
const MAX_NAME = 4096;

/** Checks a name that a peer has given, which must not be among `others`. */
export function newName(field: string, name: unknown, others: { has(name: string): boolean }): string {
  if (typeof name !== 'string') throw fieldError('BAD_MESSAGE', field, name, 'it must be a string');
  if (name.length > MAX_NAME) throw limitError(`the length of ${field}`, name.length, MAX_NAME);
  if (others.has(name)) throw fieldError('BAD_MESSAGE', field, name, 'it comes twice');
  return name;
}

export function payloadWith(message: Inference): Payload<Inference> {
  const tensors = new Map<string, Tensor>();
  for (const [name, value] of message.tensors) if (value instanceof Tensor) tensors.set(name, value);
  return { message, attachment: new IOBuf(), tensors };
}

/** Identifies one version of a model. */
export interface ModelName {
  /** The model's name. */
  readonly name: string;
  /** The model's version. */
  readonly version: string;
}

/** What an inference server says about itself. */
export interface ServerMetadata {
  /** The name of the server's software. */
  readonly name: string;
  /** The version of the server's software. */
  readonly version: string;
  /** The protocol extensions that the server supports, such as `binary_tensor_data`. */
  readonly extensions: readonly string[];
}

/** One version of a model in a server's repository index. */
export interface ListedModel extends ModelName {
  /** The model's state, which is `READY` if it can be called. */
  readonly state: string;
  /** The server's explanation of the state, such as why loading failed. It is often empty. */
  readonly reason: string;
}

interface TensorMetadata {
  readonly name: string;
  readonly datatype: string;
  readonly shape: Integers;
}

export interface ModelMetadataResponse {
  readonly name: string;
  readonly versions: readonly string[];
  readonly platform: string;
  readonly inputs: readonly TensorMetadata[];
  readonly outputs: readonly TensorMetadata[];
}
