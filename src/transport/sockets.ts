// TCP and Unix sockets that the addon owns.
import { lstatSync, rmSync } from 'node:fs';
import { constants } from 'node:os';
import { resolve as absolute } from 'node:path';
import { asError, TensorwireError } from '../base/errors.js';
import { addressText, resolveHost, type Address } from './address.js';
import type { Acceptor } from './link.js';
import { READABLE, sockets } from './native.js';
import { socketError, SocketLink } from './socket-link.js';

const { EAGAIN, ECONNABORTED } = constants.errno;
/** How many connections are accepted before other work gets a turn. */
const ACCEPT_BATCH = 64;
const ACCEPT_PAUSE_MS = 100;

const portOf = (address: Address): number | undefined => ('port' in address ? address.port : undefined);
const hostsOf = (address: Address): Promise<string[]> =>
  'path' in address ? Promise.resolve([address.path]) : resolveHost(address.host);

function connectTo(
  host: string,
  address: Address,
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
  address: Address,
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

export interface AcceptListener {
  onLink(link: SocketLink): void;
  /** A connection could not be accepted, as when the process is out of descriptors. Listening carries on. */
  onError(error: TensorwireError): void;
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
  address: Address,
  sharePort: boolean,
  listener: AcceptListener,
): Promise<Acceptor> {
  const [host = ''] = await hostsOf(address);
  const path = 'path' in address ? absolute(address.path) : undefined;
  if (path !== undefined) await removeStaleSocket(host);
  const fd = sockets.socketListen(host, portOf(address), sharePort);
  if (fd < 0) throw socketError(`listen on ${addressText(address)}`, fd);
  const inode = path === undefined ? undefined : socketFileAt(path);
  let open = true;
  let pause: NodeJS.Timeout | undefined;

  const acceptOne = (): boolean => {
    const accepted = sockets.socketAccept(fd);
    if (accepted === -EAGAIN || accepted === -ECONNABORTED) return false;
    if (accepted < 0) throw socketError('accept a connection', accepted);
    const peer = sockets.socketPeer(accepted);
    listener.onLink(
      new SocketLink(
        accepted,
        path === undefined && !peer ? 'a peer that has gone' : addressText(peer ?? address),
      ),
    );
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
    if (path !== undefined) removeSocketFile(path, inode);
  };
  return { address: sockets.socketLocal(fd) ?? address, close };
}
