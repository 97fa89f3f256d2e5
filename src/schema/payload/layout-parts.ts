// Runs a layout and checks all that it says, before any tensor is placed or sent.
import { asBuffer } from '../../core/buffer/bytes.js';
import {
  asError,
  fieldError,
  inContext,
  limitError,
  TensorwireError,
  type ErrorCode,
} from '../../core/errors.js';
import { checkLodSize, NO_LOD, offsetCount, type Lod } from '../../core/tensor/lod.js';
import { MAX_RANK, rowBytesOf } from '../../core/tensor/shape.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import type { Field, Message, Plan } from '../plan.js';
import {
  checkDescription,
  exact,
  tensorMap,
  type CheckedTensor,
  type Describe,
  type Integers,
  type Interleaved,
  type Layout,
  type LayoutObject,
  type LayoutRequest,
  type TensorDescription,
  type Tensors,
} from './layout.js';
import { MESSAGE_LIMITS } from './limits.js';
import { HEAP_COST, type Meter, type Paced } from './meter.js';
import { newLevel, pushOffset, sealLod } from './paced-lod.js';
import type { AnsweredRequest } from './raw.js';
import { TensorFields, type FieldPath } from './tensor-fields.js';

export const MAX_PARTS = MESSAGE_LIMITS.maxTensors;
/** The work of checking a part, in a meter's steps. */
const PART_STEPS = 16;

/** A layout as one message type uses it. */
export interface BoundLayout {
  readonly describe: Describe<Message>;
  readonly annotate: LayoutObject<Message>['annotate'];
  readonly fields: TensorFields;
  readonly list: Field | undefined;
  /** Whether `Object.assign` copies a message whole: it would lose unknown fields, and make absent defaults present. */
  readonly isAssignable: (message: Message) => boolean;
}

/** Throws unless the layout's fields are the plan's, and can hold tensors. */
export function bindLayout(layout: Layout<Message>, plan: Plan): BoundLayout {
  const given = typeof layout === 'function' ? { describe: layout } : layout;
  const hasDefaults = plan.fields.some(({ absent }) => absent);
  return {
    describe: given.describe,
    annotate: given.annotate?.bind(given),
    fields: new TensorFields(plan, given.fields),
    list: given.list === undefined ? undefined : plan.byName.get(given.list),
    isAssignable: (message) =>
      !hasDefaults && !(plan.unknownKey in message) && !Object.hasOwn(message, '__proto__'),
  };
}

/** Most layouts never look at the request, so its tensors are converted only when they are asked for. */
class RequestView implements LayoutRequest {
  readonly message: Message;
  readonly #given: unknown;
  #tensors: Map<string, Tensor> | undefined;

  constructor({ message, tensors }: AnsweredRequest) {
    this.message = message as Message;
    this.#given = tensors;
  }

  get tensors(): Map<string, Tensor> {
    return (this.#tensors ??= tensorMap('request.tensors', (this.#given ?? []) as Tensors));
  }
}

export interface TensorPart {
  /** While `open` is set, it has one row. */
  spec: CheckedTensor;
  /** The description, if that leaves the number of rows to `setRows`. */
  readonly open: TensorDescription | undefined;
  readonly path: FieldPath | undefined;
}

export interface Records {
  /** A number is padding. The tensors have the same number of rows. */
  readonly columns: readonly (TensorPart | number)[];
}

/** What is not ours came from the user's code. The field tells a server to log it, and to keep its text from the client. */
export function layoutError(context: string, thrown: unknown, code: ErrorCode): TensorwireError {
  return inContext(
    context,
    asError(thrown, code),
    thrown instanceof TensorwireError ? {} : { field: 'layout' },
  );
}

export const prefixSize = ({ lengthPrefix }: CheckedTensor): number =>
  lengthPrefix ? Number(lengthPrefix.slice(1, 3)) / 8 : 0;

export function prefixOf(spec: CheckedTensor): Buffer {
  const bytes = asBuffer(
    new Uint8Array(BigUint64Array.of(BigInt(spec.byteLength)).buffer, 0, prefixSize(spec)),
  );
  return spec.lengthPrefix?.endsWith('be') ? bytes.reverse() : bytes;
}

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
      pushOffset(lod[level] as number[], exact(offsets[index]), meter);
      if (meter.due()) yield;
    }
  }
  return yield* sealLod(lod, code, meter);
}

export function setRows(part: TensorPart, rows: number, code: ErrorCode): void {
  const { name, lod, shape } = part.spec;
  try {
    part.spec = checkDescription(
      { ...part.spec, byteLength: part.open?.byteLength, shape: shape.with(0, rows) },
      name,
      lod,
      code,
    );
  } catch (thrown) {
    throw layoutError(`tensor ${show(name)}`, thrown, code);
  }
}

/** All that a layout says of one message. */
export class Parts {
  /** By name, in the layout's order. */
  readonly tensors = new Map<string, TensorPart>();
  /** In wire order. A number is padding. */
  readonly attachment: (TensorPart | Records | number)[] = [];
  /** The attachment takes `fixedBytes`, and `rowBytes` for each row of its open tensors, which all have as many. */
  fixedBytes = 0;
  rowBytes = 0;
  readonly open: TensorPart[] = [];
  readonly #layout: BoundLayout;
  readonly #code: ErrorCode;
  readonly #meter: Meter;
  #count = 0;
  /** The tensor that is being checked, for an error. */
  #name: string | undefined;

  constructor(layout: BoundLayout, code: ErrorCode, meter: Meter) {
    this.#layout = layout;
    this.#code = code;
    this.#meter = meter;
  }

  *describe(message: Message, request: AnsweredRequest | undefined): Paced<this> {
    const { describe } = this.#layout;
    try {
      for (const given of describe(message, request && new RequestView(request))) {
        if (this.#due()) yield;
        if ('padding' in given) this.#pad(checkSize(this.#code, 'padding', given.padding));
        else if ('interleave' in given) yield* this.#addRecords(given);
        else
          this.#addTensor(this.#check(given, given.lod?.length ? yield* this.#lodOf(given) : NO_LOD), given);
        this.#name = undefined;
      }
    } catch (thrown) {
      throw layoutError(
        this.#name === undefined ? 'the layout' : `tensor ${show(this.#name)}`,
        thrown,
        this.#code,
      );
    }
    return this;
  }

  #due(): boolean {
    if (++this.#count > MAX_PARTS)
      throw limitError('the number of tensors and paddings', this.#count, MAX_PARTS);
    return this.#meter.due(PART_STEPS);
  }

  #pad(size: number): void {
    if (size > 0) this.attachment.push(size);
    this.fixedBytes += size;
  }

  #nameOf(given: TensorDescription): string {
    return (this.#name = given.name ?? String(this.tensors.size));
  }

  #lodOf(given: TensorDescription): Paced<Lod> {
    this.#nameOf(given);
    return lodOf(given.lod ?? NO_LOD, this.#code, this.#meter);
  }

  #check(given: TensorDescription, lod: Lod): TensorPart {
    const code = this.#code;
    const meter = this.#meter;
    const name = this.#nameOf(given);
    if (this.tensors.has(name)) throw fieldError(code, 'name', name, 'it comes twice');
    const shape = given.shape as TensorDescription['shape'] | null | undefined;
    const open = shape?.[0] === null && shape.length <= MAX_RANK ? given : undefined;
    const sized = open
      ? { ...given, byteLength: undefined, shape: Array.from(given.shape).with(0, 1) }
      : given;
    const spec = checkDescription(sized, name, lod, code);
    const path =
      given.field === undefined ? undefined : this.#layout.fields.resolve(given.field, spec.dtype, code);
    meter.holdObjects(
      2 * HEAP_COST.collection + 8 * spec.shape.length + HEAP_COST.object * (path?.length ?? 0),
    );
    meter.work(spec.shape.length);
    meter.lookUp(name, this.tensors.size + 1);
    const part = { spec, open, path };
    this.tensors.set(name, part);
    return part;
  }

  #refuse(given: TensorDescription, keys: readonly (keyof TensorDescription)[], rule: string): void {
    const key = keys.find((each) => given[each] !== undefined);
    if (key !== undefined) throw fieldError(this.#code, key, given[key], rule);
  }

  #addTensor(part: TensorPart, given: TensorDescription): void {
    if (part.path) {
      this.#refuse(given, ['offset', 'lengthPrefix'], 'a tensor in a field cannot have one');
      return;
    }
    if (given.offset !== undefined) {
      if (this.open.length > 0)
        this.#refuse(given, ['offset'], 'it cannot follow a shape that starts with null');
      this.#pad(checkSize(this.#code, 'offset', given.offset, this.fixedBytes) - this.fixedBytes);
    }
    this.attachment.push(part);
    this.fixedBytes += prefixSize(part.spec);
    this.#addSize(part);
  }

  #addSize(part: TensorPart): void {
    if (part.open) this.open.push(part);
    if (part.open) this.rowBytes += part.spec.byteLength;
    else this.fixedBytes += part.spec.byteLength;
  }

  *#addRecords({ interleave }: Interleaved): Paced {
    const columns: (TensorPart | number)[] = [];
    let rows: number | null | undefined;
    let padding = 0;
    for (const given of interleave) {
      if (this.#due()) yield;
      if ('padding' in given) {
        const size = checkSize(this.#code, 'padding', given.padding);
        columns.push(size);
        padding += size;
        continue;
      }
      const part = this.#check(given, given.lod?.length ? yield* this.#lodOf(given) : NO_LOD);
      this.#refuse(given, ['offset', 'lengthPrefix', 'field'], 'an interleaved tensor cannot have one');
      const own = part.open ? null : part.spec.shape[0];
      if (rows === undefined) rows = own;
      if (own === undefined || own !== rows)
        throw fieldError(
          this.#code,
          'shape[0]',
          own,
          'interleaved tensors must have rows, and as many as each other',
          rows ?? undefined,
        );
      rowBytesOf(part.spec.dtype, part.spec.shape, this.#code);
      columns.push(part);
      this.#addSize(part);
      this.#name = undefined;
    }
    if (rows === undefined) throw fieldError(this.#code, 'interleave', columns, 'it must have a tensor');
    if (rows === null) this.rowBytes += padding;
    else this.fixedBytes += rows * padding;
    this.attachment.push({ columns });
  }
}
