import { ignore } from '../../core/abort.js';
import { ReceiveBudget } from '../../protocol/receive-budget.js';
import type { Host, ServerConnection, Session } from '../../protocol/server.js';
import type { Client } from '../../transport/admission.js';
import { Authentication } from './authentication.js';
import { ServerLoad } from './load.js';
import type { ServerSettings } from './options.js';
import { PAGES } from './pages.js';
import { Services } from './services.js';
import { ClientSession } from './session.js';

/** A server's services, and its connections of every protocol. */
export class ServerHost implements Host {
  readonly settings: ServerSettings;
  readonly budget: ReceiveBudget;
  stopping = false;
  port = 0;
  readonly services = new Services();
  readonly #load: ServerLoad;
  /** Each with a promise that resolves when it has closed. */
  readonly #connections = new Map<ServerConnection, Promise<void>>();
  #forced = false;

  constructor(settings: ServerSettings) {
    this.settings = settings;
    this.budget = new ReceiveBudget(settings.maxReceivingBytes);
    this.#load = new ServerLoad(settings);
  }

  openSession(client: Client, connection: ServerConnection): Session {
    let resolve: () => void = ignore;
    this.#connections.set(connection, new Promise((given) => (resolve = given)));
    return new ClientSession(client, connection, this.services, this.#load, () => {
      this.#connections.delete(connection);
      resolve();
    });
  }

  /** Health checkers have no credential, so `/health` needs none, and tells nothing else. */
  async page(path: string, credential: Uint8Array, client: Client): Promise<[number, string]> {
    if (path === '/health') return this.stopping ? [503, 'stopping'] : [200, 'OK'];
    const page = PAGES.get(path);
    if (page === undefined) return [404, `There is /health, ${[...PAGES.keys()].join(', ')}.`];
    const [{ running }, { methods }] = [this.#load, this.services];
    const snapshot = { port: this.port, connections: this.#connections.size, running, methods };
    const authentication = new Authentication(this.settings.authenticate, client);
    authentication.present(credential);
    await authentication.decided;
    return authentication.state === 'open' ? [200, page(snapshot)] : [403, 'The credential was refused.\n'];
  }

  /** Each connection closes when its work is done. */
  finish(): void {
    this.stopping = true;
    for (const connection of this.#connections.keys()) connection.finish();
  }

  /** Closes them now, and any later ones that `allClosed` finds. */
  forceClose(): void {
    this.#forced = true;
    for (const connection of this.#connections.keys()) connection.close();
  }

  /** Resolves when the connections that there are now have closed. */
  async allClosed(): Promise<void> {
    const closed = Promise.all(this.#connections.values());
    if (this.#forced) this.forceClose();
    await closed;
  }
}
