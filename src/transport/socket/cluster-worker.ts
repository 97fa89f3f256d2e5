// Listening in a worker of `node:cluster`, whose primary owns the address and deals its connections out.
import { createServer, type Socket } from 'node:net';
import { asError } from '../../core/errors.js';
import { addressText, type SocketAddress } from '../address.js';
import { socketError } from '../errors.js';
import type { AcceptListener } from '../link.js';
import { sockets } from '../native.js';
import { startListening } from '../net/server.js';

/** Node has no public way to give a socket's descriptor. */
const descriptorOf = (socket: Socket): number => (socket as Socket & { _handle: { fd: number } })._handle.fd;

/** Takes each connection from Node before a byte of it is read. Resolves with what stops it. */
export async function acceptFromPrimary<Accepted>(
  address: SocketAddress,
  linkOver: (accepted: number) => Accepted,
  listener: AcceptListener<Accepted>,
): Promise<() => void> {
  const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
    const fd = sockets.socketDuplicate(descriptorOf(socket));
    socket.destroy();
    try {
      if (fd < 0) throw socketError('accept a connection', fd);
      listener.onLink(linkOver(fd));
    } catch (thrown) {
      listener.onError(asError(thrown));
    }
  });
  await startListening(server, address, addressText(address), listener.onError.bind(listener));
  return () => void server.close();
}
