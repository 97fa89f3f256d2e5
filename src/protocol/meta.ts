// What a call or a reply says about itself. The words and numbers are brpc's, to which every protocol maps its own.
import type { IncomingHttpHeaders } from 'node:http';
import { invalid } from '../core/checks.js';

/** The method that a call is for, and the ids that travel with it. */
export interface RequestMeta {
  /** The name of the service, usually with its package. */
  service: string;
  /** The name of the method within its service. */
  method: string;
  /** A 64-bit id for matching the client's logs with the server's. */
  logId?: bigint;
  /** The 64-bit id of the trace that the call belongs to. */
  traceId?: bigint;
  /** The 64-bit id of the call's span in its trace. */
  spanId?: bigint;
  /** The 64-bit id of the span that made the call. */
  parentSpanId?: bigint;
  /** A text that identifies the request in logs, which is `x-request-id` over HTTP. */
  requestId?: string;
  /** The milliseconds that were left of the client's deadline, if it told the server. */
  timeoutMs?: number;
}

/** Says how a call's or a reply's message is encoded, in brpc's numbers. */
export interface MessageMeta {
  /** The message's compression: 0 for none, 1 for snappy, 2 for gzip or 3 for zlib. It never covers the attachment. */
  compressType: number;
  /** Strings by name that the application sends with the message. */
  userFields?: Map<string, string>;
  /** The message's encoding: 0 for protobuf, 1 for JSON, 2 for proto-JSON or 3 for protobuf's text format. */
  contentType: number;
  /** The kind of checksum: 0 for none, or 1 for CRC32C. */
  checksumType: number;
  /** Whether the checksum covers the attachment too. brpc up to 1.17.0 then refuses a frame that has an attachment. */
  checksumWithAttachment: boolean;
}

/** The part of a meta that every protocol has. */
export interface CallMeta extends MessageMeta {
  /** The method to call and the call's ids. Only a call has it. */
  request?: RequestMeta;
  /** The client's credential, which goes with the first call on a connection. */
  authenticationData?: Uint8Array;
  /** @internal Unset for baidu_std, as are the next two. */
  protocol?: ProtocolName;
  /** @internal */
  http?: HttpRequest;
  /** @internal What `authenticate` returned for this call's own credential. */
  identity?: unknown;
  /** @internal What its handler has set. */
  replyHeaders?: Map<string, string>;
}

/** The protocol that a call arrived in: baidu_std, HTTP/1.1 (`http`), HTTP/2 (`h2`) or gRPC (`h2:grpc`). */
export type ProtocolName = 'baidu_std' | 'http' | 'h2' | 'h2:grpc';

/** The request that carried a call over HTTP or gRPC. All of it is the client's text, and none is percent-decoded. */
export interface HttpRequest {
  /** The HTTP verb, such as `POST`. */
  readonly method: string;
  /** The URL's path, without its query. */
  readonly path: string;
  /** The URL's query, without the question mark. */
  readonly query: string;
  /** What follows the method's name in the path, or what the `*` of its RESTful mapping has matched. */
  readonly unresolvedPath: string;
  /** The request's headers, with their names in lower case. */
  readonly headers: Readonly<IncomingHttpHeaders>;
}

/**
 * Whether a frame carries a CRC32C: `true` covers the message, and `with-attachment` covers both parts. brpc up to
 * 1.17.0 refuses the latter if there is an attachment.
 */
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
