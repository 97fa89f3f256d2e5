// Layouts: how a service's own message describes the tensors in its attachment.
import { asBuffer } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { checkChoice, checkObject, invalid } from '../../core/checks.js';
import { appendElements } from '../../core/device/span.js';
import {
  asError,
  fieldError,
  inContext,
  limitError,
  TensorwireError,
  type ErrorCode,
} from '../../core/errors.js';
import { DTYPE_NAMES, type DType } from '../../core/tensor/dtype.js';
import { checkLodSize, NO_LOD, offsetCount, type Lod } from '../../core/tensor/lod.js';
import { byteLengthOf, MAX_RANK, sameShape, typeText } from '../../core/tensor/shape.js';
import { Tensor, type TensorLike, type TensorSpec } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import type { Fills, Placer } from './filling.js';
import { MESSAGE_LIMITS } from './limits.js';
import { atOnce, HEAP_COST, Meter, type Paced } from './meter.js';
import { newLevel, pushOffset, sealLod } from './paced-lod.js';

type Integers = ArrayLike<number | bigint>;

const PREFIXES = ['u32le', 'u32be', 'u64le', 'u64be'] as const;
type LengthPrefix = (typeof PREFIXES)[number];

/** One tensor in an attachment. Pass the peer's values as they are: every one is checked. */
export interface TensorDescription {
  /** Its index among the tensors, unless set. */
  readonly name?: string | undefined;
  readonly dtype: string | undefined;
  readonly shape: Integers;
  readonly lod?: readonly Integers[] | undefined;
  /** The size that the message claims, which must be what dtype and shape make. */
  readonly byteLength?: number | bigint | undefined;
  /** Where it starts in the attachment, if not right after what precedes it. The bytes between are padding. */
  readonly offset?: number | bigint | undefined;
  /** Its size in bytes precedes it in the attachment, as an integer of this kind. */
  readonly lengthPrefix?: LengthPrefix | undefined;
}

/** Bytes that hold nothing: zeros when sent, and ignored when received. */
export interface Padding {
  readonly padding: number | bigint;
}

/** From a decoded message to all that its attachment holds, in order. Throw to refuse the message. */
export type Describe<M> = (message: M) => Iterable<TensorDescription | Padding>;

/** `annotate` gives the message's fields that describe these tensors, so that a sender need not fill them in. */
export type Layout<M, Input = M> =
  | Describe<M>
  | {
      readonly describe: Describe<M>;
      readonly annotate: (tensors: ReadonlyMap<string, Tensor>) => Partial<Input>;
    };

/** By name. An array's tensors are named by their indexes. */
export type Tensors =
  ReadonlyMap<string, TensorLike> | Readonly<Record<string, TensorLike>> | readonly TensorLike[];

export function tensorMap(field: string, tensors: Tensors): Map<string, Tensor> {
  checkObject(field, tensors);
  const entries =
    tensors instanceof Map
      ? [...(tensors as ReadonlyMap<string, TensorLike>)]
      : Object.entries(tensors as Record<string, TensorLike>);
  return new Map(entries.map(([name, tensor]) => [name, Tensor.from(tensor)]));
}

const MAX_PARTS = MESSAGE_LIMITS.maxTensors;
/** The work of checking a part, in a meter's steps. */
const PART_STEPS = 16;

export interface CheckedTensor extends TensorSpec {
  readonly name: string;
  readonly byteLength: number;
  readonly lengthPrefix: LengthPrefix | undefined;
}

/** A number is padding. */
type Part = CheckedTensor | number;

const exact = (value: unknown): unknown =>
  typeof value === 'bigint' && Number.isSafeInteger(Number(value)) ? Number(value) : value;
const prefixSize = (prefix: LengthPrefix | undefined): number =>
  prefix ? Number(prefix.slice(1, 3)) / 8 : 0;

function checkSize(code: ErrorCode, field: string, given: unknown, least = 0): number {
  const value = exact(given);
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= least) return value;
  throw fieldError(code, field, given, `it must be an integer of ${least} or more`, least);
}

/** A checked copy. */
function* lodOf(levels: readonly Integers[], code: ErrorCode, meter: Meter): Paced<Lod> {
  checkLodSize(levels.length, offsetCount(levels));
  const lod = levels.map(newLevel);
  for (const [level, offsets] of levels.entries()) {
    for (let index = 0; index < offsets.length; index++) {
      pushOffset(lod[level] as number[], exact(offsets[index]) as number, meter);
      if (meter.due()) yield;
    }
  }
  return yield* sealLod(lod, code, meter);
}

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
  return { name, dtype, shape, lod, byteLength, lengthPrefix };
}

/** What is not ours came from the user's code. The field tells a server to log it, and to keep its text from the client. */
function layoutError(context: string, thrown: unknown, code: ErrorCode): TensorwireError {
  return inContext(
    context,
    asError(thrown, code),
    thrown instanceof TensorwireError ? {} : { field: 'layout' },
  );
}

/** The fields with which a sender's message describes these tensors. */
export function annotationOf<M>(
  layout: Exclude<Layout<M>, Describe<M>>,
  tensors: ReadonlyMap<string, Tensor>,
): Partial<M> {
  try {
    return layout.annotate(tensors);
  } catch (thrown) {
    throw layoutError('the layout', thrown, 'INVALID_ARGUMENT');
  }
}

/** Runs the layout and checks all that it says, before anything is allocated. */
function* partsOf<M>(
  layout: Layout<M, unknown>,
  message: M,
  code: ErrorCode,
  meter: Meter,
): Paced<{ parts: Part[]; size: number }> {
  const parts: Part[] = [];
  const names = new Set<string>();
  let size = 0;
  let context = 'the layout';
  try {
    for (const part of (typeof layout === 'function' ? layout : layout.describe)(message)) {
      if (meter.due(PART_STEPS)) yield;
      if (parts.length >= MAX_PARTS)
        throw limitError('the number of tensors and paddings', parts.length + 1, MAX_PARTS);
      if ('padding' in part) {
        const padding = checkSize(code, 'padding', part.padding);
        parts.push(padding);
        size += padding;
        continue;
      }
      const name = part.name ?? String(names.size);
      context = `tensor ${show(name)}`;
      if (names.has(name)) throw fieldError(code, 'name', name, 'it comes twice');
      names.add(name);
      const lod =
        part.lod?.length === 0 || part.lod === undefined ? NO_LOD : yield* lodOf(part.lod, code, meter);
      const tensor = checkDescription(part, name, lod, code);
      meter.holdObjects(2 * HEAP_COST.collection + 8 * tensor.shape.length);
      meter.work(tensor.shape.length);
      meter.lookUp(name, names.size);
      const start = part.offset === undefined ? size : checkSize(code, 'offset', part.offset, size);
      if (start > size) parts.push(start - size);
      parts.push(tensor);
      size = start + prefixSize(tensor.lengthPrefix) + tensor.byteLength;
      context = 'the layout';
    }
  } catch (thrown) {
    throw layoutError(context, thrown, code);
  }
  return { parts, size };
}

function prefixOf({ lengthPrefix, byteLength }: CheckedTensor): Buffer {
  const bytes = asBuffer(
    new Uint8Array(BigUint64Array.of(BigInt(byteLength)).buffer, 0, prefixSize(lengthPrefix)),
  );
  return lengthPrefix?.endsWith('be') ? bytes.reverse() : bytes;
}

export function* readDescribed<M>(
  layout: Layout<M, unknown>,
  message: M,
  placer: Placer,
): Fills<Map<string, Tensor>> {
  const { parts, size } = yield* partsOf(layout, message, 'BAD_VARIABLE', placer.meter);
  if (size !== placer.remaining)
    throw fieldError(
      'BAD_VARIABLE',
      'attachment_size',
      placer.remaining,
      `the message describes ${size} bytes`,
      size,
    );
  placer.expectDestinations(parts.flatMap((part) => (typeof part === 'number' ? [] : [part.name])));
  const tensors = new Map<string, Tensor>();
  for (const part of parts) {
    if (typeof part === 'number') {
      yield* placer.skip(part);
      continue;
    }
    if (part.lengthPrefix) {
      const found = Buffer.alloc(prefixSize(part.lengthPrefix));
      yield found;
      if (!found.equals(prefixOf(part))) {
        const length = BigInt(
          `0x${(part.lengthPrefix.endsWith('le') ? found.reverse() : found).toString('hex')}`,
        );
        const rule = `${typeText(part.dtype, part.shape)} takes ${part.byteLength} bytes`;
        throw fieldError(
          'BAD_VARIABLE',
          `the length before tensor ${show(part.name)}`,
          length,
          rule,
          part.byteLength,
        );
      }
    }
    const tensor = placer.tensor(`tensor ${show(part.name)}`, part, part.byteLength, part.name);
    tensors.set(part.name, tensor);
    placer.meter.lookUp(part.name, tensors.size);
    yield tensor.elements;
  }
  return tensors;
}

/** The attachment that the message describes, with each tensor by reference. Throws unless the two agree. */
export function writeDescribed<M>(
  layout: Layout<M, unknown>,
  message: M,
  tensors: ReadonlyMap<string, Tensor>,
): IOBuf {
  const { parts, size } = atOnce(partsOf(layout, message, 'INVALID_ARGUMENT', new Meter()));
  if (size >= 2 ** 31) throw limitError('attachment_size', size, 2 ** 31 - 1);
  const unsent = new Set(tensors.keys());
  const out = new IOBuf();
  try {
    for (const part of parts) {
      if (typeof part === 'number') {
        out.resize(out.length + part);
        continue;
      }
      const tensor = tensors.get(part.name);
      const field = `tensors[${show(part.name)}]`;
      const wanted = typeText(part.dtype, part.shape);
      if (tensor?.dtype !== part.dtype || !sameShape(tensor.shape, part.shape)) {
        throw fieldError(
          'MISMATCH',
          field,
          tensor && typeText(tensor.dtype, tensor.shape),
          `the message describes ${wanted}`,
          wanted,
        );
      }
      if (tensor.lod.length > 0 && JSON.stringify(tensor.lod) !== JSON.stringify(part.lod)) {
        throw fieldError(
          'MISMATCH',
          `${field}.lod`,
          tensor.lod,
          'the message does not describe it, so it would be lost',
        );
      }
      if (part.lengthPrefix) out.appendCopy(prefixOf(part));
      appendElements(out, tensor.elements);
      unsent.delete(part.name);
    }
    const [extra] = unsent;
    if (extra !== undefined)
      throw invalid('tensors', extra, 'the message does not describe a tensor of that name');
    return out;
  } catch (thrown) {
    out.dispose();
    throw thrown;
  }
}
