import { getSystemErrorMap } from 'node:util';
import { rpcNameOf } from './rpc-codes.js';
import { printable, show } from './text.js';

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

/** What went wrong. A code keeps its meaning across releases; `docs/errors.md` explains each. */
export type ErrorCode = (typeof ERROR_CODES)[number];

export interface ErrorDetails {
  /** The argument, option or wire field at fault. */
  readonly field?: string;
  /** What that field held. */
  readonly value?: unknown;
  /** The bound that it broke, or the value that it had to have. */
  readonly limit?: unknown;
  /** Where in a byte stream or file the fault lies. */
  readonly offset?: number;
  /** brpc's number for a failed call, such as 1008, or an errno. */
  readonly rpcCode?: number;
  /** For a call over gRPC or HTTP: the status that its server answered with. */
  readonly grpcStatus?: number;
  readonly httpStatus?: number;
  /** The peer, as `host:port`. */
  readonly endpoint?: string;
  /** For a failed call: true if the server answered with this error, and false if it arose here. */
  readonly remote?: boolean;
  /** The text and the user fields of an error reply, exactly as they travel. */
  readonly errorText?: string;
  readonly userFields?: ReadonlyMap<string, string>;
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

/** Every error that tensorwire throws. Its message is one line, with any peer's text made printable. */
export class TensorwireError extends Error implements ErrorDetails {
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
  return new TensorwireError(code, thrown instanceof Error ? thrown.message : show(thrown), {
    cause: thrown,
  });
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
