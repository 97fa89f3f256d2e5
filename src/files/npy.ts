import { asBuffer } from '../core/buffer/bytes.js';
import { arrayClass } from '../core/tensor/dtype.js';
import { Tensor } from '../core/tensor/tensor.js';
import { nameFromPath, type Contents, type Dense, type ElementReader } from './entry.js';
import { fileError } from './errors.js';
import { cannotHold, onlyVariable, plainTensor } from './format-limits.js';
import { sizeOf, type Section, type Storables } from './layout.js';
import { npyHeaderBytes, readNpyHeader, type NpyHeader } from './npy-header.js';
import { storedAt, type Source } from './source.js';

/** Unsigned words, so that moving them keeps every bit of a NaN. */
function wordsOf(bytes: Uint8Array, size: number): Uint8Array | Uint16Array | Uint32Array {
  if (size === 1) return bytes;
  const Words = size === 2 ? Uint16Array : Uint32Array;
  return new Words(bytes.buffer as ArrayBuffer, bytes.byteOffset, bytes.length / Words.BYTES_PER_ELEMENT);
}

/** A row-major copy of a tensor whose memory is column-major. */
function transposed(columns: Tensor): Tensor {
  const { shape, byteLength, size: count } = columns;
  const rows = Tensor.allocate(columns, byteLength, 'any');
  const [from, to] = [wordsOf(columns.bytes, byteLength / count), wordsOf(rows.bytes, byteLength / count)];
  const words = from.length / count;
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

/** Reads the whole tensor when its first piece is asked for, and hands out copies of its pieces. */
function piecesOf(read: () => Promise<Tensor>): ElementReader {
  let tensor: Tensor | undefined;
  let at = 0;
  return {
    async fill(target) {
      const piece = (tensor ??= await read()).bytes.subarray(at, at + target.length);
      if (piece.length < target.length) {
        const problem = `${target.length} bytes were asked for, but the array ends after ${piece.length}`;
        throw fileError(at, 'the array', problem, target.length, piece.length);
      }
      target.set(piece);
      at += piece.length;
    },
    close() {
      tensor?.dispose();
      return Promise.resolve();
    },
  };
}

/** The stored array as a little-endian, row-major tensor. Fortran order needs room for two meanwhile. */
export function inOurOrder(stored: Dense, { bigEndian, fortranOrder }: NpyHeader): Dense {
  const byColumns = fortranOrder && stored.shape.length > 1 && stored.byteLength > 0;
  if (!bigEndian && !byColumns) return stored;
  const read = async (): Promise<Tensor> => {
    const tensor = await stored.read();
    if (bigEndian) swapBytes(tensor);
    if (!byColumns) return tensor;
    try {
      return transposed(tensor);
    } finally {
      tensor.dispose();
    }
  };
  return { ...stored, read, open: () => piecesOf(read) };
}

export async function readNpy(source: Source): Promise<Contents> {
  const cursor = source.at(0);
  const header = await readNpyHeader(cursor);
  const stored = storedAt(source, cursor.offset, 'the array', header);
  return { entries: [{ name: nameFromPath(source.path), ...inOurOrder(stored, header) }] };
}

export function npyLayout(variables: Storables): Section[] {
  const [name, variable] = onlyVariable('.npy', variables);
  const spec = plainTensor('.npy', name, variable);
  const lead = npyHeaderBytes(spec.dtype, spec.shape);
  if (lead === undefined) throw cannotHold('.npy', name, `is ${spec.dtype}`);
  return [{ lead, names: [name], byteLength: sizeOf(spec) }];
}
