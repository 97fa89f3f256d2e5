// `shm://NAME`. The name leads to an abstract Unix socket, which goes when its process does. Such a socket has no
// permissions, so each end checks the other's user.
import { closeSync } from 'node:fs';
import { hasSharedMemory, noSharedMemory } from '../../core/buffer/shared.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { acceptOn } from '../accept.js';
import { socketError } from '../errors.js';
import type { AcceptListener, Transport } from '../link.js';
import { sockets } from '../native.js';
import { shm, ShmLink } from './shm-link.js';

/** Changes with the rings' layout and the control messages, so that two releases that differ in it never meet. */
const VERSION = 2;

function socketName(name: string): string {
  if (!hasSharedMemory()) throw noSharedMemory();
  return `\0tensorwire/${VERSION}/${process.geteuid?.() ?? ''}/${name}`;
}

/** Takes the descriptor. */
function linkOver(fd: number, connectedTo?: string): ShmLink {
  const { pid = 0, uid } = shm.shmIdentify(fd) ?? {};
  const own = process.geteuid?.();
  if (uid === own) return new ShmLink(fd, connectedTo ?? `shm:process-${pid}`, connectedTo !== undefined);
  closeSync(fd);
  const text = `the shared-memory peer, process ${pid}, is of user ${uid ?? 'unknown'}; it must be of user ${own ?? ''}`;
  throw new TensorwireError('CONNECTION', text, {
    field: 'uid',
    value: uid,
    limit: own,
    rpcCode: RpcCode.ERPCAUTH,
  });
}

export const shmTransport = {
  connect(name: string): ShmLink {
    const fd = sockets.socketConnect(socketName(name), undefined);
    if (fd < 0) throw socketError(`connect to shm://${name}`, fd);
    return linkOver(fd, `shm://${name}`);
  },
  listen(name: string, listener: AcceptListener<ShmLink>): () => void {
    const fd = sockets.socketListen(socketName(name), undefined, false);
    if (fd < 0) throw socketError(`listen on shm://${name}`, fd);
    return acceptOn(fd, (accepted) => linkOver(accepted), listener).close;
  },
} satisfies Transport;
