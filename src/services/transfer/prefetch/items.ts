// An item as a pipe message: its tensors and typed arrays by reference, and the rest as JSON. In that JSON every array is
// `[tag, ...]`, so that nothing is lost and nothing can be mistaken for a tag.
import { types } from 'node:util';
import { isMap } from 'node:util/types';
import { asBuffer } from '../../../core/buffer/bytes.js';
import { invalid } from '../../../core/checks.js';
import { fieldError, limitError } from '../../../core/errors.js';
import { SelectedRows } from '../../../core/tensor/selected-rows.js';
import { Tensor } from '../../../core/tensor/tensor.js';

const MAX_DEPTH = 100;

function checkDepth(depth: number): number {
  if (depth > MAX_DEPTH) throw limitError("an item's nesting", depth, MAX_DEPTH);
  return depth + 1;
}

/** Adds the item's tensors to `tensors`, and returns the rest as a value for JSON. */
export function packItem(item: unknown, tensors: Tensor[], depth = 0): unknown {
  const pack = (value: unknown): unknown => packItem(value, tensors, checkDepth(depth));
  if (item === null || typeof item === 'string' || typeof item === 'boolean') return item;
  if (typeof item === 'number')
    return Number.isFinite(item) && !Object.is(item, -0)
      ? item
      : ['number', item === 0 ? '-0' : String(item)];
  if (typeof item === 'bigint') return ['bigint', String(item)];
  if (item === undefined) return ['undefined'];
  if (item instanceof Tensor) return ['tensor', tensors.push(item as Tensor) - 1];
  if (item instanceof SelectedRows) return ['rows', pack(item.values), pack(item.rows), pack(item.height)];
  if (types.isTypedArray(item))
    return [Buffer.isBuffer(item) ? 'buffer' : 'typed', tensors.push(Tensor.wrap(item)) - 1];
  if (Array.isArray(item)) return ['array', ...Array.from(item, pack)];
  if (isMap(item)) return ['map', ...[...item].flat().map(pack)];
  if (item instanceof Date) return ['date', pack(item.getTime())];
  if (typeof item === 'object' && [Object.prototype, null].includes(Object.getPrototypeOf(item) as object))
    return Object.fromEntries(Object.entries(item).map(([key, value]) => [key, pack(value)]));
  throw invalid(
    'an item',
    item,
    'it can hold tensors, typed arrays, plain objects, arrays, Maps, Dates and primitives',
  );
}

export function unpackItem(packed: unknown, tensors: readonly Tensor[], depth = 0): unknown {
  const unpack = (value: unknown): unknown => unpackItem(value, tensors, checkDepth(depth));
  if (typeof packed !== 'object' || packed === null) return packed;
  if (!Array.isArray(packed))
    return Object.fromEntries(Object.entries(packed).map(([key, value]) => [key, unpack(value)]));
  const [tag, ...parts] = packed as unknown[];
  const [first] = parts;
  const tensor = typeof first === 'number' ? tensors[first] : undefined;
  if (tag === 'undefined') return undefined;
  if (tag === 'number' && typeof first === 'string') return Number(first);
  if (tag === 'bigint' && typeof first === 'string' && /^-?\d{1,10000}$/.test(first)) return BigInt(first);
  if (tag === 'tensor' && tensor) return tensor;
  if (tag === 'typed' && tensor) return tensor.data;
  if (tag === 'buffer' && tensor) return asBuffer(tensor.bytes);
  const values = parts.map(unpack);
  if (tag === 'array') return values;
  if (tag === 'map')
    return new Map(
      values.flatMap((key, index) => (index % 2 === 0 ? [[key, values[index + 1]] as const] : [])),
    );
  if (tag === 'date' && typeof values[0] === 'number') return new Date(values[0]);
  if (tag === 'rows') return new SelectedRows(...(values as [Tensor, BigInt64Array, bigint]));
  throw fieldError('BAD_MESSAGE', "an item's tag", tag, 'it is unknown, or what follows it is wrong');
}

/** Disposes of the tensors in an item that `unpackItem` made. */
export function disposeItem(item: unknown): void {
  if (item instanceof Tensor || item instanceof SelectedRows) item.dispose();
  else if (isMap(item)) disposeItem([...item]);
  else if (typeof item === 'object' && item !== null && !ArrayBuffer.isView(item))
    Object.values(item).forEach(disposeItem);
}
