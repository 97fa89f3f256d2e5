// Parts a message from the attachment that travels as one of its fields.
import { IOBuf } from '../../core/buffer/iobuf.js';
import { DELIMITED, FIXED32, FIXED64, GROUP_END, GROUP_START, VARINT } from '../../core/protobuf/reader.js';
import { SCALARS } from '../../core/protobuf/scalars.js';
import { nextSlice, sliceIsOver } from '../../core/time-slice.js';
import { ATTACHMENT_NAME, ATTACHMENT_NUMBER } from '../../schema/attachment-field.js';
import { decodeMessage } from '../../schema/decode.js';
import { jsonToBinary } from '../../schema/json-to-binary.js';
import { inSlices } from '../../schema/payload/meter.js';
import { Plan, type Field } from '../../schema/plan.js';
import type { ByteSource } from './byte-source.js';
import { settled, type Reading } from './reading.js';

/** The source now has these, one after the other, and then whatever followed the body. */
export interface Parts {
  readonly message: number;
  readonly attachment: number;
}

const TAG = 8 * ATTACHMENT_NUMBER + DELIMITED;
/** A tag and a varint. */
const MAX_HEAD = 20;
/** Reading the clock costs more than passing over a window. */
const WINDOWS_A_LOOK = 64;

const window = new Uint8Array(512);
let at = 0;

function varint(): number {
  let value = 0;
  for (let scale = 1, byte = 0x80; byte >= 0x80 && scale < 2 ** 70; scale *= 0x80)
    value += ((byte = window[at++] ?? 0) & 0x7f) * scale;
  return value;
}

interface Scan {
  /** The bytes of other fields, which may run past the window. */
  passed: number;
  /** If the attachment's field follows those: the sizes of its tag and length, and of its value. */
  head: number;
  length: number;
  openGroups: number;
}

/** Passes over the fields that start in the window. It leaves what is malformed for the decoder to report. */
function scanWindow(scan: Scan, count: number, left: number): void {
  scan.head = scan.length = at = 0;
  while (at < count && (at + MAX_HEAD <= count || count === left)) {
    const start = at;
    const tag = varint();
    const wireType = tag % 8;
    if (wireType === VARINT) varint();
    if (wireType === GROUP_START) scan.openGroups++;
    if (wireType === GROUP_END) scan.openGroups--;
    const length =
      wireType === DELIMITED ? varint() : wireType === FIXED32 ? 4 : wireType === FIXED64 ? 8 : 0;
    if (tag === TAG && scan.openGroups === 0 && at + length <= left) {
      Object.assign(scan, { passed: start, head: at - start, length });
      return;
    }
    at += length;
  }
  scan.passed = Math.min(at, left);
}

/**
 * For a binary message of `size` bytes. It waits only until the split is known, which is before the last field's value
 * has come. As in protobuf, the field may be anywhere, and its last occurrence counts.
 */
export function* findAttachment(source: ByteSource, size: number): Reading<Parts> {
  const scan: Scan = { passed: 0, head: 0, length: 0, openGroups: 0 };
  const message = new IOBuf();
  let attachment: IOBuf | undefined;
  let left = size;
  try {
    for (let windows = 1; left > 0; windows++) {
      if (windows % WINDOWS_A_LOOK === 0 && sliceIsOver()) yield nextSlice();
      yield* source.expect(Math.min(left, MAX_HEAD));
      scanWindow(scan, Math.min(left, source.bytes.copyTo(window)), left);
      const { passed, head, length } = scan;
      if (passed === left && attachment === undefined) break;
      const isLast = head > 0 && passed + head + length === left;
      yield* source.expect(passed + head + (isLast ? 0 : length));
      message.appendMove(source.bytes.cut(passed));
      left -= passed + source.bytes.popFront(head);
      if (head === 0) continue;
      attachment?.dispose();
      attachment = source.bytes.cut(isLast ? 0 : length);
      if (isLast) break;
      left -= length;
    }
  } catch (thrown) {
    message.dispose();
    attachment?.dispose();
    throw thrown;
  }
  const parts = attachment
    ? { message: message.length, attachment: attachment.length + left }
    : { message: size, attachment: 0 };
  if (attachment) message.appendMove(attachment);
  if (message.length > 0) source.unshift(message);
  return parts;
}

/** Whether a body of `size` bytes, whose first bytes the source has, is the attachment's field and nothing else. */
export function isAttachmentField(source: ByteSource, size: number): boolean {
  source.bytes.copyTo(window.fill(0));
  at = 0;
  return varint() === TAG && varint() + at === size;
}

const ATTACHMENT_ALONE = new Plan('the message').add({
  name: ATTACHMENT_NAME,
  protoName: ATTACHMENT_NAME,
  id: ATTACHMENT_NUMBER,
  form: 'single',
  type: SCALARS.bytes,
} as Field);

/** The attachment of a message in JSON. The message's own reader passes over that member, as one that it does not know. */
export function* attachmentInJson(json: Buffer): Reading<Uint8Array | undefined> {
  if (!json.includes(`"${ATTACHMENT_NAME}"`)) return undefined;
  const found = inSlices(function* (meter) {
    const binary = yield* jsonToBinary(ATTACHMENT_ALONE, json, meter, {
      mapping: 'json',
      ignoreUnknown: true,
    });
    return yield* decodeMessage(ATTACHMENT_ALONE, binary, meter);
  });
  return (yield* settled(found))[ATTACHMENT_NAME] as Uint8Array | undefined;
}
