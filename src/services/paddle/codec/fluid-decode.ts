// Fluid's layout. Paddle's own reader trusts every length; this one trusts none.
import { NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { plainBytes } from '../../../core/buffer/pool.js';
import { checkObject } from '../../../core/checks.js';
import type { Device } from '../../../core/device/device.js';
import { asError, inContext, type TensorwireError } from '../../../core/errors.js';
import { checkRegularLod, NO_LOD } from '../../../core/tensor/lod.js';
import { dtypeOfPaddleCode } from '../../../core/tensor/paddle-dtype.js';
import { checkRowCount, checkRowRange, SelectedRows } from '../../../core/tensor/selected-rows.js';
import { byteLengthOf, sameShape, typeText } from '../../../core/tensor/shape.js';
import { Tensor, type TensorLike, type TensorSpec } from '../../../core/tensor/tensor.js';
import { NcclId, type Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';
import type { Fills, PayloadReader, Placer } from '../../../schema/payload/filling.js';
import type { MessageLimits } from '../../../schema/payload/limits.js';
import { skipField } from '../../../schema/payload/paced-fields.js';
import { sealLod } from '../../../schema/payload/paced-lod.js';
import { decodeWith } from '../../../schema/payload/raw.js';
import { badVariable } from './errors.js';
import type { VariableFields } from './fluid-encode.js';
import { fillFromRun, scanVariableMessage, wholeRun, type Inline } from './fluid-inline.js';
import {
  LOD_TENSOR,
  NCCL_ID,
  readVariableMessage,
  refuseInline,
  SELECTED_ROWS,
  type VariableMessage,
} from './fluid-message.js';
import {
  readRecordHeader,
  RECORD_HEADER_SIZE,
  recordHeaderPlace,
  ROWS_TAG,
  VALUES_TAG,
} from './fluid-record.js';

/** The options of `decodeVariable`. */
export interface DecodeOptions extends MessageLimits {
  /**
   * Your own tensor to fill in place of new memory, with a dense tensor or the values of selected rows. It must have
   * the variable's dtype and shape, and takes its LoD. After a failure its contents are unspecified.
   */
  readonly into?: TensorLike;
  /** Where new memory is allocated. The default is `cpu`. */
  readonly device?: Device;
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. The default is false. */
  readonly strictLod?: boolean;
}

/** A variable and the other fields of its message, as `decodeVariable` returns them. */
export interface DecodedVariable extends VariableFields {
  /** The variable's name. */
  readonly name: string;
  /** The variable, which is yours to dispose of. It is undefined for a control message, such as a barrier or a fetch. */
  readonly value: Variable | undefined;
}

export interface ReceivedVariable extends DecodedVariable {
  /** Tells a `trainerId` of 0 from none. */
  readonly namesTrainer: boolean;
}

type SizedSpec = TensorSpec & { byteLength: number };

/** A bool scalar has every field at its default too, so only its bytes tell the two apart. */
function isControl(message: VariableMessage, byteLength: number): boolean {
  const { type, dataType, dims, lodLevel, lod, height } = message;
  return (
    byteLength + dims.length + lod.length === 0 && type === LOD_TENSOR && !dataType && !lodLevel && !height
  );
}

/** The message's LoD has been sealed. */
export function describeVariable(message: VariableMessage, strictLod: boolean): SizedSpec {
  const { type, dims: shape, lodLevel, height } = message;
  if (type !== LOD_TENSOR && type !== SELECTED_ROWS) {
    throw badVariable('type', type, 'it must be 0 (dense), 1 (selected rows) or 2 (NCCL id)', NCCL_ID);
  }
  const dtype = dtypeOfPaddleCode(message.dataType, 'BAD_VARIABLE');
  const byteLength = byteLengthOf(dtype, shape, 'BAD_VARIABLE', 'dims');
  const levels = message.lod.length;
  if (lodLevel !== levels)
    throw badVariable('lod_level', lodLevel, `the message has ${levels} LoD levels`, levels);
  const lod = levels > 0 ? message.lod : NO_LOD;
  if (strictLod) checkRegularLod(lod, shape, 'BAD_VARIABLE');
  if (type === SELECTED_ROWS) {
    if (levels > 0) throw badVariable('lod_level', levels, 'selected rows cannot have a LoD', 0);
    if (height < 0n) throw badVariable('slr_height', height, 'it must be 0 or more', 0);
    checkRowCount(shape[0] ?? 0, shape, 'BAD_VARIABLE');
  }
  return { dtype, shape, lod, byteLength };
}

function checkLength(field: string, { dtype, shape, byteLength }: SizedSpec, length: number | bigint): void {
  if (Number(length) !== byteLength)
    throw badVariable(field, length, `${typeText(dtype, shape)} takes ${byteLength} bytes`, byteLength);
}

function checkRowsLength(field: string, { shape: [count = 0] }: SizedSpec, length: number | bigint): number {
  if (length === 8 * count) return length;
  throw badVariable(field, length, `the ids of ${count} rows take ${8 * count} bytes`, 8 * count);
}

function selectedRows(values: Tensor, rowBytes: Uint8Array, height: bigint): SelectedRows {
  const rows = new BigInt64Array(rowBytes.buffer);
  checkRowRange(rows, height, 'BAD_VARIABLE');
  // A destination may still have the LoD of what it last held.
  values.setLod(NO_LOD);
  return new SelectedRows(values, rows, height);
}

/** Returns the tensor that a record's elements fill, having checked the record's length. */
export function placeValues(
  placer: Placer,
  field: string,
  spec: SizedSpec,
  length: number | bigint,
  name?: string,
): Tensor {
  checkLength(field, spec, length);
  return placer.tensor(field, spec, spec.byteLength, name);
}

/** Returns memory for the next record's header, having checked that one is coming. */
function headerPlace(attachment: Placer, missingTag: number): Uint8Array {
  if (attachment.remaining === 0) {
    const missing = missingTag === VALUES_TAG ? 'values' : 'row ids';
    const rule = `record ${missingTag} (the ${missing}) is missing`;
    throw badVariable('the rest of the attachment', 0, rule, RECORD_HEADER_SIZE);
  }
  attachment.expect("a record header's length", RECORD_HEADER_SIZE);
  return recordHeaderPlace();
}

function wrongTag(tag: number, repeated: boolean, wanted: number): TensorwireError {
  const rule = repeated ? 'that record has come already' : `record ${wanted} is expected`;
  return badVariable('a record tag', tag, rule, wanted);
}

function* readNcclId(attachment: Placer): Fills<Variable> {
  attachment.refuseDestination('an NCCL id');
  const header = headerPlace(attachment, VALUES_TAG);
  yield header;
  const { tag, length } = readRecordHeader(header);
  if (tag !== VALUES_TAG) throw wrongTag(tag, false, VALUES_TAG);
  const { remaining } = attachment;
  if (length !== remaining)
    throw badVariable("the id record's length", length, `${remaining} bytes remain`, remaining);
  const bytes = plainBytes(remaining);
  yield bytes;
  return new NcclId(bytes);
}

/** The records may come in either order. */
function* readTensor(message: VariableMessage, attachment: Placer, strictLod: boolean): Fills<Variable> {
  if (message.lod.length > 0) yield* sealLod(message.lod, 'BAD_VARIABLE', attachment.meter);
  const spec = describeVariable(message, strictLod);
  const sparse = message.type === SELECTED_ROWS;
  let values: Tensor | undefined;
  let rowBytes: Uint8Array | undefined;
  while (values === undefined || (sparse && rowBytes === undefined)) {
    const wanted = values === undefined ? VALUES_TAG : ROWS_TAG;
    const header = headerPlace(attachment, wanted);
    yield header;
    const { tag, length } = readRecordHeader(header);
    if (tag === VALUES_TAG && values === undefined) {
      values = placeValues(attachment, "the values record's length", spec, length);
      yield values.elements;
    } else if (tag === ROWS_TAG && sparse && rowBytes === undefined) {
      const field = "the rows record's length";
      const size = checkRowsLength(field, spec, length);
      attachment.expect(field, size);
      rowBytes = plainBytes(size);
      yield rowBytes;
    } else {
      throw wrongTag(tag, tag === VALUES_TAG || (tag === ROWS_TAG && sparse), wanted);
    }
  }
  const { remaining } = attachment;
  if (remaining > 0)
    throw badVariable('the rest of the attachment', remaining, 'no bytes may follow the last record', 0);
  return rowBytes === undefined ? values : selectedRows(values, rowBytes, message.height);
}

const SERIALIZED = 'the length of serialized';

interface Placed {
  readonly tensor: Tensor;
  readonly host: Tensor;
}

/** `early` was placed by the fields that came before the elements. */
function* readInline(
  message: VariableMessage,
  { values, rows, early }: Inline & { readonly early?: Placed | undefined },
  placer: Placer,
  strictLod: boolean,
): Fills<Variable> {
  const { meter } = placer;
  const sparse = message.type === SELECTED_ROWS;
  if (!sparse && rows.byteLength > 0)
    throw badVariable('the length of rows', rows.byteLength, 'only selected rows have row ids', 0);
  if (message.type === NCCL_ID) {
    placer.refuseDestination('an NCCL id');
    const bytes = plainBytes(values.byteLength);
    yield* fillFromRun(bytes, values, meter);
    return new NcclId(bytes);
  }
  if (message.lod.length > 0) yield* sealLod(message.lod, 'BAD_VARIABLE', meter);
  const spec = describeVariable(message, strictLod);
  checkLength(SERIALIZED, spec, values.byteLength);
  if (sparse) checkRowsLength('the length of rows', spec, rows.byteLength);
  if (early && !(sparse && early.tensor.dtype === spec.dtype && sameShape(early.tensor.shape, spec.shape))) {
    const placed = typeText(early.tensor.dtype, early.tensor.shape);
    const rule = `the fields before the elements made it selected rows of ${placed}`;
    throw badVariable('the type', typeText(spec.dtype, spec.shape), rule, placed);
  }
  const { tensor, host } =
    early ?? placer.onHost(spec, spec.byteLength, '', values.pooled ? values.bytes : undefined);
  yield* fillFromRun(host.bytes, values, meter);
  if (!sparse) return tensor;
  const rowBytes = plainBytes(rows.byteLength);
  yield* fillFromRun(rowBytes, rows, meter);
  return selectedRows(tensor, rowBytes, message.height);
}

/**
 * For a message that is read as it arrives. Elements that other fields follow are held to the description before them,
 * if there is one. Those of selected rows, which their ids always follow, are then placed at once.
 */
function* scanAhead(
  head: Uint8Array,
  placer: Placer,
): Fills<Inline & { readonly message: VariableMessage; readonly early: Placed | undefined }> {
  let early: Placed | undefined;
  const scanned = yield* scanVariableMessage(head, placer, (before, byteLength) => {
    if (before.dataType === 0 || before.dims.length === 0 || before.type === NCCL_ID) return undefined;
    try {
      const spec = describeVariable({ ...before, lodLevel: 0, lod: NO_LOD }, false);
      checkLength(SERIALIZED, spec, byteLength);
      if (before.type === SELECTED_ROWS) early = placer.onHost(spec, byteLength, '');
    } catch (thrown) {
      throw inContext(`variable ${show(before.varname)}`, asError(thrown));
    }
    return early?.host.bytes;
  });
  return { ...scanned, early };
}

/** Encoders of proto3 leave out the fields of a tensor that has no elements. */
const isEmptyTensor = ({ type, dims }: VariableMessage): boolean =>
  type !== NCCL_ID && dims.includes(0) && (type !== SELECTED_ROWS || dims[0] === 0);

/** It takes either form over any protocol, since a gateway passes messages on as they are. */
function readerFor(strictLod: boolean): PayloadReader<ReceivedVariable> {
  const read: PayloadReader<ReceivedVariable> = function* (bytes, placer) {
    const { meter, messageTail } = placer;
    const attachmentSize = placer.remaining - messageTail;
    const scanned = messageTail > 0 ? yield* scanAhead(bytes, placer) : undefined;
    const message =
      scanned?.message ?? (yield* readVariableMessage(meter.open('VariableMessage', bytes), meter));
    const { varname: name, outVarname: outName, trainerId, namesTrainer, tableName, profile } = message;
    const valuesSize = scanned?.values.byteLength ?? message.serialized.length;
    const rowsSize = scanned?.rows.byteLength ?? message.rows.length;
    let value: Variable | undefined;
    if (!isControl(message, attachmentSize + valuesSize + rowsSize)) {
      if (name === '') throw badVariable('varname', name, 'a variable with a value needs a name');
      try {
        if (attachmentSize === 0 && (valuesSize + rowsSize > 0 || isEmptyTensor(message))) {
          const inline = scanned ?? { values: wholeRun(message.serialized), rows: wholeRun(message.rows) };
          value = yield* readInline(message, inline, placer, strictLod);
        } else {
          refuseInline('serialized', valuesSize);
          refuseInline('rows', rowsSize);
          value = yield* message.type === NCCL_ID
            ? readNcclId(placer)
            : readTensor(message, placer, strictLod);
        }
      } catch (thrown) {
        throw inContext(`variable ${show(name)}`, asError(thrown));
      }
    }
    placer.freeUndescribed();
    return { name, value, outName, trainerId, namesTrainer, tableName, profile };
  };
  return Object.assign(read, { takesMessageTail: true });
}

const LAX = readerFor(false);
const STRICT = readerFor(true);

export const fluidReader = (strictLod = false): PayloadReader<ReceivedVariable> => (strictLod ? STRICT : LAX);

export const voidReader: PayloadReader<void> = function* (message, { meter }) {
  if (message.length === 0) return;
  for (const reader = meter.open('VoidMessage', message); reader.more;) {
    reader.field();
    yield* skipField(reader, meter);
    if (meter.due()) yield;
  }
};

/**
 * Validates a message in Paddle Fluid's format, and copies its elements once, into new memory or `into`. With no
 * attachment, the elements are in the message, as over gRPC. The attachment is left as it is, and stays yours. A bad
 * description throws `BAD_VARIABLE`. A copy to a GPU is only queued: see `Tensor.ready`.
 */
export function decodeVariable(
  message: Bytes,
  attachment: IOBuf | Bytes = NO_BYTES,
  options: DecodeOptions = {},
): DecodedVariable {
  checkObject('options', options);
  const into = options.into === undefined ? undefined : Tensor.from(options.into);
  const reader = fluidReader(options.strictLod);
  const { name, value, outName, trainerId, tableName, profile } = decodeWith(
    reader,
    message,
    attachment,
    options,
    into,
  );
  return { name, value, outName, trainerId, tableName, profile };
}
