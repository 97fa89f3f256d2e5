import type { Address } from './address.js';
import type { AcceptListener, Acceptor } from './link.js';
import { listenSocket } from './sockets.js';
import { TRANSPORTS } from './transports.js';
import { offerUpgrade } from './upgrade.js';

export interface ListenSettings {
  readonly reusePort: boolean;
  readonly sharedMemory: boolean;
}

export async function listenOn(
  address: Address,
  settings: ListenSettings,
  listener: AcceptListener,
): Promise<Acceptor> {
  if ('scheme' in address)
    return { address, close: await TRANSPORTS[address.scheme].listen(address.name, listener) };
  const socket = await listenSocket(address, settings.reusePort, listener);
  // Of the servers that share a port only one could have the name, and it would get every local client.
  const stopOffering =
    settings.sharedMemory && !settings.reusePort ? await offerUpgrade(socket.address, listener) : undefined;
  return {
    address: socket.address,
    close() {
      stopOffering?.();
      socket.close();
    },
  };
}
