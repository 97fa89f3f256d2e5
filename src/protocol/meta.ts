// What a call or a reply says about itself. The words and numbers are brpc's, to which every protocol maps its own.
import type { IncomingHttpHeaders } from 'node:http';
import { invalid } from '../core/checks.js';

export interface RequestMeta {
  service: string;
  method: string;
  logId?: bigint;
  traceId?: bigint;
  spanId?: bigint;
  parentSpanId?: bigint;
  requestId?: string;
  timeoutMs?: number;
}

export interface MessageMeta {
  /** 0 none, 1 snappy, 2 gzip, 3 zlib. It covers the message, never the attachment. */
  compressType: number;
  userFields?: Map<string, string>;
  /** 0 protobuf, 1 JSON, 2 proto-JSON, 3 protobuf text. */
  contentType: number;
  /** 0 none, 1 CRC32C. */
  checksumType: number;
  /** The checksum covers the attachment too. brpc up to 1.17.0 refuses such a frame if it has one. */
  checksumWithAttachment: boolean;
}

export interface CallMeta extends MessageMeta {
  request?: RequestMeta;
  authenticationData?: Uint8Array;
  /** Unset for baidu_std, as are the next two. */
  protocol?: ProtocolName;
  http?: HttpRequest;
  /** What `authenticate` returned for this call's own credential. */
  identity?: unknown;
  /** What its handler has set. */
  replyHeaders?: Map<string, string>;
}

/** What a call has arrived over. */
export type ProtocolName = 'baidu_std' | 'http' | 'h2' | 'h2:grpc';

/** The request that a call over HTTP or gRPC came as. All of it is the client's text, and none is percent-decoded. */
export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  /** Without the question mark. */
  readonly query: string;
  /** What follows the method's name in the path, or what the `*` of its RESTful mapping has matched. */
  readonly unresolvedPath: string;
  readonly headers: Readonly<IncomingHttpHeaders>;
}

/** `true` is a CRC32C of the message. brpc up to 1.17.0 refuses one `with-attachment` if there is an attachment. */
export type Checksum = boolean | 'with-attachment';

/** How a message is to be sent. */
export interface Encoding {
  readonly compressType: number;
  readonly checksum: Checksum;
  readonly userFields: Map<string, string> | undefined;
}

export function checkChecksum(checksum: unknown): Checksum {
  if (typeof checksum === 'boolean' || checksum === 'with-attachment') return checksum;
  throw invalid('checksum', checksum, 'it must be true, false or "with-attachment"');
}

export function checksumOf(meta: MessageMeta): Checksum {
  return meta.checksumType === 1 && (meta.checksumWithAttachment ? 'with-attachment' : true);
}

/** Ids are signed on the wire and unsigned in brpc's API, so both spellings of 64 bits pass. */
export function checkId(field: string, id: unknown): bigint {
  if (typeof id === 'bigint' && id >= -(2n ** 63n) && id < 2n ** 64n) return id;
  throw invalid(field, id, 'it must be a bigint that fits 64 bits', 2n ** 64n - 1n);
}
