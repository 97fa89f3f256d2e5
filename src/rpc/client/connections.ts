import { printable } from '../../core/text.js';
import type { ClientConnection, Traffic } from '../../protocol/client.js';
import { addressText } from '../../transport/address.js';
import type { Destination } from '../../transport/connect.js';
import type { TransportName } from '../../transport/link.js';
import type { ServerState } from '../cluster/backend.js';
import { Cluster } from '../cluster/cluster.js';
import { namingOf, type Target } from '../cluster/naming.js';
import { Deadlines } from './deadlines.js';
import { channelSettings, type BaseChannelOptions, type ChannelSettings } from './options.js';
import type { PoolListener } from './pool.js';

/** One of a channel's servers, as `Channel.servers` lists it. */
export interface ServerStatus {
  /** The server's address, which a call's `server` option takes. */
  readonly address: string;
  /** The text after the address in the server's entry, which weighted balancers read as its weight. It may be empty. */
  readonly tag: string;
  /** Whether the server is up, down, or isolated by the circuit breaker. */
  readonly state: ServerState;
  /** The number of calls to this server that have not ended yet. */
  readonly inFlight: number;
}

/** One of a channel's open connections, as `Channel.transports` lists it. */
export interface ConnectionStatus {
  /** The address of the server at the other end. */
  readonly address: string;
  /** What carries the connection. */
  readonly transport: TransportName;
}

/** A target's servers, and the connections and calls to them. Several channels can share it. */
export class Connections implements PoolListener {
  readonly target: Target;
  readonly settings: ChannelSettings;
  readonly cluster: Cluster;
  readonly deadlines = new Deadlines();
  /** The target, for an error that came before any server was chosen. */
  readonly name: string;
  readonly #connections = new Map<ClientConnection, Destination>();
  /** Of the connections that have closed. */
  readonly #earlier = { sentBytes: 0, receivedBytes: 0 };
  readonly #drainWaiters: (() => void)[] = [];
  #lastId = 0;

  constructor(target: Target, options: BaseChannelOptions) {
    const naming = namingOf((this.target = target));
    const secure = typeof target === 'string' && target.trim().startsWith('https://');
    this.settings = channelSettings(secure ? { ...options, tls: options.tls ?? true } : options);
    this.name = typeof target === 'function' ? 'a named service' : printable(String(target).trim(), 200);
    this.cluster = new Cluster(naming, this.settings, this);
  }

  get traffic(): Traffic {
    const total = { ...this.#earlier, queuedBytes: 0 };
    for (const connection of this.#connections.keys()) {
      total.sentBytes += connection.sentBytes;
      total.receivedBytes += connection.receivedBytes;
      total.queuedBytes += connection.queuedBytes;
    }
    return total;
  }

  get transports(): ConnectionStatus[] {
    return [...this.#connections].flatMap(([{ transport }, { address }]) =>
      transport ? { address: addressText(address), transport } : [],
    );
  }

  async servers(): Promise<ServerStatus[]> {
    await this.cluster.starting;
    return this.cluster.backends.map(({ name, tag, state, inFlight }) => ({
      address: name,
      tag,
      state,
      inFlight,
    }));
  }

  /** Resolves when nothing is left to write, whether it was written, withdrawn or lost with its connection. */
  async drained(): Promise<void> {
    // Calls made before the naming has answered are queued just after it does.
    if (this.cluster.starting) await this.cluster.starting;
    if (this.traffic.queuedBytes > 0) await new Promise<void>((resolve) => this.#drainWaiters.push(resolve));
  }

  close(): void {
    for (const connection of this.#connections.keys()) connection.close();
    this.cluster.close();
  }

  nextId(): number {
    return ++this.#lastId;
  }

  onOpened(connection: ClientConnection, destination: Destination): void {
    this.#connections.set(connection, destination);
  }

  onDrained(): void {
    if (this.#drainWaiters.length === 0 || this.traffic.queuedBytes > 0) return;
    for (const resolve of this.#drainWaiters.splice(0)) resolve();
  }

  onClosed(connection: ClientConnection): void {
    this.#connections.delete(connection);
    this.#earlier.sentBytes += connection.sentBytes;
    this.#earlier.receivedBytes += connection.receivedBytes;
  }
}
