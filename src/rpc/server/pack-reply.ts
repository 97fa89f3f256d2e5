// From what a handler gives to the bytes of a reply.
import { invalid } from '../../core/checks.js';
import type { PackedMessage } from '../../protocol/call-stream.js';
import { compressTypeOf } from '../../protocol/compression.js';
import type { MessageMeta } from '../../protocol/meta.js';
import type { AnsweredRequest, Packed } from '../../schema/payload/raw.js';
import type { AnyMethod } from '../../schema/service.js';
import type { ServerReply } from './server-call.js';

export function checkReply(reply: unknown, verb = 'return'): ServerReply {
  if (typeof reply === 'object' && reply !== null && 'message' in reply) return reply;
  throw invalid('reply', reply, `a handler must ${verb} { message }`);
}

export const compressTypeFor = ({ compression }: ServerReply, call: MessageMeta): number =>
  compression === undefined ? call.compressType : compressTypeOf(compression);

export function packReply(
  { response, shares }: AnyMethod,
  reply: ServerReply,
  contentType: number,
  request: AnsweredRequest | undefined,
): Packed & PackedMessage {
  const { message, attachment, messageTail } =
    reply.prepacked?.share(reply.message, contentType) ??
    response.packShared(reply.message as never, reply, contentType, request);
  return { message, attachment, messageTail, shares };
}
