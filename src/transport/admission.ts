// What a server does with a connection before a protocol has it: counts it, ends TLS, and awaits its first bytes.
import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { createServer, type PeerCertificate, type Server, type TlsOptions, type TLSSocket } from 'node:tls';
import { ignore } from '../core/abort.js';
import { NO_BYTES } from '../core/buffer/bytes.js';
import { asError, inContext, limitError, TensorwireError } from '../core/errors.js';
import { timerDelay } from '../core/time.js';
import { addressText } from './address.js';
import { streamError } from './errors.js';
import { isOverSocket, type AcceptListener, type Link, type OverSocket, type TransportName } from './link.js';
import { StreamLink } from './net/stream-link.js';
import type { RdmaSettings } from './rdma-options.js';
import { MAGIC as RDMA_MAGIC } from './rdma/hello.js';
import { acceptRdma } from './rdma/rdma.js';
import { SocketLink } from './socket/socket-link.js';
import type { UpgradeListener } from './upgrade.js';

const TLS_HANDSHAKE = 0x16;
const HANDSHAKE_MS = 10_000;
/** Enough to tell every protocol from the others. */
const START_SIZE = 4;

/** What a server knows about a client when it authenticates it. */
export interface Client {
  /** The client's address. */
  readonly peer: string;
  /** What carries the client's connection. */
  readonly transport: TransportName;
  /** The client's certificate, if mutual TLS has verified one. */
  readonly certificate: PeerCertificate | undefined;
}

/** A connection for a protocol to take, in one of two forms. */
export interface NewConnection {
  readonly client: Client;
  /** With the first bytes, which have been read from it already. Call `onClosed` when it ends. */
  takeLink(): { readonly link: Link; readonly start: Buffer; readonly onClosed: () => void };
  /** With those bytes put back. */
  takeSocket(): Socket;
}

/** Gives what is to serve a connection that starts with these bytes; or undefined for more, unless it has `ended`. */
export type Router = (start: Buffer, ended: boolean) => ((connection: NewConnection) => void) | undefined;

export interface AdmissionSettings {
  readonly tls: TlsOptions | undefined;
  readonly alpnProtocols: readonly string[];
  readonly requireTls: boolean;
  readonly rdma: RdmaSettings | undefined;
  readonly maxConnections: number;
  readonly idleTimeoutMs: number;
  readonly stallTimeoutMs: number;
  readonly report: (error: TensorwireError) => void;
}

/** A connection whose protocol is not known yet. */
interface Undecided {
  readonly client: Client;
  start: Buffer;
  /** It is a plain socket. */
  readonly mayStartTls?: boolean;
  /** It is a plain socket that has not yet asked for RDMA. */
  readonly mayGreet?: boolean;
  timer?: NodeJS.Timeout | undefined;
}

function peerOf({ remoteAddress: host, remotePort: port }: Socket): string {
  return host === undefined || port === undefined ? 'a TLS client' : addressText({ host, port });
}

export class Admission implements AcceptListener, UpgradeListener {
  readonly onError: (error: TensorwireError) => void;
  readonly #settings: AdmissionSettings;
  readonly #route: Router;
  readonly #tls: Server | undefined;
  readonly #undecided = new Map<Link, Undecided>();
  /** The open connections: those that are Node's, and the rest. */
  readonly #sockets = new Set<Socket>();
  readonly #links = new Set<Link>();
  /** What ends each RDMA handshake in progress. */
  readonly #greetings = new Set<AbortController>();
  #shut = false;

  constructor(settings: AdmissionSettings, route: Router) {
    this.#settings = settings;
    this.onError = settings.report;
    this.#route = route;
    try {
      const { tls, alpnProtocols } = settings;
      // Node refuses to have both.
      const ALPNProtocols = tls?.ALPNCallback ? undefined : [...alpnProtocols];
      this.#tls = tls && createServer({ handshakeTimeout: HANDSHAKE_MS, ALPNProtocols, ...tls });
    } catch (thrown) {
      throw inContext('tls', asError(thrown, 'INVALID_ARGUMENT'), { field: 'tls' });
    }
    this.#tls?.on('secureConnection', this.#onSecure.bind(this)).on('tlsClientError', (error, socket) => {
      if (!this.#shut) this.#report(peerOf(socket), streamError('start TLS', error));
      socket.destroy();
    });
  }

  onLink(link: Link): void {
    const [count, { maxConnections }] = [this.#links.size + this.#sockets.size + 1, this.#settings];
    if (count > maxConnections) {
      this.#close(link, limitError('the number of connections', count, maxConnections, 'maxConnections'));
      return;
    }
    this.#links.add(link);
    this.#admit(link, true);
  }

  silentSockets(): SocketLink[] {
    return [...this.#undecided].flatMap(([link, { start }]) =>
      link instanceof SocketLink && start.length === 0 ? link : [],
    );
  }

  onUpgraded(socket: SocketLink, link: Link): void {
    this.#close(socket);
    this.onLink(link);
  }

  /** Closes the connections that have sent nothing within `lingerMs`. A client that has just connected is about to. */
  async shut(lingerMs: number): Promise<void> {
    if (lingerMs > 0 && this.#undecided.size + this.#sockets.size + this.#greetings.size > 0)
      await sleep(lingerMs);
    this.#shut = true;
    for (const link of this.#undecided.keys()) link.listener?.onReadable();
    for (const greeting of this.#greetings) greeting.abort();
    for (const [link, state] of this.#undecided) {
      if (state.start.length === 0) this.#close(link);
      else this.#decide(link, state, true);
    }
  }

  /** Closes what is left once calls have ended, which is handshakes. */
  closeSockets(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  #admit(link: Link, mayGreet: boolean): void {
    const client = { peer: link.peer, transport: link.transport, certificate: undefined };
    if (isOverSocket(link)) this.#await(link, { client, start: Buffer.of(), mayStartTls: true, mayGreet });
    else this.#decide(link, { client, start: Buffer.of() }, true);
  }

  async #greet(socket: OverSocket): Promise<void> {
    const { rdma, stallTimeoutMs } = this.#settings;
    const greeting = new AbortController();
    this.#stopWaiting(socket);
    this.#greetings.add(greeting);
    const { link, reason } = await acceptRdma(socket, rdma, stallTimeoutMs, greeting.signal);
    this.#greetings.delete(greeting);
    this.#links.delete(socket);
    if (this.#shut || link === undefined) {
      this.#close(link ?? socket, this.#shut ? undefined : reason);
      return;
    }
    if (reason) this.onError(inContext(`${link.peer} stays on TCP`, reason, { endpoint: link.peer }));
    this.#links.add(link);
    this.#admit(link, false);
  }

  #onSecure(socket: TLSSocket): void {
    const peer = peerOf(socket);
    const certificate = socket.authorized ? socket.getPeerCertificate() : undefined;
    const client = { peer, transport: 'tls', certificate } as const;
    if (this.#shut) socket.destroy();
    else this.#await(new StreamLink(socket, peer, 'tls'), { client, start: Buffer.of() });
  }

  #await(link: OverSocket, state: Undecided): void {
    this.#undecided.set(link, state);
    this.#closeAfter(link, state, this.#settings.idleTimeoutMs);
    const onReadable = (): void => {
      try {
        this.#read(link, state);
      } catch (thrown) {
        // A connection that is reset before it has said a word is only a probe.
        this.#close(link, state.start.length > 0 ? asError(thrown) : undefined);
      }
    };
    link.listener = { onReadable, onWritable: ignore, onError: onReadable };
    link.watch(true, false);
  }

  #read(link: OverSocket, state: Undecided): void {
    const first = state.start.length === 0;
    if (first && state.mayStartTls) {
      // TLS needs its first byte left unread.
      const peeked = link.peek(1);
      if (peeked === undefined) return;
      const [byte] = peeked;
      if (byte !== undefined && (byte === TLS_HANDSHAKE || this.#settings.requireTls)) {
        this.#startTls(link, byte);
        return;
      }
    }
    const more = Buffer.alloc(START_SIZE - state.start.length);
    const count = link.read(more, 0, NO_BYTES, 0);
    if (count === 0) return;
    state.start = Buffer.concat([state.start, more.subarray(0, Math.max(0, count))]);
    const greets = state.mayGreet && count > 0 && RDMA_MAGIC.startsWith(state.start.toString('latin1'));
    if (state.start.length === 0) this.#close(link);
    else if (greets && state.start.length === RDMA_MAGIC.length) void this.#greet(link);
    else if ((greets || !this.#decide(link, state, count < 0)) && first)
      this.#closeAfter(link, state, this.#settings.stallTimeoutMs);
  }

  #startTls(link: OverSocket, firstByte: number): void {
    if (firstByte === TLS_HANDSHAKE && this.#tls) {
      this.#tls.emit('connection', this.#toSocket(link));
      return;
    }
    const problem = this.#tls
      ? 'it is not TLS, which this server requires (requireTls)'
      : 'it is TLS, and this server has no certificate';
    this.#close(link, new TensorwireError('CONNECTION', problem));
  }

  /** False if more bytes are needed. */
  #decide(link: Link, { client, start }: Undecided, ended: boolean): boolean {
    const serve = this.#route(start, ended);
    if (serve === undefined) return false;
    this.#stopWaiting(link);
    serve({
      client,
      takeLink: () => ({ link, start, onClosed: () => this.#links.delete(link) }),
      takeSocket: () => {
        const socket = this.#toSocket(link as OverSocket);
        socket.unshift(start);
        return socket;
      },
    });
    return true;
  }

  #toSocket(link: OverSocket): Socket {
    this.#stopWaiting(link);
    const socket = link.toNodeSocket();
    // A TLS connection is counted already, as the socket beneath it.
    if (this.#links.delete(link)) this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket)));
    return socket;
  }

  #closeAfter(link: Link, state: Undecided, limit: number): void {
    clearTimeout(state.timer);
    const expire = (): void => {
      if (!this.#undecided.has(link) || state.timer !== timer) return;
      const text = `its first bytes made no progress for ${limit} ms (stallTimeoutMs)`;
      const stalled = new TensorwireError('TIMEOUT', text, { field: 'stallTimeoutMs', limit });
      this.#close(link, state.start.length > 0 ? stalled : undefined);
    };
    // A turn later, since bytes may have come while the event loop was blocked.
    const timer = (state.timer =
      limit < Infinity ? setTimeout(setImmediate, timerDelay(limit), expire).unref() : undefined);
  }

  #stopWaiting(link: Link): void {
    clearTimeout(this.#undecided.get(link)?.timer);
    this.#undecided.delete(link);
  }

  #close(link: Link, error?: TensorwireError): void {
    this.#stopWaiting(link);
    this.#links.delete(link);
    link.close();
    if (error) this.#report(link.peer, error);
  }

  #report(peer: string, error: TensorwireError): void {
    this.#settings.report(inContext(`closed the connection from ${peer}`, error, { endpoint: peer }));
  }
}
