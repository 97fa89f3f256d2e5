import { setImmediate } from 'node:timers/promises';
import type { Bytes } from '../../core/buffer/bytes.js';
import {
  checkBoolean,
  checkDuration,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import { timerDelay } from '../../core/time.js';
import { protocolOf } from '../../protocol/protocols.js';
import { LINGER_MS } from '../../protocol/server.js';
import { checkService, type AnyMethods, type MethodTypes, type Service } from '../../schema/service.js';
import type { Signature } from '../../schema/signature.js';
import { addressText, MAX_PORT, parseAddress, type Address } from '../../transport/address.js';
import { Admission } from '../../transport/admission.js';
import type { Acceptor } from '../../transport/link.js';
import { listenOn } from '../../transport/listen.js';
import { refuseOptions } from '../message-options.js';
import { ServerHost } from './host.js';
import { serverSettings, type ServerOptions, type ServerSettings } from './options.js';
import { withUrls } from './restful.js';
import type { Handler, StreamHandler } from './server-call.js';
import { routesOf, type Route } from './services.js';
import { withSignatures } from './signatures.js';

/** Says where a server listens. */
export interface ListenOptions {
  /** The interface to listen on. The default is 127.0.0.1. Without TLS and `authenticate`, expose only trusted networks. */
  readonly host?: string;
  /** The TCP port. The default is 0, which picks a free one. */
  readonly port?: number;
  /** A whole address in place of `host` and `port`: `host:port`, `[ipv6]:port`, `unix:path` or `shm://name`. */
  readonly address?: string;
  /** Shares the port with other processes and workers that also set this. Linux spreads connections among them. */
  readonly reusePort?: boolean;
}

/** Where a server is listening. */
export interface Listening {
  /** The whole address, in the form that a `Channel` takes. */
  readonly address: string;
  /** The IP address, or else the path of the Unix socket or the name of the `shm://` address. */
  readonly host: string;
  /** The TCP port, or 0 for a Unix socket or shared memory. */
  readonly port: number;
}

/** The options of a server's `close`. */
export interface CloseOptions {
  /** The milliseconds that calls and streams in progress get before their connections are cut. The default is 5 s. */
  readonly graceMs?: number;
}

/** The `message` of a method's call, which is undefined if the requests are a stream. */
type MessageOf<T extends MethodTypes> = T extends { requestStream: true } ? undefined : T['request'];

/** The kind of handler that a method needs, which depends on whether its replies are a stream. */
type HandlerOf<T extends MethodTypes> =
  | (true extends T['responseStream' & keyof T]
      ? StreamHandler<MessageOf<T>, T['responseInput'], T['request']>
      : never)
  | (T extends { responseStream: true } ? never : Handler<MessageOf<T>, T['responseInput'], T['request']>);

/** The handlers of a service, by method name. */
export type Handlers<Methods> = {
  readonly [Name in keyof Methods]?: Methods[Name] extends MethodTypes ? HandlerOf<Methods[Name]> : never;
};

/** The handlers that `addService` takes. For a service with no declarations, each may be of any kind. */
type GivenHandlers<Methods> =
  Handlers<Methods> | (string extends keyof Methods ? Handlers<AnyMethods> : never);

/** The options of `Server.addService`. */
export interface ServiceOptions<Methods> {
  /** The most calls in progress at once, by method name. Further calls get 2004. */
  readonly maxConcurrency?: { readonly [Name in keyof Methods]?: number };
  /** More URLs for the service's methods, in brpc's form: `/v1/items => List, /v1/items/* => Get`. */
  readonly restfulMappings?: string;
  /** The tensors that each method takes and returns. A call that does not fit gets 1003 before its handler runs. */
  readonly signatures?: { readonly [Name in keyof Methods]?: Signature };
}

/** The options of `Server.addService` where the methods' names are not known to TypeScript. */
type AnyServiceOptions = ServiceOptions<Record<string, unknown>>;

function addressIn(options: ListenOptions): Address {
  checkObject('options', options);
  const { address, host, port } = options;
  if (address !== undefined && (host ?? port) !== undefined)
    throw invalid('address', address, 'give it, or host and port, but not both');
  if (address !== undefined) return parseAddress(address, 0);
  if (host === '') throw invalid('host', '', 'name an interface; "0.0.0.0" means all of them');
  return { host: checkText('host', host ?? '127.0.0.1'), port: checkInteger('port', port ?? 0, 0, MAX_PORT) };
}

/**
 * Answers baidu_std, HTTP and gRPC calls on one address, which also serves its health and metrics.
 * @example
 * const server = new Server().addService(service, { Echo: ({ message }) => ({ message }) });
 * const { address } = await server.listen({ port: 8000 });
 */
export class Server {
  readonly #admission: Admission;
  readonly #host: ServerHost;
  #acceptor: Promise<Acceptor> | undefined;
  #closing: Promise<void> | undefined;
  readonly #options: ServerOptions;
  /** Undefined once it has begun to close. */
  #onClose: ((graceMs: number) => unknown)[] | undefined = [];
  /** The server that this one has been added to. */
  #parent: Server | undefined;
  #address: string | undefined;

  /** Makes a server with no services. Add them with `addService`, and then call `listen`. */
  constructor(options: ServerOptions = {}) {
    const settings = serverSettings(options);
    this.#options = { ...options };
    const host = (this.#host = new ServerHost(settings));
    this.#admission = new Admission(settings, (start, ended) => {
      const protocol = protocolOf(start, ended, settings.http);
      if (!protocol) return protocol;
      return (connection) => {
        protocol.serve(connection, host);
      };
    });
  }

  /** @internal Where it listens, or where the server that it has been added to does. It is empty before that. */
  get address(): string {
    return this.#address ?? this.#parent?.address ?? '';
  }

  /** @internal Those that its calls are held to. */
  get settings(): ServerSettings {
    return this.#parent?.settings ?? this.#host.settings;
  }

  /** @internal What `/health` says, here or on the server that it has been added to. */
  isReady(): Promise<boolean> {
    return this.#parent?.isReady() ?? this.#host.isReady();
  }

  /** Serves a service from `loadProto` with these handlers. A method that has no handler fails with 2001. */
  addService<Methods>(
    service: Service<Methods>,
    handlers: NoInfer<GivenHandlers<Methods>>,
    options?: NoInfer<ServiceOptions<Methods>>,
  ): this;
  /**
   * Serves the services that another server has now, such as a `VariableServer`, until that one closes. Closing this
   * server closes that one too.
   */
  addService(server: Server, options?: AnyServiceOptions): this;
  addService(service: Service<unknown> | Server, ...rest: unknown[]): this {
    const options = (rest[service instanceof Server ? 0 : 1] ?? {}) as AnyServiceOptions;
    checkObject('options', options);
    if (service instanceof Server) return this.#addServer(service, options);
    checkService(service);
    this.#host.services.add(
      withUrls(withSignatures(routesOf(service, rest[0]), options.signatures), options.restfulMappings),
      options.maxConcurrency,
    );
    return this;
  }

  /** @internal Answers for methods that were written by hand. */
  serve(routes: readonly Route[]): void {
    this.#host.services.add(routes);
  }

  /** @internal `action` runs as soon as closing begins, and closing waits for what it returns. */
  onClose(action: (graceMs: number) => unknown): void {
    if (this.#onClose === undefined) throw new TensorwireError('CLOSED', 'the server was closed');
    this.#onClose.push(action);
  }

  /** Sets the handler for every call that no service has a method for. Its messages are serialized bytes. */
  setCatchAll(handler: Handler<Uint8Array, Bytes>): this {
    this.#host.services.setCatchAll(handler);
    return this;
  }

  /** Starts accepting connections, by default on a free port of 127.0.0.1. It rejects with `CONNECTION` if it cannot. */
  async listen(options: ListenOptions = {}): Promise<Listening> {
    const wanted = addressIn(options);
    const reusePort = checkBoolean('reusePort', options.reusePort ?? false);
    if (this.#closing) throw new TensorwireError('CLOSED', 'the server was closed');
    if (this.#acceptor) throw new TensorwireError('INVALID_ARGUMENT', 'the server is listening already');
    const { settings } = this.#host;
    const { tls, requireTls } = settings;
    if (tls && 'scheme' in wanted) throw invalid('tls', tls, `it cannot be used with ${addressText(wanted)}`);
    const sharedMemory = settings.sharedMemory && !requireTls;
    this.#acceptor = listenOn(wanted, { ...settings, reusePort, sharedMemory }, this.#admission);
    try {
      const { address } = await this.#acceptor;
      const { host, port } =
        'host' in address ? address : { host: 'path' in address ? address.path : address.name, port: 0 };
      this.#host.port = port;
      return { address: (this.#address = addressText(address)), host, port };
    } catch (thrown) {
      this.#acceptor = undefined;
      throw thrown;
    }
  }

  /** Stops the server. Calls in progress get `graceMs` to finish, while new ones get 2003 and `/health` gives 503. */
  async close(options: CloseOptions = {}): Promise<void> {
    checkObject('options', options);
    const graceMs = options.graceMs === 0 ? 0 : checkDuration('graceMs', options.graceMs ?? 5000);
    await (this.#closing ??= this.#stop(graceMs));
  }

  /** Calls `close` at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #addServer(other: Server, { maxConcurrency, restfulMappings, signatures }: AnyServiceOptions): this {
    if (signatures) throw invalid('signatures', signatures, 'they must be given with a service of a schema');
    const { device, ...options } = other.#options;
    refuseOptions(options, other.settings, 'the server that it is added to');
    if (!this.#onClose || !other.#onClose) throw new TensorwireError('CLOSED', 'the server was closed');
    const own = device && other.#host.settings.device;
    const routes = other.#host.services.named.map((each) => ({ ...each, device: each.device ?? own }));
    if (routes.length === 0) throw invalid('server', other, 'it has no service');
    const remove = this.#host.services.add(withUrls(routes, restfulMappings), maxConcurrency);
    other.#parent = this;
    other.onClose(() => {
      // A server that is closing still answers the calls that are arriving.
      if (this.#onClose) remove();
    });
    this.onClose((graceMs) => other.close({ graceMs }));
    return this;
  }

  async #stop(graceMs: number): Promise<void> {
    const actions = this.#onClose ?? [];
    this.#onClose = undefined;
    const others = Promise.all(actions.map((action) => action(graceMs)));
    const acceptor = await this.#acceptor?.catch(() => undefined);
    const stopListening = (): Promise<void> => {
      acceptor?.close();
      return this.#admission.shut(Math.min(graceMs, LINGER_MS));
    };
    // Otherwise it listens on, for `/health` to say 503. On a shared address that would take calls from the others.
    const silent = !this.#host.settings.http || !acceptor || acceptor.shared || 'scheme' in acceptor.address;
    const stopped = silent ? stopListening() : undefined;
    const timer = setTimeout(() => {
      this.#host.forceClose();
    }, timerDelay(graceMs));
    this.#host.finish();
    await this.#host.allClosed();
    await (stopped ?? stopListening());
    await this.#host.allClosed();
    clearTimeout(timer);
    this.#admission.closeSockets();
    await others;
    // A client in this thread then knows, and sends its next call elsewhere.
    await setImmediate();
  }
}
