import { constants } from 'node:os';
import { asError, TensorwireError } from '../base/errors.js';
import { addressText, resolveHost, type Address } from './address.js';
import type { Acceptor, Link } from './link.js';
import { READABLE, sockets } from './native.js';
import { socketError, SocketLink } from './socket-link.js';

const { EAGAIN, ECONNABORTED } = constants.errno;
/** How many connections are accepted before other work gets a turn. */
const ACCEPT_BATCH = 64;
const ACCEPT_PAUSE_MS = 100;

function connectToIp(ip: string, address: Address, signal: AbortSignal): Promise<Link> {
  return new Promise((resolve, reject) => {
    const peer = addressText(address);
    const fd = sockets.socketConnect(ip, address.port);
    if (fd < 0) throw socketError(`connect to ${peer}`, fd);
    const link = new SocketLink(fd, peer);
    const settle = (error?: TensorwireError): void => {
      signal.removeEventListener('abort', onAbort);
      link.connecting = false;
      link.listener = undefined;
      link.watch(false, false);
      if (error === undefined) {
        resolve(link);
        return;
      }
      link.close();
      reject(error);
    };
    const onAbort = (): void => {
      settle(new TensorwireError('ABORTED', `connecting to ${peer} was abandoned`));
    };
    const onReady = (): void => {
      const errno = sockets.socketError(fd);
      settle(errno < 0 ? socketError(`connect to ${peer}`, errno) : undefined);
    };
    signal.addEventListener('abort', onAbort);
    link.connecting = true;
    link.listener = { onReadable: onReady, onWritable: onReady, onError: settle };
    link.watch(false, true);
  });
}

/** Tries each of the host's addresses in turn, and fails with the first one's error. */
export async function connectTcp(address: Address, signal: AbortSignal): Promise<Link> {
  let firstError: unknown;
  for (const ip of await resolveHost(address.host)) {
    if (signal.aborted) break;
    try {
      return await connectToIp(ip, address, signal);
    } catch (thrown) {
      firstError ??= thrown;
    }
  }
  throw asError(firstError, 'CONNECTION');
}

export interface AcceptListener {
  onLink(link: Link): void;
  /** A connection could not be accepted, as when the process is out of descriptors. Listening carries on. */
  onError(error: TensorwireError): void;
}

export async function listenTcp(address: Address, listener: AcceptListener): Promise<Acceptor> {
  const [ip = ''] = await resolveHost(address.host);
  const fd = sockets.socketListen(ip, address.port);
  if (fd < 0) throw socketError(`listen on ${addressText(address)}`, fd);
  let open = true;
  let pause: NodeJS.Timeout | undefined;

  const acceptOne = (): boolean => {
    const accepted = sockets.socketAccept(fd);
    if (accepted === -EAGAIN || accepted === -ECONNABORTED) return false;
    if (accepted < 0) throw socketError('accept a connection', accepted);
    const peer = sockets.socketPeer(accepted);
    listener.onLink(new SocketLink(accepted, peer ? addressText(peer) : 'a peer that has gone'));
    return true;
  };
  const watcher = sockets.watcherOpen(fd, () => {
    try {
      for (let count = 0; open && count < ACCEPT_BATCH && acceptOne();) count++;
    } catch (thrown) {
      // The connection is still queued, so without a pause this would spin.
      watch(0);
      pause = setTimeout(watch, ACCEPT_PAUSE_MS, READABLE);
      listener.onError(asError(thrown));
    }
  });
  if (typeof watcher === 'number') throw socketError('watch a socket', watcher);
  const watch = (events: number): void => {
    sockets.watcherWatch(watcher, events);
  };
  watch(READABLE);

  const close = (): void => {
    open = false;
    clearTimeout(pause);
    sockets.watcherClose(watcher);
  };
  return { ...(sockets.socketLocal(fd) ?? address), close };
}
