// Layouts: how a service's own message describes the tensors in its attachment and in its fields.
import { checkChoice, checkObject, entriesOf, isList } from '../../core/checks.js';
import { fieldError, limitError, type ErrorCode } from '../../core/errors.js';
import { DTYPE_NAMES, dtypeNamed } from '../../core/tensor/dtype.js';
import type { Lod } from '../../core/tensor/lod.js';
import { byteLengthOf, MAX_RANK, typeText } from '../../core/tensor/shape.js';
import { Tensor, type TensorLike, type TensorSpec } from '../../core/tensor/tensor.js';

/** A list of integers in any form that a decoded message may have. */
export type Integers = ArrayLike<number | bigint>;

/** The names of the integer formats that a length prefix can have. */
const PREFIXES = ['u32le', 'u32be', 'u64le', 'u64be'] as const;
/** The format of a length prefix: an unsigned integer of 32 or 64 bits, little-endian or big-endian. */
type LengthPrefix = (typeof PREFIXES)[number];

/** Describes one tensor for a layout. Pass the peer's values as they are, since every one is checked. */
export interface TensorDescription {
  /** The tensor's key in `tensors`. The default is its index. */
  readonly name?: string | undefined;
  /** The name of the tensor's dtype. An unknown or undefined one refuses the message. */
  readonly dtype: string | undefined;
  /** The size of each dimension. A first size of `null` stands for as many rows as there are bytes for. */
  readonly shape: ArrayLike<number | bigint | null>;
  /** The offsets that divide the rows into sequences. The default is none. */
  readonly lod?: readonly Integers[] | undefined;
  /** The size in bytes that the message claims, if it has one. It must agree with the dtype and the shape. */
  readonly byteLength?: number | bigint | undefined;
  /** Where the tensor starts in the attachment, in bytes. By default it follows the part before it, with no padding. */
  readonly offset?: number | bigint | undefined;
  /** Says that the tensor's size in bytes precedes it in the attachment, as an integer of this format. */
  readonly lengthPrefix?: LengthPrefix | undefined;
  /**
   * The field that holds the tensor in place of the attachment. It is one of the layout's `fields`, with an index after
   * each list and a key after each map, as in `'inputs.0.data'` or `['inputs', 0, 'data']`.
   */
  readonly field?: string | readonly (string | number | bigint | boolean)[] | undefined;
  /** @internal For a field whose bytes its codec goes on to parse: they stay off the call's device. */
  readonly device?: 'cpu' | undefined;
}

/** Bytes of an attachment that hold nothing. They are zeros when sent, and are ignored when received. */
export interface Padding {
  /** The number of bytes to skip. */
  readonly padding: number | bigint;
}

/** Tensors whose rows alternate in the attachment, as in an array of C structs. */
export interface Interleaved {
  /** The parts of each record, in order: one row of every tensor, and any padding. */
  readonly interleave: Iterable<TensorDescription | Padding>;
}

/** The request that a reply answers, for the reply's layout to take its shapes from. */
export interface LayoutRequest {
  /** The request's message, as the server decoded it or as the client's caller gave it. */
  readonly message: Record<string, unknown>;
  /** The tensors that came with the request, by name. */
  readonly tensors: ReadonlyMap<string, Tensor>;
}

/** Lists the tensors and the padding that a decoded message describes, in order. Throw an `rpcError` to refuse it. */
export type Describe<M> = (
  message: M,
  request?: LayoutRequest,
) => Iterable<TensorDescription | Padding | Interleaved>;

/** A layout in its long form, for one that also needs `annotate` or `fields`. */
export interface LayoutObject<M, Input = M> {
  /** Lists the tensors that a decoded message describes, in order. */
  readonly describe: Describe<M>;
  /** Returns the message's fields that describe these tensors, so that a sender need not fill them in. */
  readonly annotate?: ((tensors: ReadonlyMap<string, Tensor>) => Partial<Input>) | undefined;
  /** The fields that hold tensors, as in `'inputs.data'`. They are not decoded, and read as empty in the message. */
  readonly fields?: readonly string[] | undefined;
  /** @internal A list that `annotate` fills, which then describes exactly those tensors, back to back. Empty, it describes none. */
  readonly list?: string;
}

/** Says how a message describes its tensors, so that they can be validated and read straight into place. */
export type Layout<M, Input = M> = Describe<M> | LayoutObject<M, Input>;

/** Tensors by name, in a Map or an object. The tensors of an array are named by their indexes. */
export type Tensors =
  ReadonlyMap<string, TensorLike> | Readonly<Record<string, TensorLike>> | readonly TensorLike[];

export function tensorMap(field: string, tensors: Tensors): Map<string, Tensor> {
  const entries = isList(tensors) ? Object.entries(tensors) : entriesOf(field, tensors);
  const named = new Map<string, Tensor>();
  for (const entry of entries) named.set(entry[0] as string, Tensor.from(entry[1] as TensorLike));
  return named;
}

/** A tensor's description once it has been validated. */
export interface CheckedTensor extends TensorSpec {
  /** The tensor's name. */
  readonly name: string;
  /** The size of the elements, in bytes. */
  readonly byteLength: number;
  /** The format of the size that precedes the tensor in the attachment, if one does. */
  readonly lengthPrefix: LengthPrefix | undefined;
  /** @internal */
  readonly device?: 'cpu' | undefined;
}

/** A bigint as a number, if that loses nothing. */
export function exact(value: unknown): unknown {
  if (typeof value !== 'bigint') return value;
  const number = Number(value);
  return Number.isSafeInteger(number) ? number : value;
}

/** `lod` has been checked, and takes the place of the description's. */
export function checkDescription(
  description: TensorDescription,
  name: string,
  lod: Lod,
  code: ErrorCode,
): CheckedTensor {
  const { dtype: given, shape: dims, byteLength: claimed, lengthPrefix } = description;
  const dtype = dtypeNamed(given);
  if (dtype === undefined)
    throw fieldError(code, 'dtype', given, `it must be one of ${DTYPE_NAMES.join(', ')}`);
  checkObject('shape', dims);
  if (dims.length > MAX_RANK) throw limitError('shape.length', dims.length, MAX_RANK);
  const shape: number[] = [];
  for (let axis = 0; axis < dims.length; axis++) shape.push(exact(dims[axis]) as number);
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
