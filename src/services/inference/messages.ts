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

/** An integer is received as a number if that is exact, and otherwise as a bigint. */
export type Parameter = string | boolean | number | bigint;
export type Parameters = Readonly<Record<string, Parameter>>;

/** A tensor whose elements are in a region of shared memory. */
export interface InRegion extends TensorType {
  readonly parameters: Parameters;
}

/** A request to a model, or a reply of one. */
export interface Inference {
  readonly model: string;
  readonly version: string;
  readonly id: string;
  readonly parameters: Parameters;
  /** A request's inputs, or a reply's outputs. */
  readonly tensors: Map<string, Value>;
  readonly inRegion?: ReadonlyMap<string, InRegion>;
  /** In a request, the outputs that it asks for, each with its parameters. None means all. */
  readonly chosen?: ReadonlyMap<string, Parameters>;
  /** In a stream, why the request of this id has failed. */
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

/** A model, as the calls that describe one name it. */
export interface ModelName {
  readonly name: string;
  readonly version: string;
}

export interface ServerMetadata {
  readonly name: string;
  readonly version: string;
  readonly extensions: readonly string[];
}

export interface ListedModel extends ModelName {
  /** `READY` for one that can be called. */
  readonly state: string;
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
