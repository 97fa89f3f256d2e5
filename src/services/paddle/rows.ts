import { DeviceSpan } from '../../core/device/span.js';
import { rowBytesOf } from '../../core/tensor/shape.js';
import { Tensor } from '../../core/tensor/tensor.js';

/** Copies row `slots[i]` of `from` to row `i` of `to`. Rows are `rowBytes` long, and keep every bit. */
export function gatherRows(from: Uint8Array, slots: Uint32Array, rowBytes: number, to: Uint8Array): void {
  // A view for each row costs more than copying a short one a word at a time.
  if (rowBytes > 256 || (rowBytes | from.byteOffset | to.byteOffset) % 4 !== 0) {
    for (let index = 0; index < slots.length; index++) {
      const start = (slots[index] ?? 0) * rowBytes;
      to.set(from.subarray(start, start + rowBytes), index * rowBytes);
    }
    return;
  }
  const [source, target] = [from, to].map(
    ({ buffer, byteOffset, length }) => new Int32Array(buffer, byteOffset, length / 4),
  ) as [Int32Array, Int32Array];
  const words = rowBytes / 4;
  for (let index = 0, next = 0; index < slots.length; index++) {
    for (let at = (slots[index] ?? 0) * words, end = at + words; at < end; at++)
      target[next++] = source[at] ?? 0;
  }
}

/** A new tensor of these rows, on the table's device. */
export function selectRows(table: Tensor, slots: Uint32Array): Tensor {
  const { dtype, shape, device, elements } = table;
  const rowBytes = rowBytesOf(dtype, shape, 'UNSUPPORTED');
  const rows = Tensor.zeros(dtype, [slots.length, ...shape.slice(1)], { device });
  const target = rows.elements;
  if (elements instanceof DeviceSpan && target instanceof DeviceSpan) {
    for (const [index, slot] of slots.entries())
      target
        .subarray(index * rowBytes)
        .queueCopyOf(elements.subarray(slot * rowBytes, (slot + 1) * rowBytes));
  } else {
    gatherRows(table.bytes, slots, rowBytes, rows.bytes);
  }
  return rows;
}

/** As `gatherRows`, by way of the host. */
export async function gatherToGpu(
  from: Uint8Array,
  slots: Uint32Array,
  to: Tensor,
  signal?: AbortSignal,
): Promise<void> {
  const rows = Tensor.allocate(to, to.byteLength, 'any');
  try {
    gatherRows(from, slots, to.byteLength / (slots.length || 1), rows.bytes);
    await to.copyFrom(rows, { signal });
  } finally {
    rows.dispose();
  }
}
