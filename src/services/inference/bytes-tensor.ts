import { inspect } from 'node:util';
import { isUint8Array } from 'node:util/types';
import { asBuffer } from '../../core/buffer/bytes.js';
import { plainBytes } from '../../core/buffer/pool.js';
import { checkText, invalid, isList } from '../../core/checks.js';
import { fieldError, limitError, type ErrorCode } from '../../core/errors.js';
import { byteLengthOf, MAX_RANK, type Shape } from '../../core/tensor/shape.js';
import { show } from '../../core/text.js';
import { HEAP_COST, type Meter, type Paced } from '../../schema/payload/meter.js';

/** A string, bytes, or arrays of them that nest as a tensor's dimensions do. */
export type Strings = string | Uint8Array | readonly Strings[];

const LENGTH_SIZE = 4;
const SHOWN = 8;

export const countOf = (shape: unknown, code: ErrorCode, field?: string): number =>
  byteLengthOf('uint8', shape, code, field);

/** A tensor whose elements are byte strings of any length, which the Open Inference Protocol calls BYTES. */
export class BytesTensor {
  /** Tells a tensor of strings from a `Tensor` of numbers. */
  readonly dtype = 'bytes';
  /** The size of each dimension, outermost first. */
  readonly shape: Shape;
  /** The bytes of each element, in row-major order. */
  readonly values: readonly Uint8Array[];

  /** @internal The shape has been checked. */
  constructor(values: readonly Uint8Array[], shape: Shape) {
    this.values = values;
    this.shape = Object.freeze(shape.slice());
  }

  /** Makes a tensor of strings, which become UTF-8, or of bytes, which are shared. The default shape follows the nesting. */
  static from(strings: Strings, shape?: Shape): BytesTensor {
    const nesting: number[] = [];
    for (let first: unknown = strings; Array.isArray(first); first = first[0])
      if (nesting.push(first.length) > MAX_RANK) throw limitError('shape.length', nesting.length, MAX_RANK);
    const values: Uint8Array[] = [];
    const add = (item: unknown, axis: number): void => {
      if (axis === nesting.length)
        values.push(isUint8Array(item) ? item : Buffer.from(checkText('an element', item)));
      else if (isList(item) && (item as unknown[]).length === nesting[axis])
        for (const each of item as unknown[]) add(each, axis + 1);
      else throw invalid('a row', item, `it must be an array of ${nesting[axis]}, as the first is`);
    };
    add(strings, 0);
    if (shape !== undefined && countOf(shape, 'INVALID_ARGUMENT') !== values.length)
      throw invalid('shape', shape, `there are ${values.length} elements`, values.length);
    return new BytesTensor(values, shape ?? nesting);
  }

  /** The number of strings, which is the product of the shape. */
  get size(): number {
    return this.values.length;
  }

  /** Decodes the elements as UTF-8, in row-major order. Invalid bytes become U+FFFD. */
  texts(): string[] {
    return this.values.map((value) => asBuffer(value).toString());
  }

  /** @internal */
  sliceRows(start: number, count: number): BytesTensor {
    const rest = this.shape.slice(1);
    const row = countOf(rest, 'INVALID_ARGUMENT');
    return new BytesTensor(this.values.slice(start * row, (start + count) * row), [count, ...rest]);
  }

  /** Formats the shape and the first few strings for reading. */
  toString(): string {
    const shown = this.values.slice(0, SHOWN).map((value) => show(asBuffer(value).toString('utf8', 0, 1024)));
    return `BytesTensor ${show(this.shape)} [${shown.join(', ')}${this.size > SHOWN ? ', ...' : ''}]`;
  }

  /** @internal */
  [inspect.custom](): string {
    return this.toString();
  }
}

/** The raw form, in which each element follows its length. */
export function joinStrings({ values }: BytesTensor): Uint8Array {
  const raw = asBuffer(plainBytes(values.reduce((sum, value) => sum + LENGTH_SIZE + value.length, 0)));
  let at = 0;
  for (const value of values) {
    raw.set(value, (at = raw.writeUInt32LE(value.length, at)));
    at += value.length;
  }
  return raw;
}

/** Reads the raw form. The elements are views of it, and none is made until every length has been checked. */
export function* splitStrings(
  owner: string,
  raw: Uint8Array,
  shape: Shape,
  meter: Meter,
): Paced<BytesTensor> {
  const count = countOf(shape, 'BAD_VARIABLE');
  const bytes = asBuffer(raw);
  const sizeError = (rule: string): Error =>
    fieldError('BAD_VARIABLE', `the size of ${owner}`, raw.length, rule);
  let at = 0;
  for (let index = 0; index < count; index++) {
    const left = raw.length - at - LENGTH_SIZE;
    if (left < 0) throw sizeError(`that holds ${index} strings, and the shape ${show(shape)} has ${count}`);
    const length = bytes.readUInt32LE(at);
    if (length > left)
      throw fieldError(
        'BAD_VARIABLE',
        `the length of string ${index} of ${owner}`,
        length,
        `only ${left} bytes remain`,
        left,
      );
    at += LENGTH_SIZE + length;
    if (meter.due()) yield;
  }
  if (at < raw.length) throw sizeError(`its ${count} strings take ${at} bytes`);
  meter.holdObjects(count * (HEAP_COST.typedArray + HEAP_COST.item));
  const values: Uint8Array[] = [];
  for (at = 0; values.length < count;) {
    const start = at + LENGTH_SIZE;
    values.push(raw.subarray(start, (at = start + bytes.readUInt32LE(at))));
    if (meter.due(2)) yield;
  }
  return new BytesTensor(values, shape);
}
