import { asBuffer } from '../core/buffer/bytes.js';
import { IOBuf } from '../core/buffer/iobuf.js';
import { appendElements } from '../core/device/span.js';
import { arrayClass, elementSize } from '../core/tensor/dtype.js';
import type { Shape } from '../core/tensor/shape.js';
import { Tensor } from '../core/tensor/tensor.js';
import type { Variable } from '../core/tensor/variable.js';
import { nameFromPath, type Contents } from './entry.js';
import { cannotHold, onlyVariable, plainTensor } from './format-limits.js';
import { npyHeaderBytes, readNpyHeader, type NpyHeader } from './npy-header.js';
import type { Cursor, Source } from './source.js';

/** Elements as unsigned words, so that moving them keeps every bit of a NaN. */
function wordsOf({ bytes, dtype }: Tensor): Uint8Array | Uint16Array | Uint32Array {
  const size = elementSize(dtype);
  if (size === 1) return bytes;
  const Words = size === 2 ? Uint16Array : Uint32Array;
  return new Words(bytes.buffer as ArrayBuffer, bytes.byteOffset, bytes.length / Words.BYTES_PER_ELEMENT);
}

/** A row-major copy of a tensor whose memory is column-major. */
function transposed(columns: Tensor, shape: Shape): Tensor {
  const rows = Tensor.allocate(columns, columns.byteLength, 'any');
  const [from, to] = [wordsOf(columns), wordsOf(rows)];
  const words = from.length / columns.size;
  let next = 0;
  const copyAxis = (axis: number, start: number, stride: number): void => {
    const size = shape[axis] ?? 1;
    for (let index = 0, at = start; index < size; index++, at += stride) {
      if (axis < shape.length - 1) copyAxis(axis + 1, at, stride * size);
      else for (let word = 0; word < words; word++) to[next++] = from[at + word] ?? 0;
    }
  };
  copyAxis(0, 0, words);
  return rows;
}

function swapBytes({ bytes, dtype }: Tensor): void {
  // The two halves of a complex number keep their places.
  const size = arrayClass(dtype).BYTES_PER_ELEMENT;
  if (size === 2) asBuffer(bytes).swap16();
  else if (size === 4) asBuffer(bytes).swap32();
  else if (size === 8) asBuffer(bytes).swap64();
}

/** The elements at the cursor, as a little-endian, row-major tensor. Fortran order needs room for two meanwhile. */
export async function readNpyElements(cursor: Cursor, header: NpyHeader): Promise<Tensor> {
  const { shape, byteLength } = header;
  const tensor = await cursor.readTensor('the array', header);
  if (header.bigEndian) swapBytes(tensor);
  if (!header.fortranOrder || shape.length < 2 || byteLength === 0) return tensor;
  try {
    return transposed(tensor, shape);
  } finally {
    tensor.dispose();
  }
}

export async function readNpy(source: Source): Promise<Contents> {
  const cursor = source.at(0);
  const header = await readNpyHeader(cursor);
  const { dtype, shape, byteLength } = header;
  const read = (): Promise<Tensor> => readNpyElements(source.at(cursor.offset), header);
  return { entries: [{ name: nameFromPath(source.path), dtype, shape, byteLength, read }] };
}

export function writeNpy(variables: ReadonlyMap<string, Variable>): IOBuf {
  const [name, variable] = onlyVariable('.npy', variables);
  const { dtype, shape, elements } = plainTensor('.npy', name, variable);
  const header = npyHeaderBytes(dtype, shape);
  if (header === undefined) throw cannotHold('.npy', name, `is ${dtype}`);
  return appendElements(new IOBuf().appendRef(header), elements);
}
