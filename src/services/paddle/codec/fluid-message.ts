// Fluid's VariableMessage. proto/fluid.proto has the same fields as a schema.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import { limitError } from '../../../core/errors.js';
import type { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import type { Lod } from '../../../core/tensor/lod.js';
import { MAX_RANK, type Shape } from '../../../core/tensor/shape.js';
import type { Meter, Paced } from '../../../schema/payload/meter.js';
import { copyOf, PIECE, readName, shortCopy, skipField } from '../../../schema/payload/paced-fields.js';
import { readLodLevel } from '../../../schema/payload/paced-lod.js';
import { badVariable } from './errors.js';

export const LOD_TENSOR = 0;
export const SELECTED_ROWS = 1;
export const NCCL_ID = 2;

export interface VariableMessage {
  varname: string;
  type: number;
  dataType: number;
  dims: Shape;
  lodLevel: number;
  lod: Lod;
  height: bigint;
  /** In Paddle 2.x, field 8 has the row ids. This is a copy of it. */
  inlineRows: Uint8Array;
  /** Fields 8 and 9, which have Fluid's elements and row ids over gRPC. They last until the reader yields a place. */
  serialized: Uint8Array;
  rows: Uint8Array;
  outVarname: string;
  profile: number;
  trainerId: number;
  /** Whether `trainerId` is on the wire even if it is 0. */
  namesTrainer: boolean;
  tableName: string;
}

const NONE: readonly never[] = [];

export function newVariableMessage(varname: string): VariableMessage {
  return {
    varname,
    type: LOD_TENSOR,
    dataType: 0,
    dims: NONE,
    lodLevel: 0,
    lod: NONE,
    height: 0n,
    inlineRows: NO_BYTES,
    serialized: NO_BYTES,
    rows: NO_BYTES,
    outVarname: '',
    profile: 0,
    trainerId: 0,
    namesTrainer: false,
    tableName: '',
  };
}

function readDims(reader: ProtoReader, dims: number[]): void {
  reader.repeated(() => {
    if (dims.push(reader.safeInteger('dims')) > MAX_RANK)
      throw limitError('dims.length', dims.length, MAX_RANK);
  });
}

/** For a field whose bytes belong in the attachment. Skipping them would lose them without a word. */
export function refuseInline(field: string, length: number): void {
  if (length === 0) return;
  throw badVariable(`the length of ${field}`, length, 'those bytes go in the attachment, if there is one', 0);
}

/** Bytes that outlast a pause. */
function lastingView(reader: ProtoReader, meter: Meter): Uint8Array {
  const bytes = reader.view();
  return bytes.length > PIECE ? bytes : shortCopy(bytes, meter);
}

/** Reads up to the reader's end. Its LoD is still to be sealed. */
export function* readVariableMessage(
  reader: ProtoReader,
  meter: Meter,
  rowsInline = false,
): Paced<VariableMessage> {
  const message = newVariableMessage('');
  let dims: number[] | undefined;
  let lod: number[][] | undefined;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) message.varname = readName(reader, meter, 'varname');
    else if (field === 2) message.type = reader.int32();
    else if (field === 3) message.dataType = reader.int32();
    else if (field === 4) readDims(reader, (message.dims = dims ??= []));
    else if (field === 5) message.lodLevel = reader.safeInteger('lod_level');
    else if (field === 6) yield* readLodLevel(reader, meter, (message.lod = lod ??= []));
    else if (field === 7) message.height = reader.int64();
    else if (field === 8 && rowsInline) message.inlineRows = yield* copyOf(reader.view(), meter);
    else if (field === 9 && rowsInline) refuseInline('rows', reader.view().length);
    else if (field === 8) message.serialized = lastingView(reader, meter);
    else if (field === 9) message.rows = lastingView(reader, meter);
    else if (field === 10) message.outVarname = readName(reader, meter, 'out_varname');
    else if (field === 11) message.profile = reader.safeInteger('profile');
    else if (field === 12) message.trainerId = reader.safeInteger('trainer_id');
    else if (field === 13) message.tableName = readName(reader, meter, 'table_name');
    else yield* skipField(reader, meter);
    message.namesTrainer ||= field === 12;
    if (meter.due()) yield;
  }
  return message;
}

const writer = new ProtoWriter();

/** As proto3 has it: packed, and with no field that is zero or empty. The result shares a slab. */
export function writeVariableMessage(message: VariableMessage): Uint8Array {
  writer.begin();
  if (message.varname) writer.text(1, message.varname);
  if (message.type) writer.integer(2, message.type);
  if (message.dataType) writer.integer(3, message.dataType);
  writer.packed(4, message.dims);
  if (message.lodLevel) writer.integer(5, message.lodLevel);
  for (const level of message.lod) {
    const mark = writer.open(6);
    writer.packed(1, level).close(mark);
  }
  if (message.height) writer.integer(7, message.height);
  if (message.outVarname) writer.text(10, message.outVarname);
  if (message.profile) writer.integer(11, message.profile);
  if (message.trainerId || message.namesTrainer) writer.integer(12, message.trainerId);
  if (message.tableName) writer.text(13, message.tableName);
  return writer.finish();
}
