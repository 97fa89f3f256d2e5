// The meta of a PRPC frame. proto/baidu_std.proto has the same fields as a schema.
import type { ProtoReader } from '../../../core/protobuf/reader.js';
import { ProtoWriter } from '../../../core/protobuf/writer.js';
import { CRC32C } from '../../checksum.js';
import type { CallMeta, Encoding, RequestMeta } from '../../meta.js';
import { MAX_ERROR_TEXT, type Refusal } from '../../status.js';
import { readStreamSettings, writeStreamSettings, type StreamSettings } from './stream-meta.js';

/** The part of a frame's meta that only a reply has. */
export interface ResponseMeta {
  /** brpc's number for the call's failure, or 0 for success. */
  errorCode: number;
  /** The server's explanation of a failure. */
  errorText?: string;
}

/** The `chunk_info` of a frame's meta, which tensorwire reads and writes but does not act on. */
export interface ChunkInfo {
  /** The id that all the chunks of one message share. */
  streamId: bigint;
  /** The number of this chunk within its message. */
  chunkId: bigint;
}

/** The meta of a baidu_std call or reply, as in brpc's `RpcMeta`. Its 64-bit ids are signed, as on the wire. */
export interface RpcMeta extends CallMeta {
  /** The outcome of the call. Only a reply has it. */
  response?: ResponseMeta;
  /** The id that matches a reply to its call on one connection. 0 is an id like any other. */
  correlationId: bigint;
  /** The size of the attachment, in bytes. */
  attachmentSize: number;
  /** Marks the frame as one chunk of a larger message. tensorwire does not join chunks. */
  chunkInfo?: ChunkInfo;
  /** The streams that a call offers, or that a reply accepts. */
  streamSettings?: StreamSettings;
  /** The checksum as it is on the wire, if the frame has one. */
  checksumValue?: Uint8Array;
}

/** A meta with protobuf's defaults. Every field is present, so that all metas have one shape in the engine. */
export function newMeta(correlationId: bigint): RpcMeta {
  return {
    request: undefined,
    response: undefined,
    compressType: 0,
    correlationId,
    attachmentSize: 0,
    chunkInfo: undefined,
    authenticationData: undefined,
    streamSettings: undefined,
    userFields: undefined,
    contentType: 0,
    checksumType: 0,
    checksumValue: undefined,
    checksumWithAttachment: false,
  };
}

export function metaFor(correlationId: bigint, encoding: Encoding, contentType: number): RpcMeta {
  const meta = newMeta(correlationId);
  meta.compressType = encoding.compressType;
  meta.contentType = contentType;
  meta.userFields = encoding.userFields;
  meta.checksumType = encoding.checksum ? CRC32C : 0;
  meta.checksumWithAttachment = encoding.checksum === 'with-attachment';
  return meta;
}

export function refusalMeta(correlationId: bigint, { rpcCode, errorText, userFields }: Refusal): RpcMeta {
  const meta = newMeta(correlationId);
  meta.response = { errorCode: rpcCode, errorText: errorText.slice(0, MAX_ERROR_TEXT) };
  meta.userFields = userFields && new Map(userFields);
  return meta;
}

export function refusalIn({ response, userFields }: RpcMeta): Refusal | undefined {
  if (!response?.errorCode) return undefined;
  return { rpcCode: response.errorCode, errorText: response.errorText ?? '', userFields };
}

/** A nested message that comes twice is merged, as protobuf has it: hence `earlier`, and `readMeta` checks the whole. */
function readRequest(reader: ProtoReader, earlier: Partial<RequestMeta> = {}): RequestMeta {
  const request = earlier;
  const outer = reader.enter();
  while (reader.more) {
    const field = reader.field();
    if (field === 1) request.service = reader.text();
    else if (field === 2) request.method = reader.text();
    else if (field === 3) request.logId = reader.int64();
    else if (field === 4) request.traceId = reader.int64();
    else if (field === 5) request.spanId = reader.int64();
    else if (field === 6) request.parentSpanId = reader.int64();
    // The Java and Go implementations put repeated messages here, so any bytes must pass.
    else if (field === 7) request.requestId = reader.text();
    else if (field === 8) request.timeoutMs = reader.int32();
    else reader.skip();
  }
  reader.leave(outer);
  return request as RequestMeta;
}

function readResponse(reader: ProtoReader, earlier: ResponseMeta = { errorCode: 0 }): ResponseMeta {
  const response = earlier;
  const outer = reader.enter();
  while (reader.more) {
    const field = reader.field();
    if (field === 1) response.errorCode = reader.int32();
    else if (field === 2) response.errorText = reader.text();
    else reader.skip();
  }
  reader.leave(outer);
  return response;
}

function readChunkInfo(reader: ProtoReader, earlier?: ChunkInfo): ChunkInfo {
  let { streamId, chunkId }: Partial<ChunkInfo> = earlier ?? {};
  const outer = reader.enter();
  while (reader.more) {
    const field = reader.field();
    if (field === 1) streamId = reader.int64();
    else if (field === 2) chunkId = reader.int64();
    else reader.skip();
  }
  reader.leave(outer);
  return { streamId, chunkId } as ChunkInfo;
}

function readUserField(reader: ProtoReader, fields = new Map<string, string>()): Map<string, string> {
  let key = '';
  let value = '';
  const outer = reader.enter();
  while (reader.more) {
    const field = reader.field();
    if (field === 1) key = reader.text();
    else if (field === 2) value = reader.text();
    else reader.skip();
  }
  reader.leave(outer);
  return fields.set(key, value);
}

/** brpc always writes field 12, so an empty one means that there is none. */
function readChecksum(reader: ProtoReader): Uint8Array | undefined {
  const value = reader.bytes();
  return value.length > 0 ? value : undefined;
}

export function readMeta(reader: ProtoReader): RpcMeta {
  const meta = newMeta(0n);
  while (reader.more) {
    const field = reader.field();
    if (field === 1) meta.request = readRequest(reader, meta.request);
    else if (field === 2) meta.response = readResponse(reader, meta.response);
    else if (field === 3) meta.compressType = reader.int32();
    else if (field === 4) meta.correlationId = reader.int64();
    else if (field === 5) meta.attachmentSize = reader.int32();
    else if (field === 6) meta.chunkInfo = readChunkInfo(reader, meta.chunkInfo);
    else if (field === 7) meta.authenticationData = reader.bytes();
    else if (field === 8) meta.streamSettings = readStreamSettings(reader, meta.streamSettings);
    else if (field === 9) meta.userFields = readUserField(reader, meta.userFields);
    else if (field === 10) meta.contentType = reader.int32();
    else if (field === 11) meta.checksumType = reader.int32();
    else if (field === 12) meta.checksumValue = readChecksum(reader);
    else if (field === 13) meta.checksumWithAttachment = reader.bool();
    else reader.skip();
  }
  if (meta.request) {
    reader.required('request.service_name', meta.request.service);
    reader.required('request.method_name', meta.request.method);
  }
  if (meta.chunkInfo) {
    reader.required('chunk_info.stream_id', meta.chunkInfo.streamId);
    reader.required('chunk_info.chunk_id', meta.chunkInfo.chunkId);
  }
  if (meta.streamSettings) reader.required('stream_settings.stream_id', meta.streamSettings.streamId);
  return meta;
}

const namesWriter = new ProtoWriter();
let lastNames: { service: string; method: string; bytes: Uint8Array } | undefined;

/** They are most of a small call's bytes, and usually those of the call before. */
function namesOf({ service, method }: RequestMeta): Uint8Array {
  if (lastNames?.service !== service || lastNames.method !== method)
    lastNames = { service, method, bytes: namesWriter.begin().text(1, service).text(2, method).finish() };
  return lastNames.bytes;
}

function writeRequest(writer: ProtoWriter, request: RequestMeta): void {
  const mark = writer.open(1);
  writer.raw(namesOf(request));
  if (request.logId !== undefined) writer.integer(3, request.logId);
  if (request.traceId !== undefined) writer.integer(4, request.traceId);
  if (request.spanId !== undefined) writer.integer(5, request.spanId);
  if (request.parentSpanId !== undefined) writer.integer(6, request.parentSpanId);
  if (request.requestId !== undefined) writer.text(7, request.requestId);
  if (request.timeoutMs !== undefined) writer.integer(8, request.timeoutMs);
  writer.close(mark);
}

/** Writes what brpc's C++ would, which includes fields 3, 10, 11 and 12 even when they are zero or empty. */
export function writeMeta(writer: ProtoWriter, meta: RpcMeta): void {
  if (meta.request) writeRequest(writer, meta.request);
  if (meta.response) {
    const mark = writer.open(2);
    writer.integer(1, meta.response.errorCode);
    if (meta.response.errorText) writer.text(2, meta.response.errorText);
    writer.close(mark);
  }
  writer.integer(3, meta.compressType).integer(4, meta.correlationId);
  if (meta.attachmentSize > 0) writer.integer(5, meta.attachmentSize);
  if (meta.chunkInfo) {
    const mark = writer.open(6);
    writer.integer(1, meta.chunkInfo.streamId).integer(2, meta.chunkInfo.chunkId).close(mark);
  }
  if (meta.authenticationData) writer.bytes(7, meta.authenticationData);
  if (meta.streamSettings) writeStreamSettings(writer, 8, meta.streamSettings);
  if (meta.userFields) {
    for (const [key, value] of meta.userFields) {
      const mark = writer.open(9);
      writer.text(1, key).text(2, value).close(mark);
    }
  }
  writer.integer(10, meta.contentType).integer(11, meta.checksumType);
  if (meta.checksumValue) writer.bytes(12, meta.checksumValue);
  else writer.open(12);
  if (meta.checksumWithAttachment) writer.integer(13, true);
}
