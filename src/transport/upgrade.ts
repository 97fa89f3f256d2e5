// The move to shared memory when both ends are ours and on one host. A server also listens under a name made from its
// socket's address, and a client looks there first. So nothing is offered on the wire, and a proxy is never bypassed.
// Those names belong to a network namespace, as ports do.
import { statSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { checkBoolean } from '../base/checks.js';
import { HAS_SHARED_MEMORY } from '../buffer/shared.js';
import { resolveHost, type SocketAddress } from './address.js';
import type { AcceptListener, Link } from './link.js';
import { shmTransport } from './shm.js';

/** On unless the option, or else the environment, turns it off. */
export function checkSharedMemory(option: unknown): boolean {
  return checkBoolean('sharedMemory', option ?? process.env.TENSORWIRE_SHM !== '0') && HAS_SHARED_MEMORY;
}

/** A colon keeps these apart from any name that a user can choose. */
function nameOf(address: SocketAddress): string {
  if ('host' in address) return `tcp:${address.host}:${address.port}`;
  const { dev, ino } = statSync(address.path, { bigint: true });
  return `unix:${dev}:${ino}`;
}

function isOwn(ip: string): boolean {
  if (ip.startsWith('127.') || ip === '::1') return true;
  return Object.values(networkInterfaces()).some((list) => list?.some(({ address }) => address === ip));
}

async function candidates(address: SocketAddress): Promise<SocketAddress[]> {
  if ('path' in address) return [address];
  const [host = ''] = await resolveHost(address.host);
  const { port } = address;
  return isOwn(host)
    ? [
        { host, port },
        { host: isIPv6(host) ? '::' : '0.0.0.0', port },
      ]
    : [];
}

/** Undefined if no server of ours, run by this user, is at that address. */
export async function connectUpgraded(
  address: SocketAddress,
  signal: AbortSignal,
): Promise<Link | undefined> {
  for (const candidate of await candidates(address).catch(() => [])) {
    try {
      return await shmTransport.connect(nameOf(candidate), signal);
    } catch {
      // The socket will say what is wrong, if anything is.
    }
  }
  return undefined;
}

/** Returns what stops it. If the name cannot be had, clients simply use the socket. */
export async function offerUpgrade(
  bound: SocketAddress,
  listener: AcceptListener,
): Promise<(() => void) | undefined> {
  try {
    return await shmTransport.listen(nameOf(bound), listener);
  } catch {
    return undefined;
  }
}
