// What a captured frame means: whose call it is, and which tensors it carries.
import { asError } from '../../core/errors.js';
import type { RpcFrame } from '../../protocol/baidu-std/wire/frame-parser.js';
import type { RpcMeta } from '../../protocol/baidu-std/wire/meta.js';
import type { RequestMeta } from '../../protocol/meta.js';
import { CONTENT_TYPES } from '../../schema/content-type.js';
import type { Schema } from '../../schema/schema.js';
import { dialectContents, type Contents } from './dialects.js';
import type { FoundFrame } from './finding.js';
import { rpcMetaOf } from './pairing.js';
import type { StoreTransfers } from './store-transfers.js';

export interface Explained extends FoundFrame, Contents {
  readonly kind: 'request' | 'response' | 'stream';
  /** Undefined for a stream frame, unless it wraps a reply. */
  readonly meta: RpcMeta | undefined;
  /** The frame's own call, or the one that it answers. */
  readonly call: RequestMeta | undefined;
}

function schemaContents(
  { meta, message, attachment }: RpcFrame,
  call: RequestMeta | undefined,
  schema: Schema | undefined,
): Contents | undefined {
  const type = call && schema?.findMethod(call.service, call.method)?.[meta.request ? 'request' : 'response'];
  if (!type || meta.response?.errorCode) return undefined;
  const payload = type.unpack(message, attachment, { contentType: CONTENT_TYPES[meta.contentType] });
  payload.attachment.dispose();
  return { json: type.toJson(payload.message), variables: [...payload.tensors] };
}

export function explain(
  found: FoundFrame,
  transfers: StoreTransfers,
  strictLod: boolean,
  schema?: Schema,
): Explained {
  const { frame } = found;
  const meta = rpcMetaOf(frame);
  const call = meta?.request ?? found.call;
  const kind = frame.kind === 'stream' ? 'stream' : meta?.request ? 'request' : 'response';
  const base = { ...found, kind, meta, call, variables: [] } as const;
  if (frame.kind !== 'rpc') return { ...base, error: frame.kind === 'damaged' ? frame.error : undefined };
  try {
    const known = transfers.contents(frame, call) ?? dialectContents(frame, call, strictLod);
    return { ...base, ...(known ?? schemaContents(frame, call, schema)) };
  } catch (thrown) {
    return { ...base, error: asError(thrown) };
  }
}
