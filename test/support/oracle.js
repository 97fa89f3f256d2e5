// Builds frames and variables with protobufjs and Buffer alone, so that tests have bytes that our encoder did not make.
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { root } from '../../scripts/tools.js';

const schema = new protobuf.Root().loadSync(
  ['baidu_std.proto', 'fluid.proto'].map((file) => join(root, 'proto', file)),
  { keepCase: true },
);

/** `encode` skips `fromObject` for enums' sake: it would turn an unknown code into the default. */
export function encode(type, object) {
  const Type = schema.lookupType(type);
  const enums = Object.entries(object).filter(
    ([key]) => Type.fields[key]?.resolve().resolvedType instanceof protobuf.Enum,
  );
  return Buffer.from(Type.encode(Object.assign(Type.fromObject(object), Object.fromEntries(enums))).finish());
}

export function decode(type, bytes) {
  const Type = schema.lookupType(type);
  return Type.toObject(Type.decode(bytes), { longs: String, bytes: String });
}

export function header(bodySize, metaSize, magic = 'PRPC') {
  const bytes = Buffer.alloc(12, magic);
  bytes.writeUInt32BE(bodySize, 4);
  bytes.writeUInt32BE(metaSize, 8);
  return bytes;
}

/** `meta` is an RpcMeta with the schema's field names, or raw bytes. */
export function frame(meta, message = [], attachment = []) {
  const metaBytes = Buffer.isBuffer(meta)
    ? meta
    : encode('RpcMeta', { attachment_size: attachment.length, ...meta });
  const body = Buffer.concat([metaBytes, Buffer.from(message), Buffer.from(attachment)]);
  return Buffer.concat([header(body.length, metaBytes.length), body]);
}

export function record(tag, data, length = data.byteLength) {
  const head = Buffer.alloc(12);
  head.writeInt32LE(tag);
  head.writeBigInt64LE(BigInt(length), 4);
  return Buffer.concat([head, Buffer.from(data.buffer, data.byteOffset, data.byteLength)]);
}

export const variable = (fields) => encode('VariableMessage', fields);

export const call = (method, id, more = {}) => ({
  request: { service_name: 'sendrecv.SendRecvService', method_name: method },
  correlation_id: id,
  ...more,
});

/** A whole SendVariable frame for a float32 vector. */
export const pushFrame = (id, varname, values) =>
  frame(
    call('SendVariable', id),
    variable({ varname, data_type: 5, dims: [values.length] }),
    record(8, values),
  );

/** A whole GetVariable reply for a float32 vector. */
export const fetchReply = (id, values) =>
  frame(
    { correlation_id: id },
    variable({ varname: 'w', data_type: 5, dims: [values.length] }),
    record(8, values),
  );

/** `type` is a FrameType's number. The sender's own id is 77. */
export function streamFrame(stream_id, type, data = '', more = {}) {
  const meta = encode('StreamFrameMeta', {
    stream_id: String(stream_id),
    source_stream_id: 77,
    frame_type: type,
    ...more,
  });
  return Buffer.concat([header(meta.length + data.length, meta.length, 'STRM'), meta, Buffer.from(data)]);
}
