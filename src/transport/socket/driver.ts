// TCP and Unix sockets that the addon owns.
import { ignore } from '../../core/abort.js';
import type { TensorwireError } from '../../core/errors.js';
import { acceptOn } from '../accept.js';
import { addressText, type SocketAddress } from '../address.js';
import { abandonedError, socketError } from '../errors.js';
import { sockets } from '../native.js';
import { deadPeerMs, listensThroughPrimary, portOf, type SocketDriver } from '../socket-driver.js';
import { acceptFromPrimary } from './cluster-worker.js';
import { SocketLink } from './socket-link.js';

const hostOf = (address: SocketAddress): string => ('path' in address ? address.path : address.host);

export const addonSockets: SocketDriver = {
  connect: (address, peer, settings, signal, keepAlive) =>
    new Promise((resolve, reject) => {
      const fd = sockets.socketConnect(hostOf(address), portOf(address));
      if (fd < 0) throw socketError(`connect to ${peer}`, fd);
      const link = new SocketLink(fd, peer, settings.lendPages);
      const settle = (error?: TensorwireError): void => {
        signal.removeEventListener('abort', onAbort);
        link.connecting = false;
        link.listener = undefined;
        link.watch(false, false);
        if (error === undefined) {
          // Only now, or it would also cut connecting short.
          sockets.socketDetectDeadPeer(fd, deadPeerMs(settings));
          resolve(link);
          return;
        }
        link.close();
        reject(error);
      };
      const onAbort = (): void => {
        settle(abandonedError(peer));
      };
      const onReady = (): void => {
        const errno = sockets.socketError(fd);
        settle(errno < 0 ? socketError(`connect to ${peer}`, errno) : undefined);
      };
      signal.addEventListener('abort', onAbort);
      link.keepAlive(keepAlive);
      link.connecting = true;
      link.listener = { onReadable: onReady, onWritable: onReady, onError: settle };
      link.watch(false, true);
    }),

  async listen(address, name, settings, listener) {
    const linkOver = (accepted: number): SocketLink => {
      sockets.socketDetectDeadPeer(accepted, deadPeerMs(settings));
      const peer = 'path' in address ? address : sockets.socketPeer(accepted);
      return new SocketLink(accepted, peer ? addressText(peer) : 'a peer that has gone');
    };
    if (listensThroughPrimary(address, settings)) {
      const close = await acceptFromPrimary(address, linkOver, listener);
      return { address, shared: true, acceptQueued: ignore, close };
    }
    const fd = sockets.socketListen(hostOf(address), portOf(address), settings.reusePort);
    if (fd < 0) throw socketError(`listen on ${name}`, fd);
    const loop = acceptOn(fd, linkOver, listener);
    return { ...loop, address: sockets.socketLocal(fd) ?? address, shared: settings.reusePort };
  },
};
