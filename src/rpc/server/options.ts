import type { TlsOptions } from 'node:tls';
import {
  checkBoolean,
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  invalid,
} from '../../core/checks.js';
import { checkDevice, type Device } from '../../core/device/device.js';
import type { TensorwireError } from '../../core/errors.js';
import {
  checkConnectionOptions,
  reporterFor,
  type ConnectionOptions,
} from '../../protocol/connection-options.js';
import { MAX_STREAMS } from '../../protocol/stream/options.js';
import type { Client } from '../../transport/admission.js';
import { checkInterceptors } from '../message-options.js';
import { logFaults } from './faults.js';
import type { ServerInterceptor } from './server-call.js';

/**
 * Judges a connection by the credential in its first call, which is empty if there is none. What it returns is each
 * call's `identity`. Anything falsy, or a throw, refuses the connection with 1004.
 */
export type Authenticate = (credential: Buffer, client: Client) => unknown;

export interface ServerOptions extends ConnectionOptions {
  /** As for `tls.createServer`: `cert` and `key`, and for mutual TLS `ca` and `requestCert`. */
  readonly tls?: TlsOptions;
  /** With false, plain connections share the port with TLS ones, and need no certificate. */
  readonly requireTls?: boolean;
  readonly authenticate?: Authenticate;
  /** Calls that handlers may have in hand, beyond which more get 2004: 10,000. */
  readonly maxConcurrency?: number;
  /** The same for the memory that those calls hold, decompressed and decoded: 2 GiB. One call is always let in. */
  readonly maxConcurrentBytes?: number;
  /** Connections at once, beyond which new ones are closed: 10,000. */
  readonly maxConnections?: number;
  /** Streams on one connection: 1024. */
  readonly maxStreams?: number;
  /** The bytes of unfinished frames over all connections, beyond which they are read one at a time: 1 GiB. */
  readonly maxReceivingBytes?: number;
  /** Closes a connection that has had no call, stream or byte for this long: never. */
  readonly idleTimeoutMs?: number;
  /** Where the tensors of calls are placed: `cpu`. */
  readonly device?: Device;
  /** With false, HTTP on this port is not answered. */
  readonly http?: boolean;
  /**
   * Hears of each refused call and each connection or stream that failed, for a log. Without it, only what the
   * server's own program throws is reported, on stderr.
   */
  readonly onError?: (error: TensorwireError) => void;
  /** The first is outermost. */
  readonly interceptors?: readonly ServerInterceptor[];
}

export interface ServerSettings extends Required<Omit<ServerOptions, 'tls' | 'authenticate' | 'onError'>> {
  readonly tls: TlsOptions | undefined;
  readonly authenticate: Authenticate | undefined;
  readonly report: (error: TensorwireError) => void;
}

export const checkLimit = (field: string, value: unknown): number =>
  value === Infinity ? value : checkInteger(field, value, 1);

export function serverSettings(options: ServerOptions): ServerSettings {
  const connection = checkConnectionOptions(options);
  const { tls, authenticate, requireTls = tls !== undefined } = options;
  if (tls !== undefined) checkObject('tls', tls);
  if (tls && !(tls.cert && tls.key) && !tls.pfx && !tls.SNICallback && !tls.secureContext)
    throw invalid('tls', tls, 'it needs a cert and a key');
  if (authenticate !== undefined) checkFunction('authenticate', authenticate);
  if (checkBoolean('requireTls', requireTls) && !tls)
    throw invalid('requireTls', requireTls, 'it needs the tls option');
  return {
    ...connection,
    tls,
    requireTls,
    authenticate,
    maxConcurrency: checkLimit('maxConcurrency', options.maxConcurrency ?? 10_000),
    maxConcurrentBytes: checkLimit('maxConcurrentBytes', options.maxConcurrentBytes ?? 2 ** 31),
    maxConnections: checkLimit('maxConnections', options.maxConnections ?? 10_000),
    maxStreams: checkLimit('maxStreams', options.maxStreams ?? MAX_STREAMS),
    maxReceivingBytes: checkLimit('maxReceivingBytes', options.maxReceivingBytes ?? 2 ** 30),
    idleTimeoutMs: checkDuration('idleTimeoutMs', options.idleTimeoutMs ?? Infinity),
    device: checkDevice(options.device),
    http: checkBoolean('http', options.http ?? true),
    interceptors: checkInterceptors(options.interceptors),
    report: reporterFor(options.onError ?? logFaults),
  };
}
