// TCP and Unix sockets from `node:net`, for where the addon cannot serve.
import { once } from 'node:events';
import { createServer, Socket, type AddressInfo } from 'node:net';
import { resolve as absolute } from 'node:path';
import { ignore } from '../../core/abort.js';
import { asError, fieldError } from '../../core/errors.js';
import { addressText, type SocketAddress } from '../address.js';
import { abandonedError, streamError } from '../errors.js';
import {
  deadPeerMs,
  listensThroughPrimary,
  type SocketDriver,
  type SocketSettings,
} from '../socket-driver.js';
import { socketFileAt, sparingOthers } from '../socket-files.js';
import { startListening } from './server.js';
import { StreamLink } from './stream-link.js';

/** Probing at least this often also keeps middleboxes from forgetting an idle connection. */
const MOST_IDLE_MS = 60_000;

/** Node takes a path that reads as a number for a port, and on Windows it has named pipes in place of Unix sockets. */
function forNode(address: SocketAddress): SocketAddress {
  if ('host' in address) return address;
  const { path } = address;
  if (process.platform !== 'win32') return Number.isNaN(Number(path)) ? address : { path: `./${path}` };
  return /^\\\\[.?]\\pipe\\/.test(path) ? address : { path: `\\\\.\\pipe\\${absolute(path)}` };
}

function linkOver(
  socket: Socket,
  address: SocketAddress,
  peer: string,
  settings: SocketSettings,
): StreamLink {
  if ('path' in address) return new StreamLink(socket, peer, 'unix');
  socket.setNoDelay(true).setKeepAlive(true, Math.min(MOST_IDLE_MS, deadPeerMs(settings) / 2 || Infinity));
  return new StreamLink(socket, peer, 'tcp');
}

/** An older Node would ignore the option. */
function checkReusePort(): void {
  const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);
  if (major > 23 || (major === 23 && minor >= 1) || (major === 22 && minor >= 12)) return;
  const rule = 'without the native addon it needs Node 22.12 or later; node:cluster shares a port on any';
  throw fieldError('UNSUPPORTED', 'reusePort', true, rule);
}

export const nodeSockets: SocketDriver = {
  async connect(address, peer, settings, signal, keepAlive) {
    // `once` stops listening when it is aborted, and the socket may fail after that.
    const socket = new Socket({ allowHalfOpen: true }).on('error', ignore);
    try {
      socket.connect(forNode(address));
      if (!keepAlive) socket.unref();
      await once(socket, 'connect', { signal });
      return linkOver(socket, address, peer, settings);
    } catch (thrown) {
      socket.destroy();
      throw signal.aborted ? abandonedError(peer) : streamError(`connect to ${peer}`, thrown as Error);
    }
  },

  async listen(address, name, settings, listener) {
    const { reusePort } = settings;
    if (reusePort) checkReusePort();
    const server = createServer({ allowHalfOpen: true }, (socket) => {
      const { remoteAddress: host, remotePort: port } = socket;
      const peer = 'path' in address ? address : host && port && { host, port };
      try {
        listener.onLink(
          linkOver(socket, address, peer ? addressText(peer) : 'a peer that has gone', settings),
        );
      } catch (thrown) {
        socket.destroy();
        listener.onError(asError(thrown));
      }
    });
    const exclusive = !listensThroughPrimary(address, settings);
    const options = { ...forNode(address), exclusive, ...('host' in address && reusePort && { reusePort }) };
    await startListening(server, options, name, listener.onError.bind(listener));
    const acceptor = { shared: reusePort || !exclusive, acceptQueued: ignore };
    const close = (): void => void server.close();
    if ('host' in address) {
      const { address: host, port } = server.address() as AddressInfo;
      return { ...acceptor, address: { host, port }, close };
    }
    const inode = exclusive ? socketFileAt(address.path) : undefined;
    return { ...acceptor, address, close: sparingOthers.bind(undefined, address.path, inode, close) };
  },
};
