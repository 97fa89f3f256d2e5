// Paddle's tensor streams. They have no magic number, no name and no length; docs/files.md has the layout.
import { asBytes } from '../core/buffer/bytes.js';
import type { IOBuf } from '../core/buffer/iobuf.js';
import { appendElements } from '../core/device/span.js';
import { ProtoReader } from '../core/protobuf/reader.js';
import { ProtoWriter } from '../core/protobuf/writer.js';
import { checkLod, checkLodSize, NO_LOD, offsetCount, type Lod } from '../core/tensor/lod.js';
import { dtypeOfPaddleCode, PADDLE_CODES } from '../core/tensor/paddle-dtype.js';
import { checkRowCount, checkRowRange, SelectedRows } from '../core/tensor/selected-rows.js';
import { byteLengthOf, MAX_RANK, type Shape } from '../core/tensor/shape.js';
import type { Tensor } from '../core/tensor/tensor.js';
import type { Description, TensorEntry } from './entry.js';
import { atOffset, fileError } from './errors.js';
import type { FileCursor, Source } from './source.js';

export type Unnamed = Omit<TensorEntry, 'name'>;
type Dense = Description & { read(): Promise<Tensor> };

/** A dtype, and at most 11 bytes for each dimension. */
const MAX_DESC_SIZE = 11 * (MAX_RANK + 1);

async function readVersion(cursor: FileCursor, field: string): Promise<void> {
  const { offset } = cursor;
  const version = (await cursor.read(field, 4)).readUInt32LE();
  if (version !== 0) throw fileError(offset, field, `${field} is ${version}; it must be 0`, version, 0);
}

async function readCount(cursor: FileCursor, field: string): Promise<bigint> {
  return (await cursor.read(field, 8)).readBigUInt64LE();
}

/** Paddle's `TensorDesc`, which its programs have too. */
export function readDesc(reader: ProtoReader): { code: number; shape: Shape } {
  let code: number | undefined;
  const shape: number[] = [];
  while (reader.more) {
    const field = reader.field();
    if (field === 1) code = reader.int32();
    else if (field === 2) reader.repeated(() => shape.push(reader.safeInteger('dims')));
    else reader.skip();
  }
  return { code: reader.required('data_type', code), shape };
}

function parseDesc(bytes: Uint8Array): Description {
  const { code, shape } = readDesc(new ProtoReader('TensorDesc', bytes));
  const dtype = dtypeOfPaddleCode(code, 'BAD_FILE');
  return { dtype, shape, byteLength: byteLengthOf(dtype, shape, 'BAD_FILE', 'dims') };
}

/** Describes the tensor body at the cursor, and steps over its elements. */
async function scanBody(source: Source, cursor: FileCursor, lod: Lod): Promise<Dense> {
  await readVersion(cursor, "the tensor's version");
  const { offset } = cursor;
  const size = (await cursor.read('desc_size', 4)).readInt32LE();
  if (size < 0 || size > MAX_DESC_SIZE) {
    const problem = `desc_size is ${size}; it must be from 0 to ${MAX_DESC_SIZE}`;
    throw fileError(offset, 'desc_size', problem, size, MAX_DESC_SIZE);
  }
  const desc = await cursor.read('the description', size);
  const described = atOffset(offset + 4, 'the description', () => parseDesc(desc));
  const start = cursor.skip('the tensor', described.byteLength);
  return { ...described, read: () => source.at(start).readTensor('the tensor', described, lod) };
}

async function readLod(cursor: FileCursor): Promise<Lod> {
  const start = cursor.offset;
  const levels = Number(await readCount(cursor, 'the number of LoD levels'));
  const lod: number[][] = [];
  let total = 0;
  const checkSize = (): void => {
    checkLodSize(levels, total);
  };
  atOffset(start, 'the LoD', checkSize);
  while (lod.length < levels) {
    const { offset } = cursor;
    const size = cursor.expect('a LoD level', await readCount(cursor, "a LoD level's size"));
    if (size % 8 !== 0)
      throw fileError(offset, 'lod', `a LoD level's size is ${size}; it must be a multiple of 8`, size, 8);
    total += size / 8;
    atOffset(offset, 'the LoD', checkSize);
    lod.push(Array.from(new BigUint64Array((await cursor.read('a LoD level', size)).buffer), Number));
  }
  return atOffset(start, 'the LoD', () => checkLod(lod, 'BAD_FILE'));
}

export async function scanDense(source: Source, cursor: FileCursor): Promise<Unnamed> {
  await readVersion(cursor, 'the version');
  return scanBody(source, cursor, await readLod(cursor));
}

export async function scanSelectedRows(source: Source, cursor: FileCursor): Promise<Unnamed> {
  await readVersion(cursor, 'the version');
  const count = await readCount(cursor, 'the number of rows');
  const start = cursor.skip('the row ids', 8n * count);
  const height = BigInt.asIntN(64, await readCount(cursor, 'the height'));
  const body = await scanBody(source, cursor, NO_LOD);
  atOffset(start, 'the row ids', () => {
    checkRowCount(Number(count), body.shape, 'BAD_FILE');
  });
  const read = async (): Promise<SelectedRows> => {
    const rows = new BigInt64Array((await source.at(start).read('the row ids', 8n * count)).buffer);
    atOffset(start, 'the row ids', () => {
      checkRowRange(rows, height, 'BAD_FILE');
    });
    return new SelectedRows(await body.read(), rows, height);
  };
  return { ...body, read };
}

const writer = new ProtoWriter();

/** The bytes that Paddle writes for this variable, with its elements by reference. */
export function appendStream(out: IOBuf, variable: Tensor | SelectedRows): void {
  const { dtype, shape, lod, elements } = variable.kind === 'dense' ? variable : variable.values;
  out.appendCopy(Uint32Array.of(0));
  if (variable.kind === 'dense') {
    checkLodSize(lod.length, offsetCount(lod));
    out.appendCopy(BigUint64Array.of(BigInt(lod.length)));
    for (const level of lod) out.appendCopy(BigUint64Array.from([8 * level.length, ...level], BigInt));
  } else {
    variable.check();
    out.appendCopy(BigUint64Array.of(BigInt(variable.rows.length)));
    out.appendRef(asBytes('rows', variable.rows)).appendCopy(BigInt64Array.of(variable.height));
  }
  writer.begin().integer(1, PADDLE_CODES[dtype]);
  for (const size of shape) writer.integer(2, size);
  const desc = writer.finish();
  appendElements(out.appendCopy(Uint32Array.of(0, desc.length)).appendCopy(desc), elements);
}
