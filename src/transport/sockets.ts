// TCP and Unix sockets that the addon owns.
import { lstatSync, rmSync } from 'node:fs';
import { resolve as absolute } from 'node:path';
import { asError, TensorwireError } from '../base/errors.js';
import { acceptOn } from './accept.js';
import { addressText, resolveHost, type SocketAddress } from './address.js';
import type { AcceptListener, Acceptor } from './link.js';
import { sockets } from './native.js';
import { socketError, SocketLink } from './socket-link.js';

const portOf = (address: SocketAddress): number | undefined => ('port' in address ? address.port : undefined);
const hostsOf = (address: SocketAddress): Promise<string[]> =>
  'path' in address ? Promise.resolve([address.path]) : resolveHost(address.host);

function connectTo(
  host: string,
  address: SocketAddress,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<SocketLink> {
  return new Promise((resolve, reject) => {
    const peer = addressText(address);
    const fd = sockets.socketConnect(host, portOf(address));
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
    link.keepAlive(keepAlive);
    link.connecting = true;
    link.listener = { onReadable: onReady, onWritable: onReady, onError: settle };
    link.watch(false, true);
  });
}

/** Tries each of the host's addresses in turn, and fails with the first one's error. */
export async function connectSocket(
  address: SocketAddress,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<SocketLink> {
  let firstError: unknown;
  for (const host of await hostsOf(address)) {
    if (signal.aborted) break;
    try {
      return await connectTo(host, address, signal, keepAlive);
    } catch (thrown) {
      firstError ??= thrown;
    }
  }
  throw asError(firstError, 'CONNECTION');
}

const socketFileAt = (path: string): number | undefined => {
  try {
    const stats = lstatSync(path);
    return stats.isSocket() ? stats.ino : undefined;
  } catch {
    return undefined;
  }
};

function removeSocketFile(path: string, inode: number | undefined): void {
  try {
    if (inode !== undefined && socketFileAt(path) === inode) rmSync(path);
  } catch {
    // Listening on that path will say what is wrong with it.
  }
}

/** A killed server leaves its socket file behind. One that still answers, and any other file, is left alone. */
async function removeStaleSocket(path: string): Promise<void> {
  const inode = socketFileAt(path);
  if (inode === undefined) return;
  try {
    (await connectSocket({ path }, new AbortController().signal, true)).close();
  } catch (thrown) {
    if (asError(thrown).value === 'ECONNREFUSED') removeSocketFile(path, inode);
  }
}

export async function listenSocket(
  address: SocketAddress,
  sharePort: boolean,
  listener: AcceptListener,
): Promise<Acceptor & { readonly address: SocketAddress }> {
  const [host = ''] = await hostsOf(address);
  const path = 'path' in address ? absolute(address.path) : undefined;
  if (path !== undefined) await removeStaleSocket(host);
  const fd = sockets.socketListen(host, portOf(address), sharePort);
  if (fd < 0) throw socketError(`listen on ${addressText(address)}`, fd);
  const inode = path === undefined ? undefined : socketFileAt(path);
  const linkOver = (accepted: number): SocketLink => {
    const peer = sockets.socketPeer(accepted);
    return new SocketLink(
      accepted,
      path === undefined && !peer ? 'a peer that has gone' : addressText(peer ?? address),
    );
  };
  const stop = acceptOn(fd, linkOver, listener);
  const close = (): void => {
    stop();
    if (path !== undefined) removeSocketFile(path, inode);
  };
  return { address: sockets.socketLocal(fd) ?? address, close };
}
