// Keeps web pages out. A browser lets any page send a GET or a simple POST to any address, and lets it read the reply once
// the page's own name resolves to that address.
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import { fieldError, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { Client } from '../../transport/admission.js';
import type { BrowserSettings } from '../server.js';
import { headerOf } from './headers.js';

/** A request, as far as it tells where it comes from. */
export interface Visit {
  readonly method: string;
  readonly authority: string;
  readonly headers: IncomingHttpHeaders;
  /** Browsers speak HTTP/2 only over TLS, and a page cannot take the name of a server that has a certificate. */
  readonly canBeRebound: boolean;
}

function forbidden(field: string, value: string, rule: string): TensorwireError {
  return Object.assign(fieldError('UNSUPPORTED', field, value, rule), { rpcCode: RpcCode.EPERM });
}

const has = (allowed: readonly string[], value: string): boolean =>
  allowed.includes('*') || allowed.includes(value.toLowerCase());

/** Nobody can make these resolve to an address of their choice from outside. */
const isOwnName = (name: string): boolean =>
  isIP(name) !== 0 ||
  /^[^.]*$|\.(localhost|local|internal|svc)$/.test(name) ||
  name === hostname().toLowerCase();

const nameIn = (authority: string): string =>
  (/^\[(.*)\]/.exec(authority)?.[1] ?? authority.replace(/\.?(:\d*)?$/, '')).toLowerCase();

const isLoopback = ({ peer }: Client): boolean => /^(127\.|\[(::1\]|::ffff:127\.))/.test(peer);

/**
 * Throws for a request that a page may have made, unless its origin is allowed. Gives the headers that let an allowed one
 * read the reply. `calls` says whether the request would run a handler.
 */
export function admitVisit(
  { method, authority, headers, canBeRebound }: Visit,
  client: Client,
  { allowedOrigins, allowedHosts }: BrowserSettings,
  calls: boolean,
): OutgoingHttpHeaders | undefined {
  const { origin } = headers;
  if (origin !== undefined) {
    if (!has(allowedOrigins, origin))
      throw forbidden('origin', origin, "it is not among the server's allowedOrigins");
    return { 'access-control-allow-origin': origin, 'access-control-expose-headers': '*', vary: 'origin' };
  }
  // Only these come from a browser with no origin: as an image or a link, or from a page that has the server's name.
  const anonymous = method === 'GET' || method === 'HEAD';
  if (!anonymous && !canBeRebound) return undefined;
  const site = headerOf(headers, 'sec-fetch-site');
  const fromBrowser = site !== undefined || /^Mozilla\//.test(headers['user-agent'] ?? '');
  const isAllowedSite = ['http', 'https'].some((scheme) => has(allowedOrigins, `${scheme}://${authority}`));
  if (
    calls &&
    anonymous &&
    fromBrowser &&
    !(site === 'same-origin' && isAllowedSite) &&
    !allowedOrigins.includes('*')
  )
    throw forbidden(
      'the method',
      method,
      "a browser's request must have an origin among the server's allowedOrigins",
    );
  // A page can hide the signs of a browser from its own server. A scraper on another host may use any name.
  const suspect = canBeRebound && (isLoopback(client) || (anonymous && (calls || fromBrowser)));
  const name = suspect ? nameIn(authority) : '';
  if (!isOwnName(name) && !has(allowedHosts, name) && !isAllowedSite)
    throw forbidden('host', authority, "it is not among the server's allowedHosts");
  return undefined;
}

/** What answers a browser that asks whether it may make a request. */
export function preflightHeaders(headers: IncomingHttpHeaders): OutgoingHttpHeaders {
  return {
    'access-control-allow-methods': '*',
    'access-control-allow-headers': headers['access-control-request-headers'] ?? '*',
    'access-control-allow-private-network': 'true',
    'access-control-max-age': '600',
  };
}
