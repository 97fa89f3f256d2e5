// How a failure is numbered by brpc, by gRPC and by HTTP.
import { TensorwireError, type ErrorDetails } from '../core/errors.js';
import { RpcCode, rpcCodeText } from '../core/rpc-codes.js';
import { printable } from '../core/text.js';

/** gRPC's status codes, as `grpcError` takes them and an error's `grpcStatus` has them. */
export const GrpcStatus = Object.freeze({
  /** The call succeeded. */
  OK: 0,
  /** The call was cancelled, usually by its client. */
  CANCELLED: 1,
  /** The call failed for a reason that no other status describes. */
  UNKNOWN: 2,
  /** The request is wrong, whatever state the server is in. */
  INVALID_ARGUMENT: 3,
  /** The deadline passed before the call finished. The server may still have acted on it. */
  DEADLINE_EXCEEDED: 4,
  /** Something that the request names does not exist. */
  NOT_FOUND: 5,
  /** Something that the request would create exists already. */
  ALREADY_EXISTS: 6,
  /** The caller is known, but may not do this. */
  PERMISSION_DENIED: 7,
  /** A quota, a size limit or a concurrency limit was reached. */
  RESOURCE_EXHAUSTED: 8,
  /** The server is not in the state that the call needs. */
  FAILED_PRECONDITION: 9,
  /** The call conflicted with another, as in a failed transaction. */
  ABORTED: 10,
  /** The request goes past the end of a valid range. */
  OUT_OF_RANGE: 11,
  /** The server does not have or support the method. */
  UNIMPLEMENTED: 12,
  /** The server failed, as when its handler threw. */
  INTERNAL: 13,
  /** The service cannot be reached for now, so a later retry may succeed. */
  UNAVAILABLE: 14,
  /** Data was lost or corrupted beyond recovery. */
  DATA_LOSS: 15,
  /** The call has no valid credential. */
  UNAUTHENTICATED: 16,
} as const);

/** What a client is told of a call that failed. A status that is unset follows from `rpcCode`. */
export interface Refusal extends Pick<ErrorDetails, 'userFields' | 'grpcStatus' | 'httpStatus'> {
  readonly rpcCode: number;
  readonly errorText: string;
}

/** Of a refusal's text, in a meta or as the body of an HTTP response. It is far below any client's limit on a meta. */
export const MAX_ERROR_TEXT = 16 * 1024;

/** brpc's own table: its number, the gRPC status and the HTTP status. A status reads as the first number that has it. */
const STATUSES: readonly (readonly [rpcCode: number, grpc: number, http: number])[] = [
  [RpcCode.EINTERNAL, GrpcStatus.INTERNAL, 500],
  [RpcCode.ENOMETHOD, GrpcStatus.UNIMPLEMENTED, 404],
  [RpcCode.ENOSERVICE, GrpcStatus.UNIMPLEMENTED, 404],
  [RpcCode.EINVAL, GrpcStatus.INVALID_ARGUMENT, 400],
  [RpcCode.EREQUEST, GrpcStatus.INVALID_ARGUMENT, 400],
  [RpcCode.ERPCAUTH, GrpcStatus.UNAUTHENTICATED, 401],
  [RpcCode.ERPCTIMEDOUT, GrpcStatus.DEADLINE_EXCEEDED, 504],
  [RpcCode.ETIMEDOUT, GrpcStatus.INTERNAL, 504],
  [RpcCode.ELIMIT, GrpcStatus.RESOURCE_EXHAUSTED, 503],
  [RpcCode.EPERM, GrpcStatus.PERMISSION_DENIED, 403],
  [RpcCode.ECANCELED, GrpcStatus.CANCELLED, 500],
  [RpcCode.EEXIST, GrpcStatus.ALREADY_EXISTS, 409],
  // brpc reads this status as 2001, which is never retried. It cannot be 2003, which promises that the call did not run.
  [RpcCode.EHOSTDOWN, GrpcStatus.UNAVAILABLE, 503],
  [RpcCode.ELOGOFF, GrpcStatus.UNAVAILABLE, 503],
];

/** For the gRPC statuses that brpc has no number for. */
const OTHER_HTTP_STATUSES: Readonly<Partial<Record<number, number>>> = {
  [GrpcStatus.NOT_FOUND]: 404,
  [GrpcStatus.FAILED_PRECONDITION]: 400,
  [GrpcStatus.ABORTED]: 409,
  [GrpcStatus.OUT_OF_RANGE]: 400,
};

const rowOf = (rpcCode: number): (typeof STATUSES)[number] | undefined =>
  STATUSES.find(([code]) => code === rpcCode);

export const grpcStatusOf = ({ rpcCode, grpcStatus }: Refusal): number =>
  grpcStatus ?? rowOf(rpcCode)?.[1] ?? GrpcStatus.INTERNAL;

export const httpStatusOf = ({ rpcCode, grpcStatus = 0, httpStatus }: Refusal): number =>
  httpStatus ?? OTHER_HTTP_STATUSES[grpcStatus] ?? rowOf(rpcCode)?.[2] ?? 500;

export const rpcCodeOfGrpc = (status: number): number =>
  STATUSES.find(([, grpc]) => grpc === status)?.[0] ?? RpcCode.EINTERNAL;

/** For a gRPC status that a handler may have chosen. RESOURCE_EXHAUSTED cannot then be 2004, which promises that none ran. */
export const handlerNumbers = (status: number): Pick<Refusal, 'rpcCode' | 'httpStatus'> =>
  status === GrpcStatus.RESOURCE_EXHAUSTED
    ? { rpcCode: RpcCode.EAGAIN, httpStatus: 429 }
    : { rpcCode: rpcCodeOfGrpc(status) };

/** For an error whose text is meant for the client. */
export function refusalOf(error: TensorwireError): Refusal {
  const { rpcCode = RpcCode.EREQUEST, errorText = error.message, userFields, grpcStatus, httpStatus } = error;
  const tooLarge =
    error.code === 'LIMIT_EXCEEDED' && (rpcCode === RpcCode.EREQUEST || rpcCode === RpcCode.ERESPONSE);
  return {
    rpcCode,
    errorText,
    userFields,
    grpcStatus: grpcStatus ?? (tooLarge ? GrpcStatus.RESOURCE_EXHAUSTED : undefined),
    httpStatus: httpStatus ?? (tooLarge && rpcCode === RpcCode.EREQUEST ? 413 : undefined),
  };
}

const MAX_SHOWN_TEXT = 2000;

/** The error of a call that its server refused. */
export function remoteError(refusal: Refusal): TensorwireError {
  const { rpcCode, errorText, grpcStatus, httpStatus } = refusal;
  const grpcName = Object.keys(GrpcStatus)[grpcStatus ?? -1] ?? grpcStatus;
  const status = httpStatus ? `, HTTP status ${httpStatus}` : grpcName ? `, gRPC status ${grpcName}` : '';
  const text = `the server answered with error ${rpcCodeText(rpcCode)}${status}: ${printable(errorText, MAX_SHOWN_TEXT)}`;
  return new TensorwireError('REMOTE', text, { ...refusal, remote: true });
}

export const cancelledError = (): TensorwireError =>
  new TensorwireError('ABORTED', 'the client cancelled the call', { rpcCode: RpcCode.ECANCELED });

/** For whatever still waits on a call that is over. One error serves them all, since making one costs more than a small call. */
export const CALL_ENDED = new TensorwireError('CLOSED', 'the call has ended', { rpcCode: RpcCode.ECANCELED });
