// TCP and Unix sockets that the addon owns.
import cluster from 'node:cluster';
import { lstatSync, rmSync } from 'node:fs';
import { resolve as absolute } from 'node:path';
import { ignore } from '../../core/abort.js';
import { asError, TensorwireError } from '../../core/errors.js';
import { timerDelay } from '../../core/time.js';
import { acceptOn, type AcceptLoop } from '../accept.js';
import { addressText, resolveHost, type SocketAddress } from '../address.js';
import { socketError } from '../errors.js';
import type { AcceptListener, Acceptor } from '../link.js';
import { sockets } from '../native.js';
import { acceptFromPrimary } from './cluster-worker.js';
import { SocketLink } from './socket-link.js';

const portOf = (address: SocketAddress): number | undefined => ('port' in address ? address.port : undefined);
const hostsOf = (address: SocketAddress): Promise<string[]> =>
  'path' in address ? Promise.resolve([address.path]) : resolveHost(address.host);

export interface SocketSettings {
  /** A peer that acknowledges nothing for about this long is taken for dead. */
  readonly stallTimeoutMs: number;
  /** Whether a socket that connects sends by reference what it is allowed to. */
  readonly lendPages?: boolean;
}

/** Probes are a second apart at the least, and one that is lost must not end a connection. */
const LEAST_DEAD_PEER_MS = 3000;

function detectDeadPeer(fd: number, { stallTimeoutMs: limit }: SocketSettings): void {
  sockets.socketDetectDeadPeer(fd, limit === Infinity ? 0 : timerDelay(Math.max(LEAST_DEAD_PEER_MS, limit)));
}

function connectTo(
  host: string,
  address: SocketAddress,
  settings: SocketSettings,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<SocketLink> {
  return new Promise((resolve, reject) => {
    const peer = addressText(address);
    const fd = sockets.socketConnect(host, portOf(address));
    if (fd < 0) throw socketError(`connect to ${peer}`, fd);
    const link = new SocketLink(fd, peer, settings.lendPages);
    const settle = (error?: TensorwireError): void => {
      signal.removeEventListener('abort', onAbort);
      link.connecting = false;
      link.listener = undefined;
      link.watch(false, false);
      if (error === undefined) {
        // Only now, or it would also cut connecting short.
        detectDeadPeer(fd, settings);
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
  settings: SocketSettings,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<SocketLink> {
  let firstError: unknown;
  for (const host of await hostsOf(address)) {
    if (signal.aborted) break;
    try {
      return await connectTo(host, address, settings, signal, keepAlive);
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
async function removeStaleSocket(path: string, settings: SocketSettings): Promise<void> {
  const inode = socketFileAt(path);
  if (inode === undefined) return;
  try {
    (await connectSocket({ path }, settings, new AbortController().signal, true)).close();
  } catch (thrown) {
    if (asError(thrown).value === 'ECONNREFUSED') removeSocketFile(path, inode);
  }
}

export interface SocketAcceptor extends Acceptor, Pick<AcceptLoop, 'acceptQueued'> {
  readonly address: SocketAddress;
}

export async function listenSocket(
  address: SocketAddress,
  settings: SocketSettings & { readonly reusePort: boolean },
  listener: AcceptListener<SocketLink>,
): Promise<SocketAcceptor> {
  const [host = ''] = await hostsOf(address);
  const path = 'path' in address ? absolute(address.path) : undefined;
  if (path !== undefined) await removeStaleSocket(host, settings);
  const linkOver = (accepted: number): SocketLink => {
    detectDeadPeer(accepted, settings);
    const peer = path === undefined ? sockets.socketPeer(accepted) : address;
    return new SocketLink(accepted, peer ? addressText(peer) : 'a peer that has gone');
  };
  const port = portOf(address);
  // Whoever asks for any free port wants one of its own, and tells its peers which it got.
  if (cluster.isWorker && port !== 0 && !settings.reusePort) {
    const resolved = port === undefined ? address : { host, port };
    const close = await acceptFromPrimary(resolved, linkOver, listener);
    return { address: resolved, shared: true, acceptQueued: ignore, close };
  }
  const fd = sockets.socketListen(host, port, settings.reusePort);
  if (fd < 0) throw socketError(`listen on ${addressText(address)}`, fd);
  const inode = path === undefined ? undefined : socketFileAt(path);
  const loop = acceptOn(fd, linkOver, listener);
  return {
    address: sockets.socketLocal(fd) ?? address,
    shared: settings.reusePort,
    acceptQueued: loop.acceptQueued,
    close() {
      loop.close();
      if (path !== undefined) removeSocketFile(path, inode);
    },
  };
}
