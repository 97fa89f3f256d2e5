// What calls and replies both say about their own encoding.
import { checkFunction, checkInteger, checkText, entriesOf, invalid, isList } from '../core/checks.js';
import { TensorwireError } from '../core/errors.js';
import { rpcNameOf } from '../core/rpc-codes.js';
import { GrpcStatus, handlerNumbers } from '../protocol/status.js';

/** Strings by name that travel with a call or a reply. Over HTTP and gRPC they are headers or metadata. */
export type UserFields = ReadonlyMap<string, string> | Readonly<Record<string, string>>;

/** A checked copy, with `fields` over `defaults`. */
export function userFieldMap(
  fields: UserFields | undefined,
  defaults?: Map<string, string>,
): Map<string, string> | undefined {
  if (fields === undefined) return defaults;
  const map = new Map(defaults);
  for (const [key, value] of entriesOf('userFields', fields)) {
    const name = checkText('userFields', key);
    map.set(name, checkText(`userFields[${name}]`, value));
  }
  return map;
}

/**
 * Makes an error for a handler or an interceptor to throw, which answers the call with this nonzero number and this
 * text. The text of any other error is kept from the client.
 */
export function rpcError(code: number, text: string, userFields?: UserFields): TensorwireError {
  if (checkInteger('code', code, -(2 ** 31), 2 ** 31 - 1) === 0)
    throw invalid('code', code, '0 means success');
  // It often quotes a field of the request, which in proto2 need not be UTF-8.
  const errorText = checkText('text', typeof text === 'string' ? text.toWellFormed() : text);
  return new TensorwireError('REMOTE', errorText, {
    rpcCode: code,
    errorText,
    userFields: userFieldMap(userFields),
  });
}

/**
 * Makes an error for a handler or an interceptor to throw, which answers the call with a `GrpcStatus` and this text.
 * Clients of other protocols get the number that stands for the status.
 */
export function grpcError(status: number, text: string, userFields?: UserFields): TensorwireError {
  const grpcStatus = checkInteger('status', status, GrpcStatus.CANCELLED, GrpcStatus.UNAUTHENTICATED);
  const numbers = handlerNumbers(grpcStatus);
  return Object.assign(rpcError(numbers.rpcCode, text, userFields), numbers, { grpcStatus });
}

/** As `rpcError`, for one of our own errors whose whole text is meant for the client. */
export function refusal(rpcCode: number, error: TensorwireError): TensorwireError {
  return Object.assign(error, { rpcCode, rpcName: rpcNameOf(rpcCode), errorText: error.message });
}

export function checkInterceptors<T>(interceptors: readonly T[] = []): readonly T[] {
  if (!isList(interceptors)) throw invalid('interceptors', interceptors, 'it must be an array of functions');
  for (const interceptor of interceptors) checkFunction('interceptors', interceptor);
  return [...interceptors];
}

/** Throws for an option that is among these `settings`, which belong to `owner` and so would be ignored. */
export function refuseOptions(options: object, settings: object, owner: string): void {
  for (const [name, value] of Object.entries(options))
    if (value !== undefined && (Object.hasOwn(settings, name) || name === 'onError'))
      throw invalid(name, value, `it must be set on ${owner}`);
}
