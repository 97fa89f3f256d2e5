import { ignore } from '../../core/abort.js';
import { ReceiveBudget } from '../../protocol/receive-budget.js';
import type { Host, ServerConnection, Session } from '../../protocol/server.js';
import type { Client } from '../../transport/admission.js';
import { Authentication } from './authentication.js';
import type { Dispatcher } from './dispatcher.js';
import type { ServerSettings } from './options.js';
import { pageAt } from './pages.js';
import { ClientSession } from './session.js';

/** A server's connections, of every protocol. */
export class ServerHost implements Host {
  readonly settings: ServerSettings;
  readonly budget: ReceiveBudget;
  stopping = false;
  port = 0;
  readonly #dispatcher: Dispatcher;
  /** Each with a promise that resolves when it has closed. */
  readonly #connections = new Map<ServerConnection, Promise<void>>();
  #cut = false;

  constructor(dispatcher: Dispatcher) {
    this.settings = dispatcher.settings;
    this.budget = new ReceiveBudget(this.settings.maxReceivingBytes);
    this.#dispatcher = dispatcher;
  }

  openSession(client: Client, connection: ServerConnection): Session {
    let resolve: () => void = ignore;
    this.#connections.set(connection, new Promise((given) => (resolve = given)));
    return new ClientSession(client, connection, this.#dispatcher, () => {
      this.#connections.delete(connection);
      resolve();
    });
  }

  page(path: string, credential: Uint8Array, client: Client): Promise<[number, string]> {
    const [{ port, stopping }, { running, services }] = [this, this.#dispatcher];
    const snapshot = {
      port,
      stopping,
      running,
      connections: this.#connections.size,
      methods: services.methods,
    };
    return pageAt(path, snapshot, async () => {
      const authentication = new Authentication(this.settings.authenticate, client);
      authentication.present(credential);
      await authentication.decided;
      return authentication.state === 'open';
    });
  }

  /** Each connection closes when its work is done. */
  finish(): void {
    this.stopping = true;
    for (const connection of this.#connections.keys()) connection.finish();
  }

  /** Closes them now, and any later ones that `allClosed` finds. */
  cut(): void {
    this.#cut = true;
    for (const connection of this.#connections.keys()) connection.close();
  }

  /** Resolves when the connections that there are now have closed. */
  async allClosed(): Promise<void> {
    const closed = Promise.all(this.#connections.values());
    if (this.#cut) this.cut();
    await closed;
  }
}
