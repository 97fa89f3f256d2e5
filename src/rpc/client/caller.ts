import { checkSignal } from '../../core/abort.js';
import { checkFunction, checkObject } from '../../core/checks.js';
import { asError } from '../../core/errors.js';
import { printable } from '../../core/text.js';
import { closedError, type ClientConnection, type Traffic } from '../../protocol/client.js';
import type { ServerState } from '../cluster/backend.js';
import { Cluster } from '../cluster/cluster.js';
import { namingOf, type Target } from '../cluster/naming.js';
import { Call, callError, type CallContext } from './call.js';
import { abortedError, Deadlines } from './deadlines.js';
import {
  callSettings,
  channelSettings,
  type BaseCallOptions,
  type BaseChannelOptions,
  type ChannelSettings,
} from './options.js';
import type { PoolListener } from './pool.js';
import type { Request } from './request.js';

export interface ServerStatus {
  readonly address: string;
  readonly tag: string;
  readonly state: ServerState;
  readonly inFlight: number;
}

/** Passed when a call has no options, which spares checking them. */
export const NO_OPTIONS = Object.freeze({});

/** Makes calls to a target, whatever their messages are. Every kind of client is built on one. */
export class Caller implements CallContext, PoolListener {
  readonly settings: ChannelSettings;
  readonly cluster: Cluster;
  readonly deadlines = new Deadlines();
  readonly name: string;
  readonly #connections = new Set<ClientConnection>();
  /** Of the connections that have closed. */
  readonly #earlier = { sentBytes: 0, receivedBytes: 0 };
  readonly #drainWaiters: (() => void)[] = [];
  #closed = false;
  #lastId = 0;

  constructor(target: Target, options: BaseChannelOptions) {
    const naming = namingOf(target);
    checkObject('options', options);
    const secure = typeof target === 'string' && target.trim().startsWith('https://');
    this.settings = channelSettings(secure ? { ...options, tls: options.tls ?? true } : options);
    this.name = typeof target === 'function' ? 'a named service' : printable(String(target).trim(), 200);
    this.cluster = new Cluster(naming, this.settings, this);
  }

  get traffic(): Traffic {
    const total = { ...this.#earlier, queuedBytes: 0 };
    for (const connection of this.#connections) {
      total.sentBytes += connection.sentBytes;
      total.receivedBytes += connection.receivedBytes;
      total.queuedBytes += connection.queuedBytes;
    }
    return total;
  }

  /** Never throws: whatever `makeRequest` or a check throws rejects the call, before a byte is written. */
  call<T, Result = T>(
    method: string,
    makeRequest: () => Request<T, Result>,
    options: BaseCallOptions,
  ): Promise<Result> {
    return new Promise((resolve) => {
      checkObject('options', options);
      const { signal, onRelease } = options;
      if (onRelease !== undefined) checkFunction('onRelease', onRelease);
      let request: Request<T, Result> | undefined;
      try {
        request = makeRequest();
        if (onRelease) void request.attachment.dropped().then(onRelease);
        checkSignal(signal);
        if (this.#closed) throw closedError();
        if (signal?.aborted) throw abortedError(signal);
        const { defaults } = this.settings;
        const settings = options === NO_OPTIONS ? defaults : callSettings(options, defaults);
        new Call(this, method, request, options, settings, resolve as (value: unknown) => void).start();
      } catch (thrown) {
        if (request === undefined && onRelease) queueMicrotask(onRelease);
        request?.attachment.dispose();
        throw callError(method, this.name, asError(thrown));
      }
    });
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

  /** Fails the calls and streams in flight, and all later calls, with `CLOSED`. */
  close(): void {
    this.#closed = true;
    this.deadlines.failAll(closedError());
    for (const connection of this.#connections) connection.close();
    this.cluster.close();
  }

  nextId(): number {
    return ++this.#lastId;
  }

  onOpened(connection: ClientConnection): void {
    this.#connections.add(connection);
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
