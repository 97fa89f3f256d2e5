import { asBytes } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkInteger, checkObject, invalid } from '../../../core/checks.js';
import { appendElements } from '../../../core/device/span.js';
import { limitError } from '../../../core/errors.js';
import { built } from '../../../core/protobuf/parts.js';
import { checkLodSize, checkRegularLod, offsetCount } from '../../../core/tensor/lod.js';
import { checkPaddleReads, paddleCodeOf } from '../../../core/tensor/paddle-dtype.js';
import type { Tensor, TensorSpec } from '../../../core/tensor/tensor.js';
import { toVariable, type Variable, type VariableLike } from '../../../core/tensor/variable.js';
import { checkName } from '../../../schema/payload/paced-fields.js';
import { NCCL_ID, newVariableMessage, SELECTED_ROWS } from './fluid-message.js';
import { writeVariableMessage, type VariableMessage } from './fluid-message.js';
import { appendRecord, appendRecordHeader, ROWS_TAG, VALUES_TAG } from './fluid-record.js';

/** The fields of Fluid's `VariableMessage` that do not describe the tensor. */
export interface VariableFields {
  /** The name that the reply to a fetch should carry. */
  readonly outName: string;
  /** The number of the trainer that sends the message, counted from 0. */
  readonly trainerId: number;
  /** The embedding table that a prefetch reads rows from. */
  readonly tableName: string;
  /** Controls the profiler of Paddle's server: 0 leaves it alone, 1 turns it on and 2 turns it off. */
  readonly profile: number;
}

/** The options of `encodeVariable`. */
export interface EncodeOptions extends Partial<VariableFields> {
  /** Copies the elements now, for a variable that will change before it has been sent. The default is false. */
  readonly copy?: boolean;
  /** Allows the dtypes that Paddle's reader refuses. By default only float32, float64, int32, int64 and bool are sent. */
  readonly anyDtype?: boolean;
  /** Refuses a LoD whose levels do not start at 0 and end at the count of what they divide. The default is false. */
  readonly strictLod?: boolean;
  /** @internal Writes `trainerId` even if it is 0. */
  readonly namesTrainer?: boolean;
}

/** A variable in Paddle Fluid's format, ready to be sent. */
export interface EncodedVariable {
  /** The serialized `VariableMessage`, which describes the variable. */
  readonly message: Uint8Array;
  /** The records that hold the elements. Unless `copy` was set, it borrows the variable's memory until `released()`. */
  readonly attachment: IOBuf;
}

/** Paddle narrows each dimension to an int32 as it reads. */
const MAX_DIMENSION = 2 ** 31 - 1;

export function describeTensor(message: VariableMessage, tensor: TensorSpec, options: EncodeOptions): void {
  const { dtype, shape, lod } = tensor;
  if (!options.anyDtype) checkPaddleReads(dtype);
  for (const size of shape) if (size > MAX_DIMENSION) throw limitError('a dimension', size, MAX_DIMENSION);
  if (lod.length > 0) checkLodSize(lod.length, offsetCount(lod));
  if (options.strictLod) checkRegularLod(lod, shape, 'INVALID_ARGUMENT');
  message.dataType = paddleCodeOf(dtype);
  message.dims = shape;
  message.lodLevel = lod.length;
  message.lod = lod;
}

function appendVariable(
  message: VariableMessage,
  out: IOBuf,
  variable: Variable,
  options: EncodeOptions,
): void {
  const copy = options.copy ?? false;
  if (message.varname === '') throw invalid('name', '', 'a variable with a value needs a name');
  if (variable.kind === 'nccl-id') {
    message.type = NCCL_ID;
    appendRecord(out, VALUES_TAG, asBytes('the NCCL id', variable.bytes), copy);
  } else if (variable.kind === 'dense') {
    describeTensor(message, variable, options);
    appendRecord(out, VALUES_TAG, variable.elements, copy);
  } else {
    variable.check();
    describeTensor(message, variable.values, options);
    message.type = SELECTED_ROWS;
    message.height = variable.height;
    appendRecord(out, VALUES_TAG, variable.values.elements, copy);
    appendRecord(out, ROWS_TAG, asBytes('rows', variable.rows), copy);
  }
}

/** As `encodeVariable`, but the message shares a slab and so is not for users. */
export function encodeFluid(
  name: string,
  value: VariableLike | undefined,
  options: EncodeOptions,
): EncodedVariable {
  const { outName, trainerId, tableName, profile } = options;
  const message = newVariableMessage(checkName('name', name));
  if (outName !== undefined) message.outVarname = checkName('outName', outName);
  if (trainerId !== undefined) message.trainerId = checkInteger('trainerId', trainerId);
  if (options.namesTrainer) message.namesTrainer = true;
  if (tableName !== undefined) message.tableName = checkName('tableName', tableName);
  if (profile !== undefined) message.profile = checkInteger('profile', profile, 0, 2);
  const attachment = new IOBuf();
  try {
    if (value !== undefined) appendVariable(message, attachment, toVariable(value), options);
    return { message: writeVariableMessage(message), attachment };
  } catch (thrown) {
    attachment.dispose();
    throw thrown;
  }
}

/** The rows of `values` at `indexes`, to be sent as a SelectedRows with these `ids`. */
export interface RowSelection {
  readonly values: Tensor;
  readonly indexes: readonly number[];
  readonly ids: BigInt64Array;
  readonly height: bigint;
}

/** Each run of the rows is referred to where it lies. */
export function encodeRowSelection(
  name: string,
  { values, indexes, ids, height }: RowSelection,
  options: EncodeOptions,
): EncodedVariable {
  const [count = 0, ...rest] = values.shape;
  const message = {
    ...newVariableMessage(checkName('name', name)),
    type: SELECTED_ROWS,
    height,
    trainerId: options.trainerId ?? 0,
  };
  describeTensor(message, { dtype: values.dtype, shape: [indexes.length, ...rest], lod: [] }, options);
  const rowBytes = values.byteLength / (count || 1);
  const all = appendElements(new IOBuf(), values.elements);
  try {
    const attachment = built(new IOBuf(), (out) => {
      appendRecordHeader(out, VALUES_TAG, indexes.length * rowBytes);
      let first = 0;
      for (const [at, index] of indexes.entries()) {
        if (indexes[at + 1] === index + 1) continue;
        out.appendMove(all.slice((indexes[first] ?? 0) * rowBytes, (index + 1) * rowBytes));
        first = at + 1;
      }
      appendRecord(out, ROWS_TAG, asBytes('rows', ids), false);
    });
    return { message: writeVariableMessage(message), attachment };
  } finally {
    all.dispose();
  }
}

/**
 * Encodes a variable in Paddle Fluid's format, or a control message if there is no value. The elements are referred to
 * and not copied, so leave them unchanged until they have been sent.
 */
export function encodeVariable(
  name: string,
  value?: VariableLike,
  options: EncodeOptions = {},
): EncodedVariable {
  checkObject('options', options);
  const { message, attachment } = encodeFluid(name, value, options);
  return { message: new Uint8Array(message), attachment };
}
