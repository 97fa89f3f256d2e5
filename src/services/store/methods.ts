// The store's Methods, and how its typed errors cross the wire.
import { IOBuf } from '../../core/buffer/iobuf.js';
import { asError, TensorwireError, type ErrorCode } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { refusal } from '../../rpc/message-options.js';
import type { MessageType } from '../../schema/message-type.js';
import type { Fills, Placer } from '../../schema/payload/filling.js';
import { exact } from '../../schema/payload/layout.js';
import { loadProto } from '../../schema/schema.js';
import type { Codec, Method, Service } from '../../schema/service.js';
import type { StoreCall } from './messages.js';

let service: Service | undefined;

/** A store must not change with a peer's memory, nor a peer's tensors with the store's, so none of these shares any. */
export function storeMethod(name: StoreCall): Method {
  service ??= loadProto(new URL('../../../proto/tensorwire_store.proto', import.meta.url)).service(
    'tensorwire.TensorStore',
  );
  return { ...(service.methods.get(name) as Method), shares: false, contentType: 0 };
}

/** Goes on from a decoded message: it checks what that describes, and yields the places of the attachment's bytes. */
export type Receive<Message, Output> = (message: Message, placer: Placer) => Fills<Output>;

/** A codec that gives what `receive` returns as the message. An attachment that it does not place is refused. */
export function receiving<Output>(
  type: MessageType,
  receive?: Receive<never, Output>,
  onError: (thrown: unknown) => unknown = (thrown) => thrown,
): Codec<Output, object> {
  return {
    packShared: type.packShared.bind(type),
    reader: (contentType) =>
      function* (bytes, placer) {
        try {
          const decoded = (yield* type.readMessage(bytes, contentType, placer)) as never;
          const message = receive ? yield* receive(decoded, placer) : decoded;
          return { message, attachment: new IOBuf(), tensors: new Map() };
        } catch (thrown) {
          throw onError(thrown);
        }
      },
  };
}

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
