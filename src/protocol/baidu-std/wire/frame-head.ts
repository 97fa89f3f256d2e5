// Everything in a frame before its attachment.
import type { IOBuf } from '../../../core/buffer/iobuf.js';
import { limitError } from '../../../core/errors.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { checksumValue } from '../../checksum.js';
import type { Body } from '../../seal.js';
import { writeMeta, type RpcMeta } from './meta.js';

/** A magic number, the body's size and the meta's size, each 4 bytes and big-endian. */
export const HEADER_SIZE = 12;
export const RPC_MAGIC = 0x50525043; // PRPC
export const STREAM_MAGIC = 0x5354524d; // STRM

const writer = new ProtoWriter();

/**
 * The header, the meta and the message, which has been sealed as `meta` asks. It fills in the meta's attachment size and
 * checksum. A body or a meta over its limit is refused here, since the receiver's answer may be to close the
 * connection. The result shares a slab: see `ProtoWriter`.
 */
export function encodeHead(
  meta: RpcMeta,
  body: Body,
  attachment: IOBuf | undefined,
  maxBodySize: number,
  maxMetaSize = maxBodySize,
): Uint8Array {
  const { message: payload, messageTail = 0, crc } = body;
  meta.attachmentSize = (attachment?.length ?? 0) - messageTail;
  if (crc !== undefined) meta.checksumValue = checksumValue(crc);
  writeMeta(writer.begin().word(RPC_MAGIC).word(0).word(0), meta);
  const metaSize = writer.length - HEADER_SIZE;
  const bodySize = metaSize + payload.length + messageTail + meta.attachmentSize;
  if (bodySize > maxBodySize) throw limitError('body_size', bodySize, maxBodySize, 'maxBodySize');
  if (metaSize > maxMetaSize) throw limitError('meta_size', metaSize, maxMetaSize, 'maxMetaSize');
  return writer.raw(payload).patch(4, bodySize).patch(8, metaSize).finish();
}
