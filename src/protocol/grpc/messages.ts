// What gRPC's clients and servers share: the messages of a call, and its status.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { unescape } from 'node:querystring';
import { fieldError } from '../../core/errors.js';
import type { Prefix } from '../body/envelope.js';
import { compressTypeIn, ERROR_CODE, errorCodeIn, headerOf } from '../http/headers.js';
import { GrpcStatus, grpcStatusOf, rpcCodeOfGrpc, type Refusal } from '../status.js';

export const ENCODING = 'grpc-encoding';
export const ACCEPT_ENCODING = 'grpc-accept-encoding';
export const STATUS = 'grpc-status';
/** gRPC's C core refuses trailers over 8 KiB, and then tells nothing of the status. */
const MAX_MESSAGE = 6000;

/** The compress type of the message that follows. */
export function compressTypeOf({ flags }: Prefix, headers: IncomingHttpHeaders): number {
  const compressType = flags === 1 ? compressTypeIn(headers, ENCODING) : 0;
  if (flags === 0 || compressType !== 0) return compressType;
  const rule = flags === 1 ? `${ENCODING} names no compression` : 'it must be 0 or 1';
  throw Object.assign(fieldError('BAD_FRAME', 'the compressed flag', flags, rule, 0), {
    grpcStatus: GrpcStatus.INTERNAL,
  });
}

/** Cut between two characters, if it is too long. */
function percentEncoded(text: string): string {
  let encoded = '';
  for (const character of text.slice(0, MAX_MESSAGE).toWellFormed()) {
    const next = /[ -$&-~]/.test(character) ? character : encodeURIComponent(character);
    if (encoded.length + next.length > MAX_MESSAGE) break;
    encoded += next;
  }
  // A header's value cannot start or end with a space.
  return encoded.replace(/^ | $/g, '%20');
}

export const statusHeaders = (refusal: Refusal): OutgoingHttpHeaders => ({
  [STATUS]: grpcStatusOf(refusal),
  'grpc-message': percentEncoded(refusal.errorText),
  [ERROR_CODE]: refusal.rpcCode,
});

/** Undefined for success. */
export function refusalIn(trailers: IncomingHttpHeaders): Refusal | undefined {
  const text = headerOf(trailers, STATUS) ?? '';
  const grpcStatus = /^\d{1,9}$/.test(text) ? Number(text) : GrpcStatus.UNKNOWN;
  if (grpcStatus === GrpcStatus.OK) return undefined;
  const errorText = unescape(Buffer.from(headerOf(trailers, 'grpc-message') ?? '', 'latin1').toString());
  return { rpcCode: errorCodeIn(trailers) ?? rpcCodeOfGrpc(grpcStatus), errorText, grpcStatus };
}
