import {
  checkBoolean,
  checkDuration,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../../base/checks.js';
import { TensorwireError } from '../../base/errors.js';
import { suggestion } from '../../base/suggest.js';
import { timerDelay } from '../../base/time.js';
import type { Bytes } from '../../buffer/bytes.js';
import { checkService, type MethodTypes, type Service } from '../../schema/service.js';
import { addressText, MAX_PORT, parseAddress, type Address } from '../../transport/address.js';
import type { Acceptor } from '../../transport/link.js';
import { listenOn } from '../../transport/listen.js';
import { Dispatcher } from './dispatcher.js';
import { FrontDoor } from './front-door.js';
import { httpService } from './http.js';
import { checkLimit, serverSettings, type ServerOptions } from './options.js';
import type { Handler } from './server-call.js';
import { ServerConnection } from './server-connection.js';
import { rawImplementation, typedImplementations, type Services } from './services.js';

export interface ListenOptions {
  /** 127.0.0.1 unless set. Without TLS and `authenticate`, open it to trusted networks only. */
  readonly host?: string;
  /** 0, the default, picks a free port. */
  readonly port?: number;
  /** In place of those: `host:port`, `[ipv6]:port`, `unix:path` or `shm://name`. */
  readonly address?: string;
  /** Lets other processes and workers that also set this listen on the port. Linux shares connections among them. */
  readonly reusePort?: boolean;
}

export interface Listening {
  /** As a client takes it. */
  readonly address: string;
  /** For a Unix socket its path, and for shared memory its name; and 0. */
  readonly host: string;
  readonly port: number;
}

export interface CloseOptions {
  /** How long calls and streams in progress get before their connections are cut: 5 s. */
  readonly graceMs?: number;
}

export type Handlers<Methods> = {
  readonly [Name in keyof Methods]?: Methods[Name] extends MethodTypes
    ? Handler<Methods[Name]['request'], Methods[Name]['responseInput']>
    : never;
};

export interface ServiceOptions<Methods> {
  /** By method, how many calls its handler may have in hand. More get 2004. */
  readonly maxConcurrency?: { readonly [Name in keyof Methods]?: number };
}

function addressIn(options: ListenOptions): Address {
  checkObject('options', options);
  const { address, host, port } = options;
  if (address !== undefined && (host ?? port) !== undefined)
    throw invalid('address', address, 'give it, or host and port, but not both');
  if (address !== undefined) return parseAddress(address, 0);
  if (host === '') throw invalid('host', '', 'name an interface; "0.0.0.0" means all of them');
  return { host: checkText('host', host ?? '127.0.0.1'), port: checkInteger('port', port ?? 0, 0, MAX_PORT) };
}

/** A baidu_std server. The same port takes TLS, if it has a certificate, and answers HTTP for its health and metrics. */
export class Server {
  readonly #dispatcher: Dispatcher;
  readonly #door: FrontDoor;
  readonly #connections = new Set<ServerConnection>();
  #acceptor: Promise<Acceptor> | undefined;
  #port = 0;
  #closing: Promise<void> | undefined;
  #onEmpty: (() => void) | undefined;

  constructor(options: ServerOptions = {}) {
    const settings = serverSettings(options);
    const dispatcher = (this.#dispatcher = new Dispatcher(settings));
    this.#door = new FrontDoor(settings, {
      onRpc: (link, client, onClosed) => {
        const connection: ServerConnection = new ServerConnection(link, client, dispatcher, () => {
          onClosed?.();
          this.#connections.delete(connection);
          if (this.#connections.size === 0) this.#onEmpty?.();
        });
        this.#connections.add(connection);
      },
      onHttp: httpService({
        authenticate: settings.authenticate,
        stopping: () => this.#closing !== undefined,
        snapshot: () => ({
          port: this.#port,
          connections: this.#connections.size,
          running: dispatcher.running,
          methods: this.services.methods,
        }),
      }),
    });
  }

  /** @internal */
  get services(): Services {
    return this.#dispatcher.services;
  }

  /** Answers for a service of a loaded schema. A method with no handler fails with 2001. */
  addService<Methods>(
    service: Service<Methods>,
    handlers: NoInfer<Handlers<Methods>>,
    options: NoInfer<ServiceOptions<Methods>> = {},
  ): this {
    checkService(service);
    checkObject('options', options);
    const { maxConcurrency = {} } = options;
    checkObject('maxConcurrency', maxConcurrency);
    const limits = Object.entries(maxConcurrency).map(([method, limit]): [string, number] => {
      if (service.methods.has(method)) return [method, checkLimit(`maxConcurrency.${method}`, limit)];
      throw invalid(
        'maxConcurrency',
        method,
        `${service.name} has no such method; ${suggestion(method, [...service.methods.keys()])}`,
      );
    });
    this.services.add(service.name, typedImplementations(service, handlers), new Map(limits));
    return this;
  }

  /** Gets, as bytes, every call that no service has a method for. */
  setCatchAll(handler: Handler<Uint8Array, Bytes>): this {
    this.services.setCatchAll(rawImplementation(handler));
    return this;
  }

  async listen(options: ListenOptions = {}): Promise<Listening> {
    const wanted = addressIn(options);
    const reusePort = checkBoolean('reusePort', options.reusePort ?? false);
    if (this.#closing) throw new TensorwireError('CLOSED', 'the server was closed');
    if (this.#acceptor) throw new TensorwireError('INVALID_ARGUMENT', 'the server is listening already');
    const { sharedMemory, requireTls, tls } = this.#dispatcher.settings;
    if (tls && 'scheme' in wanted) throw invalid('tls', tls, `it cannot be used with ${addressText(wanted)}`);
    this.#acceptor = listenOn(
      wanted,
      { reusePort, sharedMemory: sharedMemory && !requireTls },
      {
        onLink: this.#door.admit.bind(this.#door),
        onError: this.#dispatcher.settings.report,
      },
    );
    try {
      const { address } = await this.#acceptor;
      const { host, port } =
        'host' in address ? address : { host: 'path' in address ? address.path : address.name, port: 0 };
      this.#port = port;
      return { address: addressText(address), host, port };
    } catch (thrown) {
      this.#acceptor = undefined;
      throw thrown;
    }
  }

  /** Stops listening, lets calls in progress finish, answers newer ones with 2003, and closes every connection. */
  async close(options: CloseOptions = {}): Promise<void> {
    checkObject('options', options);
    const graceMs = options.graceMs === 0 ? 0 : checkDuration('graceMs', options.graceMs ?? 5000);
    await (this.#closing ??= this.#stop(graceMs));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #stop(graceMs: number): Promise<void> {
    (await this.#acceptor?.catch(() => undefined))?.close();
    this.#door.shut();
    for (const connection of this.#connections) connection.finish();
    const cut = (): void => {
      for (const { connection } of this.#connections) connection.close();
    };
    const timer = setTimeout(cut, timerDelay(graceMs));
    if (this.#connections.size > 0) await new Promise<void>((resolve) => (this.#onEmpty = resolve));
    clearTimeout(timer);
    this.#door.closeSockets();
  }
}
