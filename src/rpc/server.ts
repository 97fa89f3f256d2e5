import {
  checkDuration,
  checkFunction,
  checkInteger,
  checkObject,
  checkText,
  invalid,
} from '../base/checks.js';
import { TensorwireError } from '../base/errors.js';
import { timerDelay } from '../base/time.js';
import { addressText, MAX_PORT } from '../transport/address.js';
import type { Acceptor } from '../transport/link.js';
import { listenTcp } from '../transport/tcp.js';
import { checkConnectionOptions, type ConnectionOptions } from './connection.js';
import { ServerConnection, type ServerContext } from './server-connection.js';
import type { Services } from './services.js';

export interface ServerOptions extends ConnectionOptions {
  /** Hears of each refused call and each connection that failed, for a log. The server carries on regardless. */
  readonly onError?: (error: TensorwireError) => void;
}

export interface ListenOptions {
  /** 127.0.0.1 unless set. The protocol has no encryption, so open it to trusted networks only. */
  readonly host?: string;
  /** 0, the default, picks a free port. */
  readonly port?: number;
}

export interface Listening {
  /** `host:port`, as a client takes it. */
  readonly address: string;
  readonly host: string;
  readonly port: number;
}

export interface CloseOptions {
  /** How long calls in progress get before their connections are cut: 5 s. */
  readonly graceMs?: number;
}

/** Accepts connections and answers their calls. */
export class Server {
  readonly #context: ServerContext;
  readonly #connections = new Set<ServerConnection>();
  #acceptor: Promise<Acceptor> | undefined;
  #closing: Promise<void> | undefined;
  #onEmpty: (() => void) | undefined;

  constructor(services: Services, options: ServerOptions) {
    const settings = checkConnectionOptions(options);
    const { onError } = options;
    if (onError !== undefined) checkFunction('onError', onError);
    this.#context = {
      services,
      settings,
      // Later, so that what the listener does or throws cannot land in the middle of a frame.
      report: (error) => {
        if (onError) process.nextTick(onError, error);
      },
      forget: (connection) => {
        this.#connections.delete(connection);
        if (this.#connections.size === 0) this.#onEmpty?.();
      },
    };
  }

  async listen(options: ListenOptions): Promise<Listening> {
    checkObject('options', options);
    const address = {
      host: checkText('host', options.host ?? '127.0.0.1'),
      port: checkInteger('port', options.port ?? 0, 0, MAX_PORT),
    };
    if (address.host === '') throw invalid('host', '', 'name an interface; "0.0.0.0" means all of them');
    if (this.#closing) throw new TensorwireError('CLOSED', 'the server was closed');
    if (this.#acceptor) throw new TensorwireError('INVALID_ARGUMENT', 'the server is listening already');
    this.#acceptor = listenTcp(address, {
      onLink: (link) => this.#connections.add(new ServerConnection(link, this.#context)),
      onError: (error) => {
        this.#context.report(error);
      },
    });
    try {
      const { host, port } = await this.#acceptor;
      return { address: addressText({ host, port }), host, port };
    } catch (thrown) {
      this.#acceptor = undefined;
      throw thrown;
    }
  }

  /** Stops listening, lets calls in progress finish, and resolves when every connection has closed. */
  async close(options: CloseOptions): Promise<void> {
    checkObject('options', options);
    const graceMs = options.graceMs === 0 ? 0 : checkDuration('graceMs', options.graceMs ?? 5000);
    await (this.#closing ??= this.#stop(graceMs));
  }

  async #stop(graceMs: number): Promise<void> {
    (await this.#acceptor?.catch(() => undefined))?.close();
    for (const connection of this.#connections) connection.finish();
    if (this.#connections.size === 0) return;
    const cut = (): void => {
      for (const { connection } of this.#connections) connection.close();
    };
    const timer = setTimeout(cut, timerDelay(graceMs));
    await new Promise<void>((resolve) => (this.#onEmpty = resolve));
    clearTimeout(timer);
  }
}
