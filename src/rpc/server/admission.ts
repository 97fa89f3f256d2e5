import type { Socket } from 'node:net';
import { createServer, type Server as TlsServer, type TLSSocket } from 'node:tls';
import { asError, inContext, limitError, TensorwireError } from '../../core/errors.js';
import { timerDelay } from '../../core/time.js';
import { addressText } from '../../transport/address.js';
import type { AcceptListener, Link } from '../../transport/link.js';
import type { UpgradeListener } from '../../transport/shm/upgrade.js';
import { SocketLink } from '../../transport/socket/socket-link.js';
import { streamError, StreamLink } from '../../transport/tls/stream-link.js';
import type { Client, ServerSettings } from './options.js';

const TLS_HANDSHAKE = 0x16;
/** Only as far as tells an HTTP method from `PRPC` and `STRM`. */
const HTTP_START = /^([GHDO]|P[OUA])/;
const HANDSHAKE_MS = 10_000;

export interface Entrants {
  /** `onClosed` is to run when the connection ends. */
  onRpc(link: Link, client: Client, onClosed?: () => void): void;
  onHttp(socket: Socket, client: Client): void;
}

function peerOf({ remoteAddress: host, remotePort: port }: Socket): string {
  return host === undefined || port === undefined ? 'a TLS client' : addressText({ host, port });
}

/** Tells new connections apart by their first bytes: TLS or not, and then baidu_std or HTTP. */
export class Admission implements AcceptListener, UpgradeListener {
  readonly onError: (error: TensorwireError) => void;
  readonly #settings: ServerSettings;
  readonly #entrants: Entrants;
  readonly #tls: TlsServer | undefined;
  /** Each connection that has yet to show what it is, and how to close it. */
  readonly #waiting = new Map<SocketLink | TLSSocket, () => void>();
  /** Every connection that has been handed to Node. */
  readonly #sockets = new Set<Socket>();
  /** Connections that are not in `#sockets`. */
  #ownCount = 0;
  #shut = false;

  constructor(settings: ServerSettings, entrants: Entrants) {
    this.#settings = settings;
    this.onError = settings.report;
    this.#entrants = entrants;
    try {
      this.#tls = settings.tls && createServer({ handshakeTimeout: HANDSHAKE_MS, ...settings.tls });
    } catch (thrown) {
      throw inContext('tls', asError(thrown, 'INVALID_ARGUMENT'), { field: 'tls' });
    }
    this.#tls?.on('secureConnection', this.#admitSecure.bind(this)).on('tlsClientError', (error, socket) => {
      if (!this.#shut) this.#report(peerOf(socket), streamError('start TLS', error));
      socket.destroy();
    });
  }

  onLink(link: Link): void {
    const [count, { maxConnections }] = [this.#ownCount + this.#sockets.size + 1, this.#settings];
    if (count > maxConnections) {
      link.close();
      this.#report(
        link.peer,
        limitError('the number of connections', count, maxConnections, 'maxConnections'),
      );
    } else if (link instanceof SocketLink) {
      this.#sniff(link);
    } else {
      this.#admitPlain(link);
    }
  }

  silentSockets(): SocketLink[] {
    return [...this.#waiting.keys()].filter((each) => each instanceof SocketLink);
  }

  onUpgraded(socket: SocketLink, link: Link): void {
    this.#waiting.get(socket)?.();
    this.onLink(link);
  }

  #admitPlain(link: Link): void {
    this.#ownCount++;
    this.#entrants.onRpc(link, { peer: link.peer, certificate: undefined }, () => this.#ownCount--);
  }

  #sniff(link: SocketLink): void {
    this.#ownCount++;
    const leave = this.#wait(link, () => {
      this.#ownCount--;
      link.close();
    });
    const onReadable = (): void => {
      const start = link.peek(2);
      if (start === undefined) return;
      leave();
      this.#ownCount--;
      try {
        this.#route(link, start);
      } catch (thrown) {
        link.close();
        this.#report(link.peer, asError(thrown));
      }
    };
    link.listener = { onReadable, onWritable: onReadable, onError: onReadable };
    link.watch(true, false);
  }

  /** Closes the connections that have sent nothing yet. */
  shut(): void {
    this.#shut = true;
    for (const socket of this.silentSockets()) socket.listener?.onReadable();
    for (const expel of this.#waiting.values()) expel();
  }

  /** Closes what is left once calls have ended: HTTP, and handshakes. */
  closeSockets(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Returns what to call once the connection has shown what it is. */
  #wait(connection: SocketLink | TLSSocket, close: () => void): () => void {
    const leave = (): void => {
      clearTimeout(timer);
      this.#waiting.delete(connection);
    };
    const expel = (): void => {
      leave();
      close();
    };
    const { idleTimeoutMs } = this.#settings;
    const timer = idleTimeoutMs < Infinity ? setTimeout(expel, timerDelay(idleTimeoutMs)).unref() : undefined;
    this.#waiting.set(connection, expel);
    return leave;
  }

  #isHttp(start: Buffer): boolean {
    return this.#settings.http && HTTP_START.test(start.toString('latin1', 0, 2));
  }

  #handOver(link: SocketLink): Socket {
    const socket = link.toNodeSocket();
    this.#sockets.add(socket);
    return socket.on('close', () => this.#sockets.delete(socket));
  }

  #route(link: SocketLink, start: Buffer): void {
    const client = { peer: link.peer, certificate: undefined };
    if (start.length === 0) link.close();
    else if (start[0] === TLS_HANDSHAKE && this.#tls) this.#tls.emit('connection', this.#handOver(link));
    else if (start[0] === TLS_HANDSHAKE)
      throw new TensorwireError('CONNECTION', 'it is TLS, and this server has no certificate');
    else if (this.#settings.requireTls)
      throw new TensorwireError('CONNECTION', 'it is not TLS, which this server requires (requireTls)');
    else if (this.#isHttp(start)) this.#entrants.onHttp(this.#handOver(link), client);
    else this.#admitPlain(link);
  }

  #admitSecure(socket: TLSSocket): void {
    const client = {
      peer: peerOf(socket),
      certificate: socket.authorized ? socket.getPeerCertificate() : undefined,
    };
    const leave = this.#wait(socket, () => socket.destroy());
    socket.on('error', leave).on('close', leave);
    if (this.#shut) socket.destroy();
    socket.once('readable', () => {
      const start = socket.read() as Buffer | null;
      leave();
      if (start === null) {
        socket.destroy();
        return;
      }
      socket.unshift(start);
      if (this.#isHttp(start)) this.#entrants.onHttp(socket, client);
      else this.#entrants.onRpc(new StreamLink(socket, client.peer), client);
    });
  }

  #report(peer: string, error: TensorwireError): void {
    this.#settings.report(inContext(`closed the connection from ${peer}`, error, { endpoint: peer }));
  }
}
