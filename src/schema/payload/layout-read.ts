// Receives what a layout describes: first the tensors in the message's fields, and then the attachment.
import { countCopy } from '../../core/buffer/pool.js';
import { fieldError, type TensorwireError } from '../../core/errors.js';
import { arrayClass } from '../../core/tensor/dtype.js';
import { typeText } from '../../core/tensor/shape.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import { show } from '../../core/text.js';
import type { Message } from '../plan.js';
import type { Run } from './field-scanner.js';
import type { Fills, Placer } from './filling.js';
import { Parts, prefixOf, prefixSize, setRows, type BoundLayout, type TensorPart } from './layout-parts.js';
import type { CheckedTensor } from './layout.js';
import type { Meter, Paced } from './meter.js';
import { copyInto, PIECE } from './paced-fields.js';
import type { AnsweredRequest } from './raw.js';
import { readRecords } from './records.js';
import {
  leafOf,
  pathText,
  takeValues,
  valueAt,
  type FieldPath,
  type Leaf,
  type Taken,
  type Values,
} from './tensor-fields.js';

const CODE = 'BAD_VARIABLE';

/** A decoded message, with handles for these runs in its tensor fields. */
export interface Scanned {
  readonly message: Message;
  readonly runs: readonly Run[];
  readonly attachmentSize: number;
}

/** A field's elements: runs of bytes, or else what its varints were decoded to. */
interface Contents {
  readonly part: TensorPart;
  readonly runs: readonly Run[];
  readonly values: Values;
}

function sizeError(field: string, size: number, fixedBytes: number, rowBytes: number): TensorwireError {
  const rows = `${fixedBytes > 0 ? `${fixedBytes} bytes and ` : ''}whole rows of ${rowBytes}`;
  return fieldError(
    CODE,
    field,
    size,
    `the message describes ${rowBytes > 0 ? rows : fixedBytes} bytes`,
    rowBytes || fixedBytes,
  );
}

/** How many rows make up `size`, or undefined if no number of them does. */
function rowsIn(size: number, fixedBytes: number, rowBytes: number): number | undefined {
  const rows = size === fixedBytes ? 0 : (size - fixedBytes) / rowBytes;
  return Number.isInteger(rows) && rows >= 0 ? rows : undefined;
}

function* runsOf(
  { handleSize }: Leaf,
  handles: ArrayBufferView,
  all: readonly Run[],
  meter: Meter,
): Paced<Run[]> {
  const view = new DataView(handles.buffer, handles.byteOffset, handles.byteLength);
  const runs: Run[] = [];
  for (let at = 0; at < view.byteLength; at += handleSize) {
    runs.push(all[view.getUint32(at, true)] as Run);
    if (meter.due()) yield;
  }
  return runs;
}

/** Finds each tensor's elements and checks their size. Every field that has elements must be some tensor's. */
function* matchFields(
  parts: Parts,
  { message, runs: all }: Scanned,
  taken: Taken,
  meter: Meter,
): Paced<Contents[]> {
  const found: Contents[] = [];
  const used = new Set<unknown>();
  for (const part of parts.tensors.values()) {
    const { path, spec, open } = part;
    if (path === undefined) continue;
    if (meter.due(4 * path.length)) yield;
    const [leaf, empty] = [leafOf(path), valueAt(message, path)];
    if (used.has(empty)) throw fieldError(CODE, 'field', pathText(path), 'two tensors are described in it');
    if (taken.has(empty)) used.add(empty);
    const values = taken.get(empty)?.values ?? [];
    const hasHandles = taken.delete(empty) && leaf.handleSize > 0;
    const runs = hasHandles ? yield* runsOf(leaf, values as Uint8Array, all, meter) : [];
    const size = hasHandles
      ? runs.reduce((sum, run) => sum + run.byteLength, 0)
      : values.length * arrayClass(spec.dtype).BYTES_PER_ELEMENT;
    const [fixedBytes, rowBytes] = open ? [0, spec.byteLength] : [spec.byteLength, 0];
    const rows = rowsIn(size, fixedBytes, rowBytes);
    if (rows === undefined) throw sizeError(`the size of ${pathText(path)}`, size, fixedBytes, rowBytes);
    if (open) setRows(part, rows, CODE);
    found.push({ part, runs, values: hasHandles ? [] : values });
  }
  for (const { leaf } of taken.values())
    throw fieldError(CODE, 'field', leaf.name, 'it has elements, and the message describes no tensor there');
  return found;
}

function* copyValues(host: Tensor, values: Values, path: FieldPath, meter: Meter): Paced {
  let data = host.data as Record<number, unknown>;
  for (let index = 0; index < values.length; index++) {
    const given = values[index];
    const value = (data[index] = typeof given === 'boolean' ? Number(given) : given);
    if (data[index] !== value)
      throw fieldError(CODE, `${pathText(path)}[${index}]`, value, `it does not fit ${host.dtype}`);
    if (index % 16 > 0 || !meter.due()) continue;
    yield;
    data = host.data;
  }
}

function* readField({ part, runs, values }: Contents, placer: Placer): Fills<Tensor> {
  const { spec, path = [] } = part;
  const { meter } = placer;
  const [first] = runs;
  const filled = runs.length === 1 && first?.pooled ? first.bytes : undefined;
  // As an attachment is, bytes that have only been announced are charged once they have come.
  const missing = runs.reduce((sum, run) => sum + run.byteLength - run.bytes.length, 0);
  meter.holdBytes(spec.byteLength - missing);
  const { tensor, host } = placer.onHost(spec, spec.byteLength, spec.name, filled, spec.device);
  if (host.bytes === filled) return tensor;
  if (values.length > 0) yield* copyValues(host, values, path, meter);
  let at = 0;
  for (const { bytes } of runs) {
    for (let start = 0; start < bytes.length; start += PIECE)
      yield* copyInto(host.bytes, at + start, bytes.subarray(start, start + PIECE), meter);
    at += bytes.length;
  }
  countCopy(spec.byteLength - missing);
  if (missing > 0) yield* placer.fill(host, at);
  meter.holdBytes(missing);
  return tensor;
}

function* checkPrefix(spec: CheckedTensor): Fills<void> {
  const found = Buffer.alloc(prefixSize(spec));
  yield found;
  if (found.equals(prefixOf(spec))) return;
  const length = BigInt(`0x${(spec.lengthPrefix?.endsWith('le') ? found.reverse() : found).toString('hex')}`);
  const rule = `${typeText(spec.dtype, spec.shape)} takes ${spec.byteLength} bytes`;
  throw fieldError(CODE, `the length before tensor ${show(spec.name)}`, length, rule, spec.byteLength);
}

/** Leaves the message's tensor fields empty. */
export function* readDescribed(
  layout: BoundLayout,
  scanned: Scanned,
  request: AnsweredRequest | undefined,
  placer: Placer,
): Fills<Map<string, Tensor>> {
  const { meter } = placer;
  const { message, attachmentSize } = scanned;
  const { tree } = layout.fields;
  const taken: Taken | undefined = tree.size > 0 ? new Map() : undefined;
  if (taken) yield* takeValues(tree, message, taken, meter);
  const parts = yield* new Parts(layout, CODE, meter).describe(message, request);
  const fields = taken ? yield* matchFields(parts, scanned, taken, meter) : [];
  const rows = rowsIn(attachmentSize, parts.fixedBytes, parts.rowBytes);
  if (rows === undefined)
    throw sizeError('attachment_size', attachmentSize, parts.fixedBytes, parts.rowBytes);
  for (const part of parts.open) {
    setRows(part, rows, CODE);
    if (meter.due(16)) yield;
  }

  placer.expectDestinations(parts.tensors);

  const tensors = new Map<string, Tensor>();
  const keep = (name: string, tensor: Tensor): void => {
    meter.lookUp(name, tensors.set(name, tensor).size);
  };
  for (const contents of fields) {
    keep(contents.part.spec.name, yield* readField(contents, placer));
    if (meter.due()) yield;
  }

  placer.freeUndescribed();
  for (const part of parts.attachment) {
    if (typeof part === 'number') {
      yield* placer.skip(part);
    } else if ('columns' in part) {
      const hosts = new Map<TensorPart, Tensor>();
      for (const column of part.columns) {
        if (typeof column === 'number') continue;
        const { tensor, host } = placer.onHost(column.spec, column.spec.byteLength, column.spec.name);
        keep(column.spec.name, tensor);
        hosts.set(column, host);
        if (meter.due()) yield;
      }
      yield* readRecords(part, (column) => hosts.get(column) as Tensor, placer);
    } else {
      const { spec } = part;
      if (spec.lengthPrefix) yield* checkPrefix(spec);
      const tensor = placer.tensor('the size of a tensor', spec, spec.byteLength, spec.name);
      keep(spec.name, tensor);
      yield* placer.fill(tensor);
    }
  }
  if (fields.length === 0 || parts.attachment.length === 0) return tensors;
  // They were read in wire order, which need not be the layout's.
  for (const name of parts.tensors.keys()) {
    const tensor = tensors.get(name) as Tensor;
    tensors.delete(name);
    keep(name, tensor);
    if (meter.due()) yield;
  }
  return tensors;
}
