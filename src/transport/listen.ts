import { addressText, type Address } from './address.js';
import type { AcceptListener, Acceptor } from './link.js';
import { forgoRdma, type RdmaSettings } from './rdma-options.js';
import { rdmaObstacle } from './rdma/devices.js';
import type { SocketListenSettings } from './socket-driver.js';
import { listenSocket } from './sockets.js';
import { TRANSPORTS } from './transports.js';
import { offerUpgrade, type SharedMemorySettings, type UpgradeListener } from './upgrade.js';

export interface ListenSettings extends SocketListenSettings, SharedMemorySettings {
  readonly rdma: RdmaSettings | undefined;
}

export async function listenOn(
  address: Address,
  settings: ListenSettings,
  listener: AcceptListener & UpgradeListener,
): Promise<Acceptor> {
  const { rdma } = settings;
  if (!('host' in address)) forgoRdma(rdma, addressText(address));
  const obstacle = rdma && 'host' in address && rdmaObstacle(rdma);
  if (obstacle && rdma.mode === 'require') throw obstacle;
  if (obstacle) listener.onError(obstacle);
  if ('scheme' in address) {
    const close = TRANSPORTS[address.scheme].listen(address.name, listener);
    return { address, shared: false, close };
  }
  const socket = await listenSocket(address, settings, listener);
  // Of the servers that share an address, only one could have the name that is made from it.
  const stopOffering = settings.sharedMemory && !socket.shared ? offerUpgrade(socket, listener) : undefined;
  return {
    ...socket,
    close() {
      stopOffering?.();
      socket.close();
    },
  };
}
