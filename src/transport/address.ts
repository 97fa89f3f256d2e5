import { lookup } from 'node:dns/promises';
import { isIP, isIPv6 } from 'node:net';
import { invalid } from '../base/checks.js';
import { TensorwireError } from '../base/errors.js';
import { show } from '../base/text.js';

export interface Address {
  /** A name, or an IP literal with no brackets. */
  readonly host: string;
  readonly port: number;
}

export const MAX_PORT = 65535;

/** Reads `host:port` or `[ipv6]:port`. */
export function parseAddress(text: unknown): Address {
  const parts = typeof text === 'string' ? /^(?:\[(.+)\]|([^\s:/[\]\0]+)):(\d+)$/.exec(text.trim()) : null;
  const host = parts?.[1] ?? parts?.[2];
  if (!parts || host === undefined || (parts[1] !== undefined && !isIPv6(host))) {
    throw invalid('address', text, 'it must be HOST:PORT, as in "127.0.0.1:8000" or "[::1]:8000"');
  }
  const port = Number(parts[3]);
  if (port < 1 || port > MAX_PORT)
    throw invalid('address', text, `the port must be from 1 to ${MAX_PORT}`, MAX_PORT);
  return { host, port };
}

export function addressText({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** The host's IP addresses: at least one, and IPv4 first, which is what brpc listens on unless told otherwise. */
export async function resolveHost(host: string): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  try {
    const found = await lookup(host, { all: true });
    return found.sort((a, b) => a.family - b.family).map(({ address }) => address);
  } catch (cause) {
    const reason = (cause as NodeJS.ErrnoException).code ?? 'no answer';
    throw new TensorwireError('CONNECTION', `cannot resolve ${show(host)} (${reason})`, {
      field: 'host',
      value: host,
      cause,
    });
  }
}
