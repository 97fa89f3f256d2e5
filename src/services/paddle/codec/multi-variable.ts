// Paddle 2.x's MultiVariableMessage. proto/paddle_ps.proto has the same fields as a schema.
// The attachment is a u64 length and then the elements, for each variable in order.
import { asBuffer, asBytes, type Bytes } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkObject, invalid, isList } from '../../../core/checks.js';
import type { Device } from '../../../core/device/device.js';
import { appendElements } from '../../../core/device/span.js';
import { asError, inContext, limitError } from '../../../core/errors.js';
import { built } from '../../../core/protobuf/parts.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { checkLodSize, offsetCount } from '../../../core/tensor/lod.js';
import { checkRowRange, SelectedRows } from '../../../core/tensor/selected-rows.js';
import type { Tensor } from '../../../core/tensor/tensor.js';
import { variableMap, type NamedVariables, type Variable } from '../../../core/tensor/variable.js';
import { show } from '../../../core/text.js';
import type { Fills, PayloadReader, Placer } from '../../../schema/payload/filling.js';
import { tensorMap, type Tensors } from '../../../schema/payload/layout.js';
import { MESSAGE_LIMITS, type MessageLimits } from '../../../schema/payload/limits.js';
import { HEAP_COST, type Meter, type Paced } from '../../../schema/payload/meter.js';
import { checkName, nested, readName, skipField } from '../../../schema/payload/paced-fields.js';
import { sealLod } from '../../../schema/payload/paced-lod.js';
import { decodeWith, type Packed } from '../../../schema/payload/raw.js';
import { badVariable } from './errors.js';
import { describeVariable, placeValues } from './fluid-decode.js';
import { describeTensor, type EncodeOptions } from './fluid-encode.js';
import {
  newVariableMessage,
  readVariableMessage,
  SELECTED_ROWS,
  type VariableMessage,
} from './fluid-message.js';

/** The contents of Paddle 2.x's `MultiVariableMessage`. */
export interface MultiVariables {
  /** The name of the receiver's handler that the message is for. */
  readonly messageName: string;
  /** The variables by name, which are yours to dispose of. */
  readonly variables: Map<string, Tensor | SelectedRows>;
  /** The names of the variables that the sender wants back. */
  readonly recvNames: readonly string[];
}

/** The options of `encodeVariables`. */
export interface EncodeVariablesOptions extends Pick<EncodeOptions, 'anyDtype' | 'strictLod'> {
  /** The names of the variables that the receiver should send back. The default is none. */
  readonly recvNames?: readonly string[];
}

/** The options of `decodeVariables`. */
export interface DecodeVariablesOptions extends MessageLimits, Pick<EncodeOptions, 'strictLod'> {
  /** Your own tensors, by name, to fill in place of new memory. For selected rows, a tensor takes their values. */
  readonly into?: Tensors;
  /** Where new memory is allocated. The default is `cpu`. */
  readonly device?: Device;
}

const MAX_VARIABLES = MESSAGE_LIMITS.maxTensors;

const writer = new ProtoWriter();

/** As proto2 has it: not packed, and with every field that Paddle sets, zero or not. */
function writeVariable(name: string, variable: Variable, options: EncodeVariablesOptions): Tensor {
  if (variable.kind === 'nccl-id') throw invalid('variable', variable, 'this dialect has no NCCL ids');
  const tensor = variable.kind === 'dense' ? variable : variable.values;
  const message = newVariableMessage(name);
  describeTensor(message, tensor, options);
  const mark = writer.open(4);
  writer
    .text(1, name)
    .integer(2, variable.kind === 'dense' ? 0 : SELECTED_ROWS)
    .integer(3, message.dataType);
  for (const size of message.dims) writer.integer(4, size);
  if (message.lodLevel > 0) writer.integer(5, message.lodLevel);
  for (const level of message.lod) {
    const levelMark = writer.open(6);
    for (const offset of level) writer.integer(1, offset);
    writer.close(levelMark);
  }
  if (variable.kind === 'selected-rows') {
    variable.check();
    writer.integer(7, variable.height).bytes(8, asBytes('rows', variable.rows));
  }
  writer.close(mark);
  return tensor;
}

/** Encodes variables as Paddle 2.x's `MultiVariableMessage`. Their elements are referred to, not copied. */
export function encodeVariables(
  messageName: string,
  variables: NamedVariables,
  options: EncodeVariablesOptions = {},
): Packed {
  checkObject('options', options);
  const { recvNames = [] } = options;
  if (!isList(recvNames)) throw invalid('recvNames', recvNames, 'it must be an array of names');
  const named = variableMap('variables', variables);
  if (named.size > MAX_VARIABLES) throw limitError('the number of variables', named.size, MAX_VARIABLES);
  writer.begin().text(1, checkName('messageName', messageName));
  for (const name of named.keys()) writer.text(2, checkName('name', name));
  for (const name of recvNames) writer.text(3, checkName('recvNames', name));
  const attachment = built(new IOBuf(), (out) => {
    for (const [name, variable] of named) {
      try {
        const { elements } = writeVariable(name, variable, options);
        appendElements(out.appendCopy(BigUint64Array.of(BigInt(elements.length))), elements);
      } catch (thrown) {
        throw inContext(`variable ${show(name)}`, asError(thrown));
      }
    }
  });
  return { message: new Uint8Array(writer.finish()), attachment };
}

/** A `VariableMessage` with its dims, and their places in the lists. */
const DESCRIPTION_COST = 3 * HEAP_COST.object + 3 * HEAP_COST.collection;

function* readMessage(
  bytes: Uint8Array,
  meter: Meter,
): Paced<Omit<MultiVariables, 'variables'> & { described: VariableMessage[] }> {
  const reader = meter.open('MultiVariableMessage', bytes);
  const [sendNames, recvNames, described]: [string[], string[], VariableMessage[]] = [[], [], []];
  let messageName: string | undefined;
  let offsets = 0;
  while (reader.more) {
    const field = reader.field();
    if (field === 1) messageName = readName(reader, meter, 'message_name');
    else if (field === 2) sendNames.push(readName(reader, meter, 'send_var_names'));
    else if (field === 3) recvNames.push(readName(reader, meter, 'recv_var_names'));
    else if (field === 4)
      described.push(yield* nested(reader, 'VariableMessage', readVariableMessage(reader, meter, true)));
    else yield* skipField(reader, meter);
    if (meter.due()) yield;
    if (field === 4)
      meter.holdObjects(DESCRIPTION_COST + HEAP_COST.item * (described.at(-1)?.dims.length ?? 0));
    if (field === 4) checkLodSize(0, (offsets += offsetCount(described.at(-1)?.lod ?? [])));
    const count = Math.max(sendNames.length, recvNames.length, described.length);
    if (count > MAX_VARIABLES) throw limitError('the number of variables', count, MAX_VARIABLES);
  }
  // Paddle counts by one list and reads the other.
  const names = described.map(({ varname }) => varname);
  const seen = new Set<string>();
  for (let index = 0; index < Math.max(names.length, sendNames.length); index++) {
    const name = names[index];
    if (name === undefined || name !== sendNames[index])
      throw badVariable('send_var_names', sendNames, `var_messages has ${show(names)}`, names);
    if (seen.size === seen.add(name).size) throw badVariable('send_var_names', names, 'a name comes twice');
    if (meter.due(1 + (name.length >> 4))) yield;
  }
  return { messageName: reader.required('message_name', messageName), recvNames, described };
}

function rowsOf({ type, dims: [count = 0], inlineRows, height }: VariableMessage): BigInt64Array | undefined {
  const wanted = type === SELECTED_ROWS ? 8 * count : 0;
  if (inlineRows.length !== wanted)
    throw badVariable('the length of data', inlineRows.length, `its row ids take ${wanted} bytes`, wanted);
  if (type !== SELECTED_ROWS) return undefined;
  const rows = new BigInt64Array(count > 0 ? inlineRows.buffer : new ArrayBuffer(0));
  checkRowRange(rows, height, 'BAD_VARIABLE');
  return rows;
}

function* readVariable(
  message: VariableMessage,
  placer: Placer,
  strictLod: boolean,
): Fills<Tensor | SelectedRows> {
  yield* sealLod(message.lod, 'BAD_VARIABLE', placer.meter);
  const spec = describeVariable(message, strictLod);
  const rows = rowsOf(message);
  placer.expect("a record's size", 8 + spec.byteLength);
  const header = new Uint8Array(8);
  yield header;
  const length = asBuffer(header).readBigUInt64LE();
  const values = placeValues(placer, "the record's length", spec, length, message.varname);
  yield values.elements;
  if (rows === undefined) return values;
  // A destination may still have the LoD of what it last held.
  values.setLod(spec.lod);
  return new SelectedRows(values, rows, message.height);
}

export function multiVariableReader(strictLod = false): PayloadReader<MultiVariables> {
  return function* (bytes, placer) {
    const { described, ...names } = yield* readMessage(bytes, placer.meter);
    placer.expectDestinations(new Set(described.map(({ varname }) => varname)));
    const variables = new Map<string, Tensor | SelectedRows>();
    for (const message of described) {
      try {
        variables.set(message.varname, yield* readVariable(message, placer, strictLod));
      } catch (thrown) {
        throw inContext(`variable ${show(message.varname)}`, asError(thrown));
      }
    }
    return { ...names, variables };
  };
}

/** Validates Paddle 2.x's `MultiVariableMessage`, and copies each variable out once. The attachment stays yours. */
export function decodeVariables(
  message: Bytes,
  attachment?: IOBuf | Bytes,
  options: DecodeVariablesOptions = {},
): MultiVariables {
  checkObject('options', options);
  return decodeWith(
    multiVariableReader(options.strictLod),
    message,
    attachment,
    options,
    options.into && tensorMap('into', options.into),
  );
}
