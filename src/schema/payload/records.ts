// Interleaved records: one row of each tensor after another. Both directions copy, since a tensor's rows are contiguous.
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { allocate, countCopy, free } from '../../core/buffer/pool.js';
import type { Tensor } from '../../core/tensor/tensor.js';
import type { Fills, Placer } from './filling.js';
import type { Records, TensorPart } from './layout-parts.js';
import { PIECE } from './paced-fields.js';

/** Up to this many bytes, a loop beats making a view. */
const SHORT_ROW = 48;

interface Column {
  readonly tensor: Tensor;
  /** Where its row is in a record. */
  readonly start: number;
  readonly width: number;
}

/** Tensors with no bytes are given to `tensorFor` too, but make no column. */
function measure(
  { columns: parts }: Records,
  tensorFor: (part: TensorPart) => Tensor,
): { columns: Column[]; rows: number; size: number } {
  const columns: Column[] = [];
  let [rows, size] = [0, 0];
  for (const part of parts) {
    if (typeof part === 'number') {
      size += part;
      continue;
    }
    const tensor = tensorFor(part);
    rows = tensor.shape[0] ?? 0;
    if (tensor.byteLength === 0) continue;
    columns.push({ tensor, start: size, width: tensor.byteLength / rows });
    size += tensor.byteLength / rows;
  }
  return { columns, rows, size };
}

/** Copies `rows` rows of `width` bytes, which start a stride apart. */
function copyRows(
  from: Uint8Array,
  fromStride: number,
  to: Uint8Array,
  toStride: number,
  width: number,
  rows: number,
): void {
  for (let row = 0, source = 0, target = 0; row < rows; row++, source += fromStride, target += toStride) {
    if (width > SHORT_ROW) to.set(from.subarray(source, source + width), target);
    else for (let at = 0; at < width; at++) to[target + at] = from[source + at] ?? 0;
  }
  countCopy(width * rows);
}

/** `hostOf` gives the host memory that was placed for a tensor. */
export function* readRecords(
  records: Records,
  hostOf: (part: TensorPart) => Tensor,
  placer: Placer,
): Fills<void> {
  const { columns, rows, size } = measure(records, hostOf);
  if (rows * size === 0) return;
  const { meter } = placer;
  if (size > PIECE) {
    // Rows this long are worth reading into place one by one.
    for (let row = 0; row < rows; row++) {
      let end = 0;
      for (const { tensor, start, width } of columns) {
        yield* placer.skip(start - end);
        yield tensor.bytes.subarray(row * width, (row + 1) * width);
        end = start + width;
        if (meter.due(4)) yield;
      }
      yield* placer.skip(size - end);
    }
    return;
  }
  const batch = Math.min(rows, Math.floor(PIECE / size));
  const buffer = new Uint8Array(batch * size);
  for (let row = 0; row < rows; row += batch) {
    const count = Math.min(batch, rows - row);
    yield buffer.subarray(0, count * size);
    for (const { tensor, start, width } of columns) {
      copyRows(buffer.subarray(start), size, tensor.bytes.subarray(row * width), width, width, count);
      if (meter.due(4 + ((count * width) >> 4))) yield;
    }
  }
}

export function appendRecords(out: IOBuf, records: Records, tensorFor: (part: TensorPart) => Tensor): void {
  const { columns, rows, size } = measure(records, tensorFor);
  const padded = records.columns.some((part) => typeof part === 'number');
  const bytes = allocate(rows * size, padded ? 'zero' : 'any');
  try {
    for (const { tensor, start, width } of columns)
      copyRows(tensor.bytes, width, bytes.subarray(start), size, width, rows);
    out.appendRef(bytes);
  } finally {
    free(bytes);
  }
}
