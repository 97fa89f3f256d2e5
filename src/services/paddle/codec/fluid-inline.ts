// Fluid over gRPC, where the records of the attachment are fields of the message, under the same numbers.
import { NO_BYTES } from '../../../core/buffer/bytes.js';
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { countCopy } from '../../../core/buffer/pool.js';
import { appendField } from '../../../core/protobuf/parts.js';
import { SCALARS } from '../../../core/protobuf/scalars.js';
import { OPAQUE_FORM, type MessageForm } from '../../../schema/attachment-field.js';
import { FieldScanner, type Run } from '../../../schema/payload/field-scanner.js';
import type { Fills, Placer } from '../../../schema/payload/filling.js';
import type { Meter } from '../../../schema/payload/meter.js';
import { copyInto } from '../../../schema/payload/paced-fields.js';
import type { FieldTree, Leaf } from '../../../schema/payload/tensor-fields.js';
import { readVariableMessage, type VariableMessage } from './fluid-message.js';
import { readRecordHeader, RECORD_HEADER_SIZE, ROWS_TAG, VALUES_TAG } from './fluid-record.js';

const header = new Uint8Array(RECORD_HEADER_SIZE);

/** Paddle's reader wants the elements after their description, and fails on a field that it does not know. */
function appendAsFields(out: IOBuf, records: IOBuf): void {
  while (records.length > 0) {
    records.cutTo(header);
    const { tag, length } = readRecordHeader(header);
    appendField(out, tag, records.cut(Number(length)));
  }
}

export const FLUID_FORM: MessageForm = { ...OPAQUE_FORM, appendAttachment: appendAsFields };

const leaf = (name: string): Leaf => ({ name, type: SCALARS.bytes, handleSize: 4 }) as Leaf;
const VALUES = leaf('serialized');
const TREE: FieldTree = new Map([
  [VALUES_TAG, VALUES],
  [ROWS_TAG, leaf('rows')],
]);

export interface Inline {
  readonly values: Run;
  readonly rows: Run;
}

/** Of a field that is all in memory. */
export const wholeRun = (bytes: Uint8Array): Run => ({ bytes, byteLength: bytes.length, pooled: false });

/**
 * Reads a message that is still arriving, but for the elements or row ids that end it. If large elements do not end it,
 * `placeEarly` gets the fields that came before them, and may give their memory.
 */
export function* scanVariableMessage(
  head: Uint8Array,
  placer: Placer,
  placeEarly: (described: VariableMessage, byteLength: number) => Uint8Array | undefined,
): Fills<Inline & { readonly message: VariableMessage }> {
  const { meter } = placer;
  const read = (bytes: Uint8Array): Fills<VariableMessage> =>
    readVariableMessage(meter.open('VariableMessage', bytes), meter);
  let asked = false;
  const scanner = new FieldScanner('VariableMessage', head, placer, function* (field, byteLength, before) {
    // Only once, or a field that is repeated would have the message decoded over and over.
    if (field !== VALUES || asked) return undefined;
    asked = true;
    return placeEarly(yield* read(before), byteLength);
  });
  const message = yield* read(yield* scanner.scan(TREE));
  const runOf = (handle: Uint8Array): Run =>
    handle.length === 0 ? wholeRun(NO_BYTES) : (scanner.runs[Buffer.from(handle).readUInt32LE()] as Run);
  return { message, values: runOf(message.serialized), rows: runOf(message.rows) };
}

/** Copies what has come of the run, and has the rest read into place. */
export function* fillFromRun(target: Uint8Array, { bytes }: Run, meter: Meter): Fills<void> {
  meter.holdBytes(bytes.length);
  if (bytes === target) return;
  yield* copyInto(target, 0, bytes, meter);
  countCopy(bytes.length);
  if (bytes.length === target.length) return;
  yield target.subarray(bytes.length);
  // As an attachment is, bytes that have only been announced are charged once they have come.
  meter.holdBytes(target.length - bytes.length);
}
