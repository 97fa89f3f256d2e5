// Sends a message with its attachment inside it.
import { asBuffer, NO_BYTES } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { visitAll } from '../../core/device/download.js';
import { asError, fieldError, inContext, limitError } from '../../core/errors.js';
import { appendField, built } from '../../core/protobuf/parts.js';
import { ProtoReader } from '../../core/protobuf/reader.js';
import {
  ATTACHMENT_NAME,
  ATTACHMENT_NUMBER,
  OPAQUE_FORM,
  type MessageForm,
} from '../../schema/attachment-field.js';
import type { PackedMessage } from '../call-stream.js';
import { seal } from '../seal.js';
import type { BodyFormat } from './read-body.js';

/** Its receiver finds the attachment by walking the message's fields. */
function checkProtobuf(message: Uint8Array): void {
  try {
    const reader = new ProtoReader('message', message);
    while (reader.more) {
      reader.field();
      reader.skip();
    }
  } catch (thrown) {
    const context = 'over this protocol, a message that has an attachment must be protobuf';
    throw inContext(context, asError(thrown), { code: 'INVALID_ARGUMENT' });
  }
}

/** Consumes `attachment`. */
async function withJsonMember(json: Uint8Array, attachment: IOBuf): Promise<IOBuf> {
  const out = new IOBuf().appendCopy(json.subarray(0, -1));
  out.appendCopy(`${json.length > '{}'.length ? ',' : ''}"${ATTACHMENT_NAME}":"`);
  // Base64 takes three bytes at a time.
  let odd = NO_BYTES;
  try {
    await visitAll(attachment, (piece) => {
      const bytes = Buffer.concat([odd, piece]);
      const whole = bytes.length - (bytes.length % 3);
      out.appendCopy(bytes.toString('base64', 0, whole));
      odd = bytes.subarray(whole);
    });
  } catch (thrown) {
    out.dispose();
    throw thrown;
  }
  return out.appendCopy(`${asBuffer(odd).toString('base64')}"}`);
}

function joined(
  { message, messageTail = 0, attachment }: PackedMessage,
  { contentType, plain }: BodyFormat,
  form: MessageForm,
): IOBuf | Promise<IOBuf> {
  const size = (attachment?.length ?? 0) - messageTail;
  if (plain && form.fieldless) return attachment?.cut(size) ?? new IOBuf();
  if (size > 0 && !(contentType === 0 ? form.inBinary : form.inJson)) {
    const rule = `over this protocol it is the message's field "${ATTACHMENT_NAME}" = ${ATTACHMENT_NUMBER}, which this message cannot have`;
    throw fieldError('UNSUPPORTED', 'attachment_size', size, contentType === 0 ? rule : `${rule} in JSON`, 0);
  }
  if (attachment && size > 0 && contentType !== 0) return withJsonMember(message, attachment.cut(size));
  if (size > 0 && form === OPAQUE_FORM) checkProtobuf(message);
  return built(new IOBuf(), (out) => {
    out.appendCopy(message);
    if (attachment && messageTail > 0) out.appendMove(attachment.cut(messageTail));
    if (!attachment || size === 0) return;
    if (form.appendAttachment) form.appendAttachment(out, attachment);
    else appendField(out, ATTACHMENT_NUMBER, attachment);
  });
}

async function compressed(plain: IOBuf | Promise<IOBuf>, compressType: number): Promise<IOBuf> {
  const bytes = await plain;
  try {
    const encoding = { compressType, checksumType: 0, checksumWithAttachment: false };
    const { message } = await seal(encoding, { message: NO_BYTES, messageTail: bytes.length }, bytes);
    return new IOBuf().appendRef(message);
  } finally {
    bytes.dispose();
  }
}

/** The bytes to send, which refer to the tensors' memory. It empties the attachment at once. Only slow work is a promise. */
export function packBody(
  packed: PackedMessage,
  format: BodyFormat,
  form: MessageForm,
  maxBodySize: number,
): IOBuf | Promise<IOBuf> {
  const checked = (body: IOBuf): IOBuf => {
    const { length } = body;
    if (length <= maxBodySize) return body;
    body.dispose();
    throw limitError('body_size', length, maxBodySize, 'maxBodySize');
  };
  try {
    let body = joined(packed, format, form);
    if (format.compressType !== 0) body = compressed(body, format.compressType);
    return body instanceof Promise ? body.then(checked) : checked(body);
  } finally {
    packed.attachment?.dispose();
  }
}
