import { asBytes, type Bytes } from '../../core/buffer/bytes.js';
import {
  checkBoolean,
  checkChoice,
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../../core/checks.js';
import { checkDevice, type Device } from '../../core/device/device.js';
import { asError, inContext, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { ClientProtocol, ClientSettings } from '../../protocol/client.js';
import { compressTypeOf, type Compression } from '../../protocol/compression.js';
import {
  checkConnectionOptions,
  reporterFor,
  type ConnectionOptions,
} from '../../protocol/connection-options.js';
import { checkChecksum, checkId, type Checksum, type RequestMeta } from '../../protocol/meta.js';
import { clientProtocolOf, type Protocol } from '../../protocol/protocols.js';
import { checkClientTls, type ClientTlsOptions } from '../../transport/connect.js';
import { forgoRdma } from '../../transport/rdma-options.js';
import { balancerOf, type Balancer, type LoadBalancer } from '../cluster/balancers.js';
import { checkBreaker, type BreakerOptions, type BreakerSettings } from '../cluster/breaker.js';
import { userFieldMap, type UserFields } from '../message-options.js';

/** The options that a channel can have as defaults, and that each call can override. */
export interface CallDefaults {
  /**
   * The call's deadline in milliseconds, which covers connecting, queueing and all retries. The default is 60 s, or
   * none for a method that is declared with `stream`. `Infinity` means none.
   */
  readonly timeoutMs?: number;
  /** Tells the server how much of the deadline is left, as gRPC always does. The default is false. */
  readonly deliverTimeout?: boolean;
  /** Whether a call made inside a handler is also held to that handler's deadline. The default is true. */
  readonly inheritDeadline?: boolean;
  /** Compresses the message; the default is `none`. baidu_std never compresses the attachment, where tensors travel. */
  readonly compression?: Compression;
  /** Over baidu_std, adds a CRC32C of the message, or with `with-attachment` of both parts. The default is false. */
  readonly checksum?: Checksum;
  /** Strings by name to send with the call, like gRPC's metadata. A call's own are added to the channel's. */
  readonly userFields?: UserFields;
  /** The most attempts to make after the first. The default is 3. */
  readonly maxRetries?: number;
  /**
   * The wait in milliseconds before a retry that has no untried server to go to. It starts at 20 by default, and
   * doubles up to 1 s, with jitter.
   */
  readonly retryBackoffMs?: number;
  /** Decides which failures are retried, in place of `isRetriable`. Setting it implies `repeatable`. */
  readonly shouldRetry?: (error: TensorwireError) => boolean;
  /**
   * With true, the call is retried even if its handler may have run, as an idempotent method's call is by default. With
   * false, it is never sent again once a byte may have left. If unset, it is retried only if no handler can have run.
   */
  readonly repeatable?: boolean;
  /**
   * Starts a second attempt if there is no reply after this many milliseconds, and takes the first success. That uses
   * up a retry, and implies `repeatable`. The default is never.
   */
  readonly backupRequestMs?: number;
  /** Where the reply's tensors are allocated, unless `into` names them. The default is `cpu`. */
  readonly device?: Device;
}

/** The options that the calls of every client take. */
export interface BaseCallOptions
  extends
    CallDefaults,
    Pick<Readonly<RequestMeta>, 'logId' | 'traceId' | 'spanId' | 'parentSpanId' | 'requestId'> {
  /** Aborts the call, which then fails with `ABORTED`. The server may still act on the request. */
  readonly signal?: AbortSignal;
  /** Runs once, when the call has let go of the request's attachment and tensors. */
  readonly onRelease?: () => void;
  /** The key by which a consistent-hash balancer picks the server: a 32-bit code, or a string to hash as brpc would. */
  readonly requestCode?: number | string;
  /** Sends the call to this address from `Channel.servers`, whatever the balancer would choose. */
  readonly server?: string;
}

/** The text or bytes that a server's `authenticate` function receives. */
export type Credential = string | Bytes;

/** The options that say how a channel connects, chooses servers and checks their health. */
export interface BaseChannelOptions extends ConnectionOptions, CallDefaults {
  /** The protocol that calls are made in. A plain channel's default is `baidu_std`. */
  readonly protocol?: Protocol;
  /**
   * `single` shares one connection to each server, `pooled` reuses connections for one call at a time, and `short`
   * opens one for each call. The default is `single`, or `pooled` for HTTP/1.1.
   */
  readonly connectionType?: 'single' | 'pooled' | 'short';
  /** The milliseconds allowed for connecting, including the TLS handshake. The default is 3 s. */
  readonly connectTimeoutMs?: number;
  /** Turns TLS on: `true`, or options as for `tls.connect`. The server's certificate is verified by default. */
  readonly tls?: boolean | ClientTlsOptions;
  /**
   * Authenticates the client. It is sent with the first call on each connection, or with every request of HTTP and
   * gRPC. A function is asked once for each connection.
   */
  readonly credential?: Credential | (() => Credential | Promise<Credential>);
  /**
   * Sends large calls from their own pages, so that even the kernel makes no copy; the default is false. Use it only
   * with servers that you trust, since one on the same host can go on seeing that memory. Until a call's `onRelease`,
   * do not transfer its memory or terminate its worker.
   */
  readonly lendPages?: boolean;
  /** How each call's server is chosen in a cluster. The default is `rr`, which is round robin. */
  readonly loadBalancer?: LoadBalancer;
  /** The longest wait between checks of a server that is down, in milliseconds. The default is 3 s. */
  readonly healthCheckIntervalMs?: number;
  /** An HTTP path, such as `/health`, that a server must answer to be revived. By default a connection is enough. */
  readonly healthCheckPath?: string;
  /** Isolates a server for a while when too many of its recent calls have failed. It is off by default. */
  readonly circuitBreaker?: boolean | BreakerOptions;
  /** Receives problems that fail no call, such as a server marked down, a bad naming entry or a fallback from RDMA. */
  readonly onError?: (error: TensorwireError) => void;
}

/** `CallDefaults`, checked and filled in. */
export interface CallSettings extends Required<
  Omit<CallDefaults, 'compression' | 'userFields' | 'shouldRetry' | 'repeatable'>
> {
  readonly shouldRetry: CallDefaults['shouldRetry'];
  readonly repeatable: boolean | undefined;
  /** `timeoutMs`, if it was set. */
  readonly streamTimeoutMs: number;
  readonly compressType: number;
  readonly userFields: Map<string, string> | undefined;
}

export interface ChannelSettings extends ClientSettings {
  readonly healthCheckIntervalMs: number;
  readonly healthCheckPath: string | undefined;
  readonly protocol: ClientProtocol;
  readonly balancer: Balancer;
  readonly loadBalancer: LoadBalancer | undefined;
  readonly circuitBreaker: BreakerSettings | undefined;
  readonly defaults: CallSettings;
}

const CONNECTION_TYPES = ['single', 'pooled', 'short'] as const;

const RETRIED = new Set<number | undefined>([
  RpcCode.EFAILEDSOCKET,
  RpcCode.EOVERCROWDED,
  RpcCode.EEOF,
  RpcCode.EH2RUNOUTSTREAMS,
  RpcCode.ELOGOFF,
  RpcCode.ELIMIT,
  RpcCode.ENOENT,
  RpcCode.EPIPE,
  RpcCode.ENODATA,
  RpcCode.ECONNRESET,
  RpcCode.ETIMEDOUT,
  RpcCode.ECONNREFUSED,
  RpcCode.EHOSTDOWN,
]);

/** Returns whether the error has one of the numbers that brpc retries, which is the default test for a retry. */
export const isRetriable = (error: TensorwireError): boolean => RETRIED.has(error.rpcCode);

/** Passed when a call has no options, which spares checking them. */
export const NO_OPTIONS = Object.freeze({});

const BUILT_IN: CallSettings = {
  timeoutMs: 60_000,
  streamTimeoutMs: Infinity,
  deliverTimeout: false,
  inheritDeadline: true,
  compressType: 0,
  checksum: false,
  userFields: undefined,
  maxRetries: 3,
  retryBackoffMs: 20,
  shouldRetry: undefined,
  repeatable: undefined,
  backupRequestMs: Infinity,
  device: 'cpu',
};

export function callSettings(options: CallDefaults, defaults: CallSettings): CallSettings {
  const { shouldRetry = defaults.shouldRetry, compression } = options;
  const repeatable = options.repeatable ?? defaults.repeatable;
  if (shouldRetry !== undefined) checkFunction('shouldRetry', shouldRetry);
  return {
    timeoutMs: checkDuration('timeoutMs', options.timeoutMs ?? defaults.timeoutMs),
    streamTimeoutMs: options.timeoutMs ?? defaults.streamTimeoutMs,
    inheritDeadline: checkBoolean('inheritDeadline', options.inheritDeadline ?? defaults.inheritDeadline),
    deliverTimeout: checkBoolean('deliverTimeout', options.deliverTimeout ?? defaults.deliverTimeout),
    compressType: compression === undefined ? defaults.compressType : compressTypeOf(compression),
    checksum: checkChecksum(options.checksum ?? defaults.checksum),
    userFields: userFieldMap(options.userFields, defaults.userFields),
    maxRetries: checkInteger('maxRetries', options.maxRetries ?? defaults.maxRetries, 0, 1000),
    retryBackoffMs: checkInteger('retryBackoffMs', options.retryBackoffMs ?? defaults.retryBackoffMs),
    shouldRetry,
    repeatable: repeatable === undefined ? undefined : checkBoolean('repeatable', repeatable),
    backupRequestMs: checkDuration('backupRequestMs', options.backupRequestMs ?? defaults.backupRequestMs),
    device: checkDevice(options.device ?? defaults.device),
  };
}

/** The method with the call's ids, if it has any. */
export function withIds(method: RequestMeta, options: BaseCallOptions): RequestMeta {
  const { logId, traceId, spanId, parentSpanId, requestId } = options;
  if ((logId ?? traceId ?? spanId ?? parentSpanId ?? requestId) === undefined) return method;
  const ids = { logId, traceId, spanId, parentSpanId };
  for (const [field, id] of Object.entries(ids)) if (id !== undefined) checkId(field, id);
  return {
    ...method,
    ...ids,
    requestId: requestId === undefined ? undefined : checkText('requestId', requestId),
  };
}

export function checkPath(field: string, path: unknown): string {
  if (typeof path === 'string' && /^\/[!-~]*$/.test(path)) return path;
  throw invalid(field, path, 'it must be a path, as in "/health"');
}

export function channelSettings(options: BaseChannelOptions): ChannelSettings {
  checkObject('options', options);
  const { credential, healthCheckPath } = options;
  if (credential !== undefined && typeof credential !== 'function') credentialBytes(credential);
  if (healthCheckPath !== undefined) checkPath('healthCheckPath', healthCheckPath);
  const connection = checkConnectionOptions(options);
  const protocol = clientProtocolOf(options.protocol);
  if (options.tls) forgoRdma(connection.rdma, 'tls');
  if (!protocol.takesRdma) forgoRdma(connection.rdma, 'HTTP or gRPC');
  const connectionTypes = CONNECTION_TYPES.slice(protocol.multiplexes ? 0 : 1);
  return {
    ...connection,
    // Setting shared memory up costs more than it saves one call.
    sharedMemory: connection.sharedMemory && options.connectionType !== 'short',
    connectionType: checkChoice(
      'connectionType',
      options.connectionType ?? connectionTypes[0],
      connectionTypes,
    ),
    connectTimeoutMs: checkDuration('connectTimeoutMs', options.connectTimeoutMs ?? 3000),
    tls: checkClientTls(options.tls),
    protocol,
    credential: credential === undefined ? undefined : () => credentialFrom(credential),
    lendPages: checkBoolean('lendPages', options.lendPages ?? false),
    balancer: balancerOf(options.loadBalancer),
    loadBalancer: options.loadBalancer,
    healthCheckIntervalMs: checkDuration('healthCheckIntervalMs', options.healthCheckIntervalMs ?? 3000),
    healthCheckPath,
    circuitBreaker: checkBreaker(options.circuitBreaker),
    defaults: callSettings(options, BUILT_IN),
    report: reporterFor(options.onError),
  };
}

async function credentialFrom(given: NonNullable<BaseChannelOptions['credential']>): Promise<Uint8Array> {
  try {
    return credentialBytes(typeof given === 'function' ? await given() : given);
  } catch (thrown) {
    throw inContext('the credential', asError(thrown), {
      code: 'INVALID_ARGUMENT',
      rpcCode: RpcCode.ERPCAUTH,
    });
  }
}

function credentialBytes(credential: unknown): Uint8Array {
  return typeof credential === 'string' ? Buffer.from(credential) : asBytes('credential', credential);
}
