// Makes links: by name, or over a socket with or without TLS.
import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { connect, createSecureContext, type ConnectionOptions } from 'node:tls';
import { abortError } from '../core/abort.js';
import { checkObject, invalid } from '../core/checks.js';
import { asError, inContext, TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';
import { timerDelay } from '../core/time.js';
import { addressText, type Address } from './address.js';
import { streamError } from './errors.js';
import { isOverSocket, type Link } from './link.js';
import { StreamLink } from './net/stream-link.js';
import { forgoRdma, type RdmaSettings } from './rdma-options.js';
import { moveToRdma } from './rdma/rdma.js';
import type { SocketSettings } from './socket-driver.js';
import { connectSocket } from './sockets.js';
import { TRANSPORTS } from './transports.js';
import { upgrade, type SharedMemorySettings } from './upgrade.js';

/** Options as for `tls.connect`, such as `ca`, `cert`, `key` and `servername`. The server is verified by default. */
export type ClientTlsOptions = Omit<
  ConnectionOptions,
  'host' | 'port' | 'path' | 'socket' | 'lookup' | 'timeout'
>;

/** Reads the keys once, so that a bad one is refused now and not at every connection. */
export function checkClientTls(tls: boolean | ClientTlsOptions | undefined): ClientTlsOptions | undefined {
  if (tls === undefined || tls === false) return undefined;
  const options = tls === true ? {} : tls;
  checkObject('tls', options);
  try {
    return { ...options, secureContext: options.secureContext ?? createSecureContext(options) };
  } catch (thrown) {
    throw inContext('tls', asError(thrown, 'INVALID_ARGUMENT'), { field: 'tls' });
  }
}

export interface Destination {
  readonly address: Address;
  /** The name that the address was looked up from, which is what a certificate must have. */
  readonly hostname?: string | undefined;
}

export interface ConnectSettings extends SocketSettings, SharedMemorySettings {
  readonly tls: ClientTlsOptions | undefined;
  readonly connectTimeoutMs: number;
  readonly rdma: RdmaSettings | undefined;
  /** Hears why a connection does without the RDMA that it preferred. */
  readonly report: (error: TensorwireError) => void;
}

/** How long a server gets to answer a request to move to shared memory. One that is busier is called on its socket. */
const UPGRADE_MS = 1000;

async function open(
  { address, hostname }: Destination,
  settings: ConnectSettings,
  signal: AbortSignal,
  keepAlive: boolean,
): Promise<Link> {
  const { tls, rdma, sharedMemory, connectTimeoutMs } = settings;
  if (tls && 'scheme' in address) throw invalid('tls', tls, `it cannot be used with ${addressText(address)}`);
  if (!('host' in address)) forgoRdma(rdma, addressText(address));
  if ('scheme' in address) return TRANSPORTS[address.scheme].connect(address.name);
  const link = await connectSocket(address, settings, signal, keepAlive);
  if (rdma && !tls && 'host' in address) {
    const moved = await moveToRdma(link, rdma, connectTimeoutMs, signal);
    if (signal.aborted || (moved.reason && rdma.mode === 'require')) {
      moved.link?.close();
      throw moved.reason ?? abortError('connecting', signal);
    }
    if (moved.reason) settings.report(inContext(`${link.peer} is called over TCP`, moved.reason));
    if (moved.link === undefined)
      return open({ address }, { ...settings, rdma: undefined }, signal, keepAlive);
    // A socket that has carried no hello can still move to shared memory.
    if (moved.greeted) return moved.link;
  }
  if (tls === undefined) {
    const chosen = sharedMemory
      ? await upgrade(link, address, Math.min(UPGRADE_MS, connectTimeoutMs / 2))
      : link;
    if (!signal.aborted) return chosen ?? connectSocket(address, settings, signal, keepAlive);
    chosen?.close();
    throw abortError('connecting', signal);
  }
  const host = hostname ?? ('host' in address ? address.host : 'localhost');
  const plain = link.toNodeSocket();
  try {
    const socket = connect({ servername: isIP(host) ? undefined : host, ...tls, host, socket: plain });
    if (!keepAlive) socket.unref();
    // `once` stops listening when it is aborted, and the socket may fail after that.
    await once(
      socket.on('error', () => undefined),
      'secureConnect',
      { signal },
    );
    return new StreamLink(socket, link.peer, 'tls');
  } catch (thrown) {
    plain.destroy();
    throw streamError(`start TLS with ${link.peer}`, thrown as Error);
  }
}

/** Without `keepAlive` the attempt does not keep the process running. */
export function connectLink(
  destination: Destination,
  settings: ConnectSettings,
  abandoned: AbortSignal,
  keepAlive = true,
): Promise<Link> {
  const { connectTimeoutMs: limit } = settings;
  return new Promise((resolve, reject) => {
    const stop = new AbortController();
    const abandon = (): void => {
      stop.abort();
    };
    const expire = (): void => {
      const text = `cannot connect to ${addressText(destination.address)} within ${limit} ms (connectTimeoutMs)`;
      reject(
        new TensorwireError('TIMEOUT', text, {
          field: 'connectTimeoutMs',
          limit,
          rpcCode: RpcCode.ETIMEDOUT,
        }),
      );
      abandon();
    };
    const timer = setTimeout(expire, timerDelay(limit)).unref();
    abandoned.addEventListener('abort', abandon);
    void open(destination, settings, stop.signal, keepAlive)
      .then(resolve, reject)
      .finally(() => {
        clearTimeout(timer);
        abandoned.removeEventListener('abort', abandon);
      });
  });
}

/** Gives a link's socket to Node, which ends the link. One that has no socket is left as it is. */
export const toNodeSocket = (link: Link): Socket | undefined =>
  isOverSocket(link) ? link.toNodeSocket() : undefined;
