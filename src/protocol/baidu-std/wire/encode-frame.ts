import { isMap } from 'node:util/types';
import { asBytes, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { checkInteger, checkObject, checkText, invalid } from '../../../core/checks.js';
import { checkLimits, type FrameLimits } from '../../limits.js';
import { checkId } from '../../meta.js';
import { sealNow } from '../../seal.js';
import { encodeHead } from './frame-head.js';
import { newMeta, type RpcMeta } from './meta.js';

/** The parts of a frame for `encodeFrame`. */
export interface FrameInit {
  /** The frame's meta. Absent fields take protobuf's defaults, and the attachment's size and the checksum are filled in. */
  readonly meta: Partial<RpcMeta>;
  /** The serialized message, uncompressed, since `meta.compressType` compresses it. The default is empty. */
  readonly message?: Bytes;
  /** The bytes that follow the message, which are referred to and not copied. The default is empty. */
  readonly attachment?: IOBuf | Bytes;
}

function checkInt32(field: string, value: unknown): void {
  checkInteger(field, value, -(2 ** 31), 2 ** 31 - 1);
}

function checkNested({ request, response, chunkInfo, streamSettings }: RpcMeta): void {
  if (request) {
    checkText('request.service', request.service);
    checkText('request.method', request.method);
    for (const id of ['logId', 'traceId', 'spanId', 'parentSpanId'] as const) {
      if (request[id] !== undefined) checkId(`request.${id}`, request[id]);
    }
    if (request.requestId !== undefined) checkText('request.requestId', request.requestId);
    if (request.timeoutMs !== undefined) checkInt32('request.timeoutMs', request.timeoutMs);
  }
  if (response) {
    checkInt32('response.errorCode', response.errorCode);
    if (response.errorText !== undefined) checkText('response.errorText', response.errorText);
  }
  if (chunkInfo) {
    checkId('chunkInfo.streamId', chunkInfo.streamId);
    checkId('chunkInfo.chunkId', chunkInfo.chunkId);
  }
  if (streamSettings) {
    const { streamId, extraStreamIds } = streamSettings;
    checkId('streamSettings.streamId', streamId);
    if (!Array.isArray(extraStreamIds))
      throw invalid('streamSettings.extraStreamIds', extraStreamIds, 'it must be an array');
    for (const id of extraStreamIds) checkId('streamSettings.extraStreamIds', id);
    for (const flag of ['needFeedback', 'writable'] as const) {
      const value: unknown = streamSettings[flag];
      if (typeof value !== 'boolean')
        throw invalid(`streamSettings.${flag}`, value, 'it must be true or false');
    }
  }
}

function checkMeta(given: Partial<RpcMeta>): RpcMeta {
  checkObject('meta', given);
  const meta = newMeta(0n);
  for (const [key, value] of Object.entries<unknown>(given)) {
    if (!(key in meta)) throw invalid('meta', key, `its fields are ${Object.keys(meta).join(', ')}`);
    if (value !== undefined) Reflect.set(meta, key, value);
  }
  checkId('correlationId', meta.correlationId);
  for (const field of ['compressType', 'contentType', 'checksumType'] as const)
    checkInt32(field, meta[field]);
  for (const field of ['authenticationData', 'checksumValue'] as const)
    meta[field] &&= asBytes(field, meta[field]);
  if (meta.userFields && !isMap(meta.userFields))
    throw invalid('userFields', meta.userFields, 'it must be a Map');
  for (const [key, value] of meta.userFields ?? [])
    checkText(`userFields[${checkText('userFields', key)}]`, value);
  checkNested(meta);
  return meta;
}

/**
 * Builds one baidu_std (`PRPC`) frame. The meta and the message are copied, but the attachment is only referred to, and
 * stays yours. A frame over `maxBodySize` throws `LIMIT_EXCEEDED`.
 */
export function encodeFrame(frame: FrameInit, limits: Pick<FrameLimits, 'maxBodySize'> = {}): IOBuf {
  checkObject('frame', frame);
  const { message = NO_BYTES, attachment = NO_BYTES } = frame;
  const tail =
    attachment instanceof IOBuf
      ? attachment.slice()
      : new IOBuf().appendRef(asBytes('attachment', attachment));
  try {
    const meta = checkMeta(frame.meta);
    const body = sealNow(meta, { message: asBytes('message', message) }, tail);
    const head = encodeHead(meta, body, tail, checkLimits(limits).maxBodySize);
    return new IOBuf().appendCopy(head).appendMove(tail);
  } finally {
    tail.dispose();
  }
}
