// TCP and Unix sockets. This is the one place that chooses between the addon's and Node's.
import { resolve as absolute } from 'node:path';
import { hasAddon, whyNoAddon } from '../core/buffer/native.js';
import { asError } from '../core/errors.js';
import { addressText, resolveHost, type SocketAddress } from './address.js';
import type { AcceptListener, OverSocket } from './link.js';
import { nodeSockets } from './net/driver.js';
import {
  listensThroughPrimary,
  type SocketAcceptor,
  type SocketDriver,
  type SocketListenSettings,
  type SocketSettings,
} from './socket-driver.js';
import { removeSocketFile, socketFileAt } from './socket-files.js';
import { addonSockets } from './socket/driver.js';

/** What carries this thread's TCP and Unix connections. */
export interface SocketBackend {
  /** The addon sends and receives tensors in place. `node:net` copies them, and is used where the addon cannot serve. */
  readonly name: 'addon' | 'node:net';
  /** Why the addon is not in use. It is undefined if it is. */
  readonly reason: string | undefined;
}

/** Tells whether connections use the native addon or `node:net`, and why. It loads the addon if nothing has yet. */
export function socketBackend(): SocketBackend {
  const reason = whyNoAddon()?.message;
  return { name: reason === undefined ? 'addon' : 'node:net', reason };
}

const driver = (): SocketDriver => (hasAddon() ? addonSockets : nodeSockets);

async function resolved(address: SocketAddress): Promise<SocketAddress[]> {
  if ('path' in address) return [address];
  return (await resolveHost(address.host)).map((host) => ({ host, port: address.port }));
}

/** Tries each of the host's addresses in turn, and fails with the first one's error. */
export async function connectSocket(
  address: SocketAddress,
  settings: SocketSettings,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<OverSocket> {
  let firstError: unknown;
  for (const each of await resolved(address)) {
    if (signal.aborted) break;
    try {
      return await driver().connect(each, addressText(address), settings, signal, keepAlive);
    } catch (thrown) {
      firstError ??= thrown;
    }
  }
  throw asError(firstError, 'CONNECTION');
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

export async function listenSocket(
  address: SocketAddress,
  settings: SocketListenSettings,
  listener: AcceptListener<OverSocket>,
): Promise<SocketAcceptor> {
  const [first = address] = await resolved(address);
  if ('path' in first) await removeStaleSocket(first.path, settings);
  const acceptor = await driver().listen(first, addressText(address), settings, listener);
  if (!('path' in first) || listensThroughPrimary(first, settings)) return acceptor;
  const path = absolute(first.path);
  const inode = socketFileAt(path);
  return {
    ...acceptor,
    close() {
      acceptor.close();
      removeSocketFile(path, inode);
    },
  };
}
