// Layouts: how a service's own message describes the tensors in its attachment and in its fields.
import { checkChoice, checkObject, entriesOf, isList } from '../../core/checks.js';
import { fieldError, limitError, type ErrorCode } from '../../core/errors.js';
import { DTYPE_NAMES, type DType } from '../../core/tensor/dtype.js';
import type { Lod } from '../../core/tensor/lod.js';
import { byteLengthOf, MAX_RANK, typeText } from '../../core/tensor/shape.js';
import { Tensor, type TensorLike, type TensorSpec } from '../../core/tensor/tensor.js';

export type Integers = ArrayLike<number | bigint>;

const PREFIXES = ['u32le', 'u32be', 'u64le', 'u64be'] as const;
type LengthPrefix = (typeof PREFIXES)[number];

/** One tensor. Pass the peer's values as they are: every one is checked. */
export interface TensorDescription {
  /** Its index among the tensors, unless set. */
  readonly name?: string | undefined;
  readonly dtype: string | undefined;
  /** A first size of `null` stands for as many rows as there are bytes for. No value of a peer's can be taken for it. */
  readonly shape: ArrayLike<number | bigint | null>;
  readonly lod?: readonly Integers[] | undefined;
  /** The size that the message claims, which must be what dtype and shape make. */
  readonly byteLength?: number | bigint | undefined;
  /** Where it starts in the attachment, if not right after what precedes it. The bytes between are padding. */
  readonly offset?: number | bigint | undefined;
  /** Its size in bytes precedes it in the attachment, as an integer of this kind. */
  readonly lengthPrefix?: LengthPrefix | undefined;
  /**
   * The field that holds it in place of the attachment: one of the layout's `fields`, with an index after each list and
   * a key after each map. Either `'inputs.0.data'` or `['inputs', 0, 'data']`.
   */
  readonly field?: string | readonly (string | number | bigint | boolean)[] | undefined;
  /** @internal For a field whose bytes its codec goes on to parse: they stay off the call's device. */
  readonly device?: 'cpu' | undefined;
}

/** Bytes that hold nothing: zeros when sent, and ignored when received. */
export interface Padding {
  readonly padding: number | bigint;
}

/** Records in the attachment, as in an array of C structs: each has one row of every tensor, and any padding. */
export interface Interleaved {
  readonly interleave: Iterable<TensorDescription | Padding>;
}

/** The request that a reply answers: on a server as it was received, and on a client as it was given. */
export interface LayoutRequest {
  readonly message: Record<string, unknown>;
  readonly tensors: ReadonlyMap<string, Tensor>;
}

/** From a decoded message to its tensors, and all else that its attachment holds, in order. Throw to refuse the message. */
export type Describe<M> = (
  message: M,
  request?: LayoutRequest,
) => Iterable<TensorDescription | Padding | Interleaved>;

export interface LayoutObject<M, Input = M> {
  readonly describe: Describe<M>;
  /** Gives the message's fields that describe these tensors, so that a sender need not fill them in. */
  readonly annotate?: ((tensors: ReadonlyMap<string, Tensor>) => Partial<Input>) | undefined;
  /** The fields that hold tensors, as in `'inputs.data'`. They are not decoded, and read as empty. */
  readonly fields?: readonly string[] | undefined;
}

export type Layout<M, Input = M> = Describe<M> | LayoutObject<M, Input>;

/** By name. An array's tensors are named by their indexes. */
export type Tensors =
  ReadonlyMap<string, TensorLike> | Readonly<Record<string, TensorLike>> | readonly TensorLike[];

export function tensorMap(field: string, tensors: Tensors): Map<string, Tensor> {
  const entries = (isList(tensors) ? Object.entries(tensors) : entriesOf(field, tensors)) as [
    string,
    TensorLike,
  ][];
  return new Map(entries.map(([name, tensor]) => [name, Tensor.from(tensor)]));
}

export interface CheckedTensor extends TensorSpec {
  readonly name: string;
  readonly byteLength: number;
  readonly lengthPrefix: LengthPrefix | undefined;
  readonly device?: 'cpu' | undefined;
}

/** A bigint as a number, if that loses nothing. */
export const exact = (value: unknown): unknown =>
  typeof value === 'bigint' && Number.isSafeInteger(Number(value)) ? Number(value) : value;

/** `lod` has been checked, and takes the place of the description's. */
export function checkDescription(
  description: TensorDescription,
  name: string,
  lod: Lod,
  code: ErrorCode,
): CheckedTensor {
  const { dtype: given, shape: dims, byteLength: claimed, lengthPrefix } = description;
  if (!DTYPE_NAMES.includes(given as DType))
    throw fieldError(code, 'dtype', given, `it must be one of ${DTYPE_NAMES.join(', ')}`);
  checkObject('shape', dims);
  if (dims.length > MAX_RANK) throw limitError('shape.length', dims.length, MAX_RANK);
  const dtype = given as DType;
  const shape = Array.from(dims, exact) as number[];
  const byteLength = byteLengthOf(dtype, shape, code);
  if (claimed !== undefined && exact(claimed) !== byteLength) {
    throw fieldError(
      code,
      'byteLength',
      claimed,
      `${typeText(dtype, shape)} takes ${byteLength} bytes`,
      byteLength,
    );
  }
  if (lengthPrefix !== undefined) checkChoice('lengthPrefix', lengthPrefix, PREFIXES);
  return { name, dtype, shape, lod, byteLength, lengthPrefix, device: description.device };
}
