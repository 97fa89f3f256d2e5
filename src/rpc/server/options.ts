import type { TlsOptions } from 'node:tls';
import {
  checkBoolean,
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  checkText,
  invalid,
  isList,
} from '../../core/checks.js';
import { checkDevice, type Device } from '../../core/device/device.js';
import type { TensorwireError } from '../../core/errors.js';
import {
  checkConnectionOptions,
  reporterFor,
  type ConnectionOptions,
} from '../../protocol/connection-options.js';
import { alpnProtocols } from '../../protocol/protocols.js';
import { MAX_STREAMS } from '../../protocol/stream/options.js';
import type { Client } from '../../transport/admission.js';
import { forgoRdma, type RdmaSettings } from '../../transport/rdma-options.js';
import { checkInterceptors } from '../message-options.js';
import { logFaults } from './faults.js';
import type { ServerInterceptor } from './server-call.js';

/**
 * Judges a client by its credential, which is empty if it sent none. It runs for the first call on a baidu_std
 * connection, and for the `authorization` header of each HTTP or gRPC request, and may be async. Its result becomes the
 * call's `identity`; a falsy result or a throw refuses the call with 1004.
 */
export type Authenticate = (credential: Buffer, client: Client) => unknown;

/** The options of a `Server`. */
export interface ServerOptions extends ConnectionOptions {
  /** Turns TLS on, with options as for `tls.createServer`: `cert` and `key`, and for mutual TLS `ca` and `requestCert`. */
  readonly tls?: TlsOptions;
  /** With false, plain connections share the port with TLS ones. The default is true if `tls` is set. */
  readonly requireTls?: boolean;
  /** Checks each client's credential, and gives its calls their `identity`. By default every client is admitted. */
  readonly authenticate?: Authenticate;
  /** The most calls in progress at once. Further calls get 2004. The default is 10,000. */
  readonly maxConcurrency?: number;
  /**
   * The most bytes that calls in progress may hold once they are decompressed and decoded. Further calls get 2004, but
   * a lone call is always admitted. The default is 2 GiB.
   */
  readonly maxConcurrentBytes?: number;
  /** The most connections at once. Further ones are closed. The default is 10,000. */
  readonly maxConnections?: number;
  /** The most streams, or HTTP and gRPC requests, that are open on one connection. The default is 1024. */
  readonly maxStreams?: number;
  /** The bytes of unfinished frames, over all connections, beyond which large ones are read in turn. The default is 1 GiB. */
  readonly maxReceivingBytes?: number;
  /** Closes a connection that has had no call, stream or byte for this many milliseconds. The default is never. */
  readonly idleTimeoutMs?: number;
  /** Where the tensors of incoming calls are allocated. The default is `cpu`. */
  readonly device?: Device;
  /** Whether the port also serves HTTP, gRPC and pages such as `/health`, beside baidu_std. The default is true. */
  readonly http?: boolean;
  /** The origins that may call from a browser, such as `https://app.example.com`, or `*` for all. The default is none. */
  readonly allowedOrigins?: readonly string[];
  /** The public DNS names under which plain HTTP/1.1 is served, or `*` for all. The default is none. */
  readonly allowedHosts?: readonly string[];
  /** Tells `/health` and gRPC's health service whether the server is ready; a throw means no. Calls are answered anyway. */
  readonly ready?: () => boolean | Promise<boolean>;
  /** The text of the `/version` page. The default is the names of the services. */
  readonly version?: string;
  /** Whether the server describes its services, by gRPC's reflection and at `/protobufs`. The default is true. */
  readonly reflection?: boolean;
  /**
   * Receives each refused call and each failed connection or stream, for logging. By default only what the server's own
   * program throws is reported, on stderr.
   */
  readonly onError?: (error: TensorwireError) => void;
  /** Functions that run around every handler. The first is outermost. */
  readonly interceptors?: readonly ServerInterceptor[];
}

export interface ServerSettings extends Required<
  Omit<ServerOptions, 'tls' | 'authenticate' | 'onError' | 'version' | 'rdma'>
> {
  readonly rdma: RdmaSettings | undefined;
  readonly version: string | undefined;
  readonly alpnProtocols: readonly string[];
  readonly tls: TlsOptions | undefined;
  readonly authenticate: Authenticate | undefined;
  readonly report: (error: TensorwireError) => void;
}

export const checkLimit = (field: string, value: unknown): number =>
  value === Infinity ? value : checkInteger(field, value, 1);

/** In lower case, as browsers send them, and without the slash that a copied URL ends with. */
function checkList(field: string, given: readonly string[] = [], pattern: RegExp, example: string): string[] {
  if (!isList(given)) throw invalid(field, given, `it must be an array, as in ["${example}"]`);
  return given.map((item) => {
    const text = checkText(field, item)
      .toLowerCase()
      .replace(/\/$/, '')
      .replace(/^(http:.*):80$|^(https:.*):443$/, '$1$2');
    if (text === '*' || pattern.test(text)) return text;
    throw invalid(field, item, `it must be "*", or be like "${example}"`);
  });
}

export function serverSettings(options: ServerOptions): ServerSettings {
  const connection = checkConnectionOptions(options);
  const { tls, authenticate, requireTls = tls !== undefined } = options;
  if (tls !== undefined) checkObject('tls', tls);
  if (tls && !(tls.cert && tls.key) && !tls.pfx && !tls.SNICallback && !tls.secureContext)
    throw invalid('tls', tls, 'it needs a cert and a key');
  if (authenticate !== undefined) checkFunction('authenticate', authenticate);
  if (checkBoolean('requireTls', requireTls) && !tls)
    throw invalid('requireTls', requireTls, 'it needs the tls option');
  if (requireTls) forgoRdma(connection.rdma, 'tls, unless requireTls is false');
  const { ready = () => true } = options;
  checkFunction('ready', ready);
  const http = checkBoolean('http', options.http ?? true);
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
    http,
    alpnProtocols: alpnProtocols(http),
    allowedOrigins: checkList(
      'allowedOrigins',
      options.allowedOrigins,
      /^[a-z][\w+.-]*:\/\/[^/*\s]+$|^null$/,
      'https://app.example.com',
    ),
    allowedHosts: checkList('allowedHosts', options.allowedHosts, /^[\w.-]+$/, 'api.example.com'),
    ready,
    version: options.version === undefined ? undefined : checkText('version', options.version),
    reflection: checkBoolean('reflection', options.reflection ?? true),
    interceptors: checkInterceptors(options.interceptors),
    report: reporterFor(options.onError ?? logFaults),
  };
}
