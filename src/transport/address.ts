import { lookup } from 'node:dns/promises';
import { isIP, isIPv6 } from 'node:net';
import { invalid } from '../core/checks.js';
import { TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';
import { show } from '../core/text.js';

export interface HostPort {
  /** A name, or an IP literal with no brackets. */
  readonly host: string;
  readonly port: number;
}

/** A TCP address, or the path of a Unix socket. */
export type SocketAddress = HostPort | { readonly path: string };

export const SCHEMES = ['shm'] as const;
export type Scheme = (typeof SCHEMES)[number];

export type Address = SocketAddress | { readonly scheme: Scheme; readonly name: string };

export const MAX_PORT = 65535;
/** The least that systems allow in `sun_path`. */
const MAX_PATH_BYTES = 103;

/** Reads `host:port`, `[ipv6]:port`, `unix:path` or `scheme://name`. */
export function parseAddress(text: unknown, leastPort = 1): Address {
  const trimmed = typeof text === 'string' ? text.trim() : '';
  const scheme = SCHEMES.find((known) => trimmed.startsWith(`${known}://`));
  if (scheme) {
    const name = trimmed.slice(`${scheme}://`.length);
    if (/^[\w.-]{1,64}$/.test(name)) return { scheme, name };
    throw invalid('address', text, 'a name is 1 to 64 letters, digits, dots, dashes and underscores', 64);
  }
  const path = /^unix:([^\0]+)$/.exec(trimmed)?.[1]?.replace(/^\/+/, '/');
  if (path !== undefined) {
    if (Buffer.byteLength(path) <= MAX_PATH_BYTES) return { path };
    throw invalid('address', text, `a socket's path can take ${MAX_PATH_BYTES} bytes`, MAX_PATH_BYTES);
  }
  const parts = /^(?:\[(.+)\]|([^\s:/[\]\0]+)):(\d+)$/.exec(trimmed);
  const host = parts?.[1] ?? parts?.[2];
  if (!parts || host === undefined || (parts[1] !== undefined && !isIPv6(host))) {
    throw invalid(
      'address',
      text,
      'it must be HOST:PORT, unix:PATH or shm://NAME, as in "127.0.0.1:8000" or "[::1]:8000"',
    );
  }
  const port = Number(parts[3]);
  if (port < leastPort || port > MAX_PORT)
    throw invalid('address', text, `the port must be from ${leastPort} to ${MAX_PORT}`, MAX_PORT);
  return { host, port };
}

export function addressText(address: Address): string {
  if ('scheme' in address) return `${address.scheme}://${address.name}`;
  if ('path' in address) return `unix:${address.path}`;
  return address.host.includes(':') ? `[${address.host}]:${address.port}` : `${address.host}:${address.port}`;
}

/** The host's IP addresses: at least one, and IPv4 first, which is what brpc listens on unless told otherwise. */
export async function resolveHost(host: string): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  try {
    const found = await lookup(host, { all: true });
    return found.sort((a, b) => a.family - b.family).map(({ address }) => address);
  } catch (cause) {
    const reason = (cause as NodeJS.ErrnoException).code ?? 'no answer';
    const details = { field: 'host', value: host, rpcCode: RpcCode.EHOSTUNREACH, cause };
    throw new TensorwireError('CONNECTION', `cannot resolve ${show(host)} (${reason})`, details);
  }
}
