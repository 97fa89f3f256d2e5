// What calls and replies both say about their own encoding.
import { checkFunction, checkInteger, checkObject, checkText, invalid, isList } from '../core/checks.js';
import { TensorwireError } from '../core/errors.js';
import { rpcNameOf } from '../core/rpc-codes.js';
import type { RpcMeta } from '../protocol/baidu-std/wire/meta.js';
import { CRC32C } from '../protocol/checksum.js';

/** `true` is a CRC32C of the message. brpc up to 1.17.0 refuses one `with-attachment` if there is an attachment. */
export type Checksum = boolean | 'with-attachment';

export type UserFields = ReadonlyMap<string, string> | Readonly<Record<string, string>>;

export function checkChecksum(checksum: unknown): Checksum {
  if (typeof checksum === 'boolean' || checksum === 'with-attachment') return checksum;
  throw invalid('checksum', checksum, 'it must be true, false or "with-attachment"');
}

export function setChecksum(meta: RpcMeta, checksum: Checksum): void {
  meta.checksumType = checksum ? CRC32C : 0;
  meta.checksumWithAttachment = checksum === 'with-attachment';
}

export function checksumOf(meta: RpcMeta): Checksum {
  return meta.checksumType === CRC32C && (meta.checksumWithAttachment ? 'with-attachment' : true);
}

/** A checked copy, with `fields` over `defaults`. */
export function userFieldMap(
  fields: UserFields | undefined,
  defaults?: Map<string, string>,
): Map<string, string> | undefined {
  if (fields === undefined) return defaults;
  checkObject('userFields', fields);
  const map = new Map(defaults);
  for (const [key, value] of fields instanceof Map
    ? (fields as Map<unknown, unknown>)
    : Object.entries(fields)) {
    const name = checkText('userFields', key);
    map.set(name, checkText(`userFields[${name}]`, value));
  }
  return map;
}

/** For a handler or an interceptor to throw: the call is answered with this number and text. */
export function rpcError(code: number, text: string, userFields?: UserFields): TensorwireError {
  if (checkInteger('code', code, -(2 ** 31), 2 ** 31 - 1) === 0)
    throw invalid('code', code, '0 means success');
  return new TensorwireError('REMOTE', checkText('text', text), {
    rpcCode: code,
    errorText: text,
    userFields: userFieldMap(userFields),
  });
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
