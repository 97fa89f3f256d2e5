// What a captured frame means: whose call it is, and which tensors it carries.
import { asError, type TensorwireError } from '../base/errors.js';
import { asBuffer } from '../buffer/bytes.js';
import { decodeVariable } from '../codec/fluid-decode.js';
import { ROWS_TAG, VALUES_TAG } from '../codec/fluid-record.js';
import { isFluidService } from '../paddle/fluid-service.js';
import type { Schema } from '../schema/schema.js';
import type { Variable } from '../tensor/variable.js';
import { CONTENT_TYPES } from '../wire/content-type.js';
import type { RpcFrame } from '../wire/frame-parser.js';
import type { RequestMeta, RpcMeta } from '../wire/meta.js';
import type { FoundFrame } from './finding.js';
import { rpcMetaOf } from './pairing.js';

export interface Explained extends FoundFrame {
  readonly kind: 'request' | 'response' | 'stream';
  /** Undefined for a stream frame, unless it wraps a reply. */
  readonly meta: RpcMeta | undefined;
  /** The frame's own call, or the one that it answers. */
  readonly call: RequestMeta | undefined;
  /** The taker disposes of these. */
  readonly variables: readonly (readonly [string, Variable])[];
  /** The name in a Fluid message that has no tensor: a fetch, or a barrier. */
  readonly varname?: string;
  /** The message in protobuf's standard JSON, where a schema has its type. */
  readonly json?: unknown;
  /** Why its payload could not be read. */
  readonly error?: TensorwireError | undefined;
}

/** With its call unknown, a reply is taken for Fluid's only if its attachment starts with a record that fits. */
function startsWithRecord({ attachment }: RpcFrame): boolean {
  const header = asBuffer(attachment.toBytes(0, 12));
  return (
    header.length === 12 &&
    [VALUES_TAG, ROWS_TAG].includes(header.readInt32LE()) &&
    header.readBigUInt64LE(4) < attachment.length
  );
}

export function explain(found: FoundFrame, strictLod: boolean, schema?: Schema): Explained {
  const { frame } = found;
  const meta = rpcMetaOf(frame);
  const call = meta?.request ?? found.call;
  const kind = frame.kind === 'stream' ? 'stream' : meta?.request ? 'request' : 'response';
  const base = { ...found, kind, meta, call, variables: [] } as const;
  if (frame.kind !== 'rpc') return { ...base, error: frame.kind === 'damaged' ? frame.error : undefined };
  const fluid = call ? isFluidService(call.service) : startsWithRecord(frame);
  const type =
    call && !fluid
      ? schema?.findMethod(call.service, call.method)?.[kind === 'request' ? 'request' : 'response']
      : undefined;
  try {
    if (type && !frame.meta.response?.errorCode) {
      const { message, attachment, tensors } = type.unpack(frame.message, frame.attachment, {
        contentType: CONTENT_TYPES[frame.meta.contentType],
      });
      attachment.dispose();
      return { ...base, json: type.toJson(message), variables: [...tensors] };
    }
    if (!fluid || frame.meta.contentType !== 0 || frame.message.length + frame.attachment.length === 0)
      return base;
    const { name, value } = decodeVariable(frame.message, frame.attachment, { strictLod });
    return value ? { ...base, variables: [[name, value]] } : { ...base, varname: name };
  } catch (thrown) {
    return { ...base, error: asError(thrown) };
  }
}
