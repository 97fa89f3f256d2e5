import { getSystemErrorMap } from 'node:util';
import { systemError, TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';

const CODES: Readonly<Record<string, number | undefined>> = RpcCode;

/** `errno` is libuv's, which differs between systems. The error's `rpcCode` is Linux's everywhere, as brpc's are. */
export function socketError(action: string, errno: number): TensorwireError {
  const [name = ''] = getSystemErrorMap().get(errno) ?? [];
  const rpcCode = CODES[name] ?? (process.platform === 'linux' ? -errno : RpcCode.EFAILEDSOCKET);
  return systemError('CONNECTION', action, errno, rpcCode);
}

export function brokenPipe(): TensorwireError {
  const details = { field: 'errno', value: 'EPIPE', rpcCode: RpcCode.EPIPE };
  return new TensorwireError('CONNECTION', 'cannot write: broken pipe (EPIPE)', details);
}

export const abandonedError = (peer: string): TensorwireError =>
  new TensorwireError('ABORTED', `connecting to ${peer} was abandoned`);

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
