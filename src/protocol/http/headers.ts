// What a call's meta is in headers, as brpc and gRPC spell it.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { invalid } from '../../core/checks.js';
import { fieldError } from '../../core/errors.js';
import { COMPRESSIONS } from '../compression.js';
import type { MessageMeta, RequestMeta } from '../meta.js';
import { GrpcStatus } from '../status.js';

/** Of all the headers of a request or a response. It is also the most that Node's HTTP/2 sends. */
export const MAX_HEADER_SIZE = 64 * 1024;
/** brpc's number for a failure. We send it over gRPC too. */
export const ERROR_CODE = 'x-bd-error-code';

/** Node gives a list only for `set-cookie`. */
export const headerOf = (headers: IncomingHttpHeaders, name: string): string | undefined =>
  headers[name]?.toString();

/** Any bytes but controls, as Node takes them. */
export function headerValue(field: string, bytes: Uint8Array, shown: unknown): string {
  const text = Buffer.from(bytes).toString('latin1');
  if (!/[^ -~\x80-\xff]|^ | $/.test(text)) return text;
  throw invalid(
    field,
    shown,
    'it travels as a header, so it can have no control character, and no space at either end',
  );
}

export function errorCodeIn(headers: IncomingHttpHeaders): number | undefined {
  const text = headerOf(headers, ERROR_CODE) ?? '';
  return /^-?[1-9]\d{0,9}$/.test(text) ? Number(text) | 0 || undefined : undefined;
}

/** By content type. */
const SUBTYPES = ['proto', 'json', 'proto-json', 'proto-text'];

export const mediaTypeOf = (contentType: number, grpc: boolean): string =>
  grpc && contentType === 0
    ? 'application/grpc'
    : `application/${grpc ? 'grpc+' : ''}${SUBTYPES[contentType] ?? ''}`;

const MEDIA_TYPES = new Map<string, number>([
  ...SUBTYPES.flatMap((subtype, type) => [
    [`application/${subtype}`, type] as const,
    [`application/grpc+${subtype}`, type] as const,
  ]),
  ...['grpc', 'protobuf', 'x-protobuf'].map((subtype) => [`application/${subtype}`, 0] as const),
]);

/** Undefined for one that names no encoding of a message. */
export function contentTypeIn({ 'content-type': text = '' }: IncomingHttpHeaders): number | undefined {
  return MEDIA_TYPES.get(text) ?? MEDIA_TYPES.get(text.replace(/;.*/s, '').trim().toLowerCase());
}

export const isGrpc = (headers: IncomingHttpHeaders): boolean =>
  /^application\/grpc($|[+;\s])/i.test(headers['content-type'] ?? '');

/** By compress type. Snappy has no name in HTTP or gRPC. */
const CODINGS = ['identity', undefined, 'gzip', 'deflate'];
export const ACCEPTED_CODINGS = 'gzip,deflate';

export function codingOf(compressType: number): string {
  const coding = CODINGS[compressType];
  if (coding !== undefined) return coding;
  throw invalid(
    'compression',
    COMPRESSIONS[compressType],
    'over HTTP and gRPC it must be "none", "gzip" or "zlib"',
  );
}

export function compressTypeIn(headers: IncomingHttpHeaders, name: string): number {
  const coding = headerOf(headers, name) ?? 'identity';
  const compressType = CODINGS.indexOf(coding.toLowerCase());
  if (compressType >= 0) return compressType;
  const error = fieldError('UNSUPPORTED', name, coding, 'it must be gzip, deflate or identity');
  throw Object.assign(error, { httpStatus: 415, grpcStatus: GrpcStatus.UNIMPLEMENTED });
}

/** The compress type to answer with: the one that is wanted, if the client's list has it, or else one that it has. */
export function acceptedType(wanted: number, accepted = ''): number {
  if (wanted === 0) return 0;
  const codings = accepted
    .toLowerCase()
    .split(',')
    .filter((item) => !/;\s*q=0(\.0*)?\s*$/.test(item));
  const has = (type: number): boolean => codings.some((item) => item.split(';')[0]?.trim() === CODINGS[type]);
  return [wanted, 2, 3].find(has) ?? 0;
}

export const metaOf = (contentType: number, userFields: Map<string, string> | undefined): MessageMeta => ({
  contentType,
  compressType: 0,
  userFields,
  checksumType: 0,
  checksumWithAttachment: false,
});

const ID_HEADERS = [
  ['logId', 'log-id'],
  ['traceId', 'x-bd-trace-id'],
  ['spanId', 'x-bd-span-id'],
  ['parentSpanId', 'x-bd-parent-span-id'],
] as const;

const UNIT_MS: Readonly<Record<string, number>> = { H: 3600e3, M: 60e3, S: 1e3, m: 1, u: 1e-3, n: 1e-6 };
/** A timeout has at most eight digits. */
const MAX_TIMEOUT = 99_999_999;

export function writeRequestMeta(headers: OutgoingHttpHeaders, request: RequestMeta): void {
  for (const [key, name] of ID_HEADERS) {
    const id = request[key];
    if (id !== undefined) headers[name] = String(BigInt.asUintN(64, id));
  }
  const { requestId, timeoutMs } = request;
  if (requestId !== undefined)
    headers['x-request-id'] = headerValue('requestId', Buffer.from(requestId), requestId);
  if (timeoutMs !== undefined)
    headers['grpc-timeout'] = timeoutMs > MAX_TIMEOUT ? `${Math.ceil(timeoutMs / 1000)}S` : `${timeoutMs}m`;
}

export function readRequestMeta(headers: IncomingHttpHeaders, request: RequestMeta): void {
  for (const [key, name] of ID_HEADERS) {
    const text = headerOf(headers, name);
    if (text === undefined) continue;
    if (!/^\d{1,20}$/.test(text) || BigInt(text) >= 2n ** 64n)
      throw fieldError(
        'BAD_FRAME',
        name,
        text,
        'it must be a decimal number that fits 64 bits',
        2n ** 64n - 1n,
      );
    request[key] = BigInt(text);
  }
  const [requestId, timeout] = [headerOf(headers, 'x-request-id'), headerOf(headers, 'grpc-timeout')];
  if (requestId !== undefined) request.requestId = Buffer.from(requestId, 'latin1').toString();
  if (timeout === undefined) return;
  // brpc writes more than eight digits for a long timeout.
  if (!/^\d{1,12}[HMSmun]$/.test(timeout))
    throw fieldError('BAD_FRAME', 'grpc-timeout', timeout, 'it must be a number and then H, M, S, m, u or n');
  request.timeoutMs = Math.max(1, Math.ceil(parseInt(timeout, 10) * (UNIT_MS[timeout.slice(-1)] ?? 1)));
}
