import { systemError, TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';

export function socketError(action: string, errno: number): TensorwireError {
  return systemError('CONNECTION', action, errno, -errno);
}

/** A failure of one of Node's sockets as our error class. */
export function streamError(
  action: string,
  error: NodeJS.ErrnoException & { reason?: string },
): TensorwireError {
  if (error.errno !== undefined && error.errno < 0) return socketError(action, error.errno);
  const rpcCode = error.code === 'ECONNRESET' ? RpcCode.ECONNRESET : RpcCode.ESSL;
  const text = `cannot ${action}: ${error.reason ?? error.message}${error.code ? ` (${error.code})` : ''}`;
  return new TensorwireError('CONNECTION', text, { field: 'tls', value: error.code, rpcCode, cause: error });
}
