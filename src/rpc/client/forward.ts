// A gateway's call to the servers behind it.
import { asError, inContext, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { handlerNumbers } from '../../protocol/status.js';
import type { ServerCall } from '../server/server-call.js';
import type { CallOptions, Reply } from './interceptors.js';

/** These would tell the client that the gateway itself is stopping, or has refused its credential. */
const FORWARDED_AS = new Map<number, number>([
  [RpcCode.ELOGOFF, RpcCode.ELIMIT],
  [RpcCode.ERPCAUTH, RpcCode.EINTERNAL],
]);

/** What a gateway answers with. The text of a failure that arose here names the servers behind it, so it is only logged. */
function forwardedError(error: TensorwireError): TensorwireError {
  const { rpcCode = RpcCode.EINTERNAL, errorText = 'the gateway could not complete the call' } = error;
  const details = { errorText, endpoint: undefined, remote: undefined };
  const other = FORWARDED_AS.get(rpcCode);
  const renumbered = other && { rpcCode: other, grpcStatus: undefined, httpStatus: undefined };
  // Another library's server gives only the status, which its handler may have chosen.
  const chosen = rpcCode === RpcCode.ELIMIT && error.grpcStatus && handlerNumbers(error.grpcStatus);
  return inContext('forwarding', error, { ...details, rpcCode, ...(chosen || renumbered) });
}

/** `send` makes the call, with the options that it inherits from the one that arrived. */
export async function forward(
  call: ServerCall<Uint8Array>,
  send: (inherited: CallOptions) => Promise<Reply<Uint8Array>>,
): Promise<Reply<Uint8Array>> {
  const { attachment, contentType, compression, checksum, userFields, signal, timeoutMs } = call;
  const { logId, traceId, spanId, parentSpanId, requestId } = call;
  const ids = { logId, traceId, spanId, parentSpanId, requestId };
  const inherited = { ...ids, attachment, contentType, compression, checksum, userFields, signal };
  const deadline = timeoutMs && { timeoutMs, deliverTimeout: true };
  call.disposeAfterReply(attachment);
  try {
    // Only the client knows whether it may be repeated, and the errors that it would retry reach it.
    const reply = await send({ ...inherited, ...deadline, repeatable: false });
    call.disposeAfterReply(reply.attachment);
    return reply;
  } catch (thrown) {
    throw forwardedError(asError(thrown));
  }
}
