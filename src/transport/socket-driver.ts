// What opens TCP and Unix sockets: the addon, or `node:net` where there is none. sockets.ts chooses.
import cluster from 'node:cluster';
import { timerDelay } from '../core/time.js';
import type { SocketAddress } from './address.js';
import type { AcceptListener, Acceptor, OverSocket } from './link.js';

export interface SocketSettings {
  /** A peer that acknowledges nothing for about this long is taken for dead. */
  readonly stallTimeoutMs: number;
  /** Whether a socket that connects sends by reference what it is allowed to. */
  readonly lendPages?: boolean;
}

export interface SocketListenSettings extends SocketSettings {
  readonly reusePort: boolean;
}

export interface SocketAcceptor extends Acceptor {
  readonly address: SocketAddress;
  /** Accepts the connections that are queued now, where that can be done without waiting for the event loop. */
  readonly acceptQueued: () => void;
}

/** A host is an IP literal here. `name` is the address as the user gave it. */
export interface SocketDriver {
  connect(
    address: SocketAddress,
    name: string,
    settings: SocketSettings,
    signal: AbortSignal,
    keepAlive: boolean,
  ): Promise<OverSocket>;
  listen(
    address: SocketAddress,
    name: string,
    settings: SocketListenSettings,
    listener: AcceptListener<OverSocket>,
  ): Promise<SocketAcceptor>;
}

/** Probes are a second apart at the least, and one that is lost must not end a connection. */
const LEAST_DEAD_PEER_MS = 3000;

/** With 0 the system says when a peer is dead. */
export const deadPeerMs = ({ stallTimeoutMs: limit }: SocketSettings): number =>
  limit === Infinity ? 0 : timerDelay(Math.max(LEAST_DEAD_PEER_MS, limit));

export const portOf = (address: SocketAddress): number | undefined =>
  'port' in address ? address.port : undefined;

/**
 * Whether the primary of `node:cluster` is to own the address and deal its connections out. Whoever asks for any free port
 * wants one of its own, and tells its peers which it got.
 */
export const listensThroughPrimary = (address: SocketAddress, { reusePort }: SocketListenSettings): boolean =>
  cluster.isWorker && portOf(address) !== 0 && !reusePort;
