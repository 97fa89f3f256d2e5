// How the store's typed errors cross the wire.
import { asError, TensorwireError, type ErrorCode } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { refusal } from '../../rpc/message-options.js';
import { exact } from '../../schema/payload/layout.js';

/** What is wrong with a request, as opposed to the server or the connection. */
const REFUSALS: readonly ErrorCode[] = [
  'INVALID_ARGUMENT',
  'OUT_OF_MEMORY',
  'LIMIT_EXCEEDED',
  'UNSUPPORTED',
  'MISMATCH',
  'BAD_CHECKSUM',
  'BAD_MESSAGE',
  'BAD_VARIABLE',
  'NOT_FOUND',
  'IO',
];
/** Above the longest name. */
const MAX_DETAIL = 8192;

/** For a handler to throw. A refusal keeps its text and details; anything else stays the server's secret. */
export function forClient(thrown: unknown): unknown {
  if (!(thrown instanceof TensorwireError) || !REFUSALS.includes(thrown.code)) return thrown;
  const userFields = new Map<string, string>([['code', thrown.code]]);
  if (thrown.field !== undefined) userFields.set('field', thrown.field.slice(0, MAX_DETAIL).toWellFormed());
  for (const key of ['value', 'limit'] as const) {
    const detail = exact(thrown[key]);
    if (typeof detail === 'number' || (typeof detail === 'string' && detail.length <= MAX_DETAIL))
      userFields.set(key, JSON.stringify(detail));
  }
  return Object.assign(refusal(thrown.rpcCode ?? RpcCode.EREQUEST, thrown), { userFields });
}

function detailFrom(json: string | undefined): unknown {
  try {
    return json && json.length <= 6 * MAX_DETAIL ? JSON.parse(json) : undefined;
  } catch {
    return undefined;
  }
}

/** A call's error, with the code and the details that the store gave it. */
export function fromServer(thrown: unknown): TensorwireError {
  const error = asError(thrown);
  const { userFields, endpoint, errorText, rpcCode } = error;
  const code = REFUSALS.find((known) => known === userFields?.get('code'));
  if (code === undefined || userFields === undefined) return error;
  const [value, limit] = ['value', 'limit'].map((key) => detailFrom(userFields.get(key)));
  const details = {
    field: userFields.get('field'),
    value,
    limit,
    rpcCode,
    endpoint,
    remote: true,
    errorText,
  };
  return new TensorwireError(code, `${endpoint ?? ''}: ${errorText ?? ''}`, details);
}
