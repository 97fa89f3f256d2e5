// Paddle's tensor streams. They have no magic number, no name and no length; docs/files.md has the layout.
import { asBytes } from '../core/buffer/bytes.js';
import { ProtoReader } from '../core/protobuf/reader.js';
import { ProtoWriter } from '../core/protobuf/writer.js';
import { checkLod, checkLodSize, NO_LOD, offsetCount, type Lod } from '../core/tensor/lod.js';
import { dtypeOfPaddleCode, paddleCodeOf, paddleHas } from '../core/tensor/paddle-dtype.js';
import { checkRowCount, checkRowRange, SelectedRows } from '../core/tensor/selected-rows.js';
import { byteLengthOf, MAX_RANK, type Shape } from '../core/tensor/shape.js';
import type { TensorSpec } from '../core/tensor/tensor.js';
import type { FileCursor } from './cursor.js';
import type { Dense, Description, Unnamed } from './entry.js';
import { atOffset, fileError } from './errors.js';
import { cannotHold } from './format-limits.js';
import { sizeOf, type Section } from './layout.js';
import { storedAt, type Source } from './source.js';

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

function parseDesc(bytes: Uint8Array, lod: Lod): Description {
  const { code, shape } = readDesc(new ProtoReader('TensorDesc', bytes));
  const dtype = dtypeOfPaddleCode(code, 'BAD_FILE');
  return { dtype, shape, lod, byteLength: byteLengthOf(dtype, shape, 'BAD_FILE', 'dims') };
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
  const described = atOffset(offset + 4, 'the description', () => parseDesc(desc, lod));
  const start = cursor.skip('the tensor', described.byteLength);
  return storedAt(source, start, 'the tensor', described);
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
  return { ...body, kind: 'selected-rows', read };
}

const writer = new ProtoWriter();

function lodFields(lod: Lod): ArrayBufferView[] {
  checkLodSize(lod.length, offsetCount(lod));
  const levels = lod.map((level) => BigUint64Array.from([8 * level.length, ...level], BigInt));
  return [BigUint64Array.of(BigInt(lod.length)), ...levels];
}

function rowFields(selected: SelectedRows): ArrayBufferView[] {
  selected.check();
  return [BigUint64Array.of(BigInt(selected.rows.length)), selected.rows, BigInt64Array.of(selected.height)];
}

/** The stream that Paddle writes for this variable. */
export function streamSection(name: string, variable: TensorSpec | SelectedRows): Section {
  const [spec, fields] =
    variable instanceof SelectedRows
      ? [variable.values, rowFields(variable)]
      : [variable, lodFields(variable.lod)];
  if (!paddleHas(spec.dtype)) throw cannotHold('a Paddle tensor stream', name, `is ${spec.dtype}`);
  writer.begin().integer(1, paddleCodeOf(spec.dtype));
  for (const size of spec.shape) writer.integer(2, size);
  const desc = writer.finish();
  const parts = [Uint32Array.of(0), ...fields, Uint32Array.of(0, desc.length), desc];
  const lead = Buffer.concat(parts.map((part) => asBytes('stream', part)));
  return { lead, names: [name], byteLength: sizeOf(spec) };
}
