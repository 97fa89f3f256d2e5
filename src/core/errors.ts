import { getSystemErrorMap, types } from 'node:util';
import { rpcNameOf } from './rpc-codes.js';
import { printable, show } from './text.js';

/** Every value that an error's `code` can have. */
export const ERROR_CODES = [
  'INVALID_ARGUMENT',
  'BUFFER_DETACHED',
  'OUT_OF_MEMORY',
  'DEVICE',
  'LIMIT_EXCEEDED',
  'UNSUPPORTED',
  'MISMATCH',
  'BAD_FRAME',
  'BAD_CHECKSUM',
  'BAD_MESSAGE',
  'BAD_VARIABLE',
  'BAD_FILE',
  'NOT_FOUND',
  'IO',
  'CONNECTION',
  'TIMEOUT',
  'ABORTED',
  'CLOSED',
  'REMOTE',
  'INTERNAL',
] as const;

/** The kind of a failure, for programs to test. A code keeps its meaning across releases. */
export type ErrorCode = (typeof ERROR_CODES)[number];

/** The facts that an error carries beside its message. Each is set only where it applies. */
export interface ErrorDetails {
  /** The argument, option or wire field that is at fault. */
  readonly field?: string;
  /** The value that the faulty field had. */
  readonly value?: unknown;
  /** The bound that the value broke, or the value that was required. */
  readonly limit?: unknown;
  /** The position of the fault in a byte stream or a file, in bytes. */
  readonly offset?: number;
  /** brpc's number for a failed call, such as 1008, or an errno. `RpcCode` lists them. */
  readonly rpcCode?: number;
  /** The status that the server answered a gRPC call with. `GrpcStatus` lists them. */
  readonly grpcStatus?: number;
  /** The status that the server answered a plain HTTP call with. */
  readonly httpStatus?: number;
  /** The address of the peer, such as `host:port`. */
  readonly endpoint?: string;
  /** For a failed call, true if the server answered with this error, and false if it arose in this process. */
  readonly remote?: boolean;
  /** The text of the server's error reply, exactly as it was sent. */
  readonly errorText?: string;
  /** The user fields that came with the server's error reply. */
  readonly userFields?: ReadonlyMap<string, string>;
  /** The error, or the abort reason, that led to this one. */
  readonly cause?: unknown;
}

const MAX_MESSAGE_LENGTH = 2400;

/** Names in a message can be a peer's, of any length. The place is at the start and the cause at the end, so both stay. */
function shortened(message: string): string {
  const half = MAX_MESSAGE_LENGTH / 2;
  return message.length > MAX_MESSAGE_LENGTH
    ? `${message.slice(0, half)}...${message.slice(-half)}`
    : message;
}

/** The class of every error that tensorwire throws. Its message is one line, with a peer's text made printable. */
export class TensorwireError extends Error implements ErrorDetails {
  /** The kind of failure. Test this rather than the message, since it keeps its meaning across releases. */
  readonly code: ErrorCode;
  declare readonly field?: string;
  declare readonly value?: unknown;
  declare readonly limit?: unknown;
  declare readonly offset?: number;
  declare readonly rpcCode?: number;
  /** brpc's name for `rpcCode`, such as `ERPCTIMEDOUT`, if it has one. */
  declare readonly rpcName?: string;
  declare readonly grpcStatus?: number;
  declare readonly httpStatus?: number;
  declare readonly endpoint?: string;
  declare readonly remote?: boolean;
  declare readonly errorText?: string;
  declare readonly userFields?: ReadonlyMap<string, string>;

  /** Makes an error with the given details. A message over 2400 characters loses its middle. */
  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    const { cause, ...facts } = details;
    super(printable(shortened(message)), cause === undefined ? undefined : { cause });
    this.code = code;
    for (const [key, value] of Object.entries<unknown>({ ...facts, rpcName: rpcNameOf(facts.rpcCode) })) {
      if (value !== undefined) Reflect.set(this, key, value);
    }
  }
}
TensorwireError.prototype.name = 'TensorwireError';

/** An error that reads "FIELD is VALUE; RULE". */
export function fieldError(
  code: ErrorCode,
  field: string,
  value: unknown,
  rule: string,
  limit?: unknown,
): TensorwireError {
  return new TensorwireError(code, `${field} is ${show(value)}; ${rule}`, { field, value, limit });
}

/** The error for a size over its limit. `option` names the setting that raises the limit, if one does. */
export function limitError(
  field: string,
  value: number | bigint,
  limit: number,
  option?: string,
): TensorwireError {
  const rule = option === undefined ? `the limit is ${limit}` : `the limit is ${limit} (${option})`;
  return fieldError('LIMIT_EXCEEDED', field, value, rule, limit);
}

/** The error for a failed system call. `errno` is negative, as the addon and libuv give it. */
export function systemError(
  code: ErrorCode,
  action: string,
  errno: number,
  rpcCode?: number,
): TensorwireError {
  const [name, text] = getSystemErrorMap().get(errno) ?? [`errno ${-errno}`, 'unknown error'];
  return new TensorwireError(code, `cannot ${action}: ${text} (${name})`, {
    field: 'errno',
    value: name,
    rpcCode,
  });
}

/** Anything thrown as our error class; what is not one already gets `code`. */
export function asError(thrown: unknown, code: ErrorCode = 'INTERNAL'): TensorwireError {
  if (thrown instanceof TensorwireError) return thrown;
  // Under Jest, Node's own errors come from another realm.
  const isError = thrown instanceof Error || types.isNativeError(thrown);
  return new TensorwireError(code, isError ? thrown.message : show(thrown), { cause: thrown });
}

/** The same fault with `context` before its message, and with more details or another code. */
export function inContext(
  context: string,
  error: TensorwireError,
  more: ErrorDetails & { readonly code?: ErrorCode } = {},
): TensorwireError {
  const { code = error.code, ...added } = more;
  const { field, value, limit, offset, rpcCode, endpoint, remote, errorText, userFields, cause } = error;
  const details = { field, value, limit, offset, rpcCode, endpoint, remote, errorText, userFields, cause };
  const { grpcStatus, httpStatus } = error;
  return new TensorwireError(code, `${context}: ${error.message}`, {
    ...details,
    grpcStatus,
    httpStatus,
    ...added,
  });
}

/** A failure of Node's `fs` as our error class. */
export function ioError(action: string, thrown: unknown): TensorwireError {
  const { errno } = thrown as NodeJS.ErrnoException;
  return errno === undefined ? asError(thrown, 'IO') : systemError('IO', action, errno);
}
