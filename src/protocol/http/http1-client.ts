import type { Agent } from 'node:http';
import type { Socket } from 'node:net';
import { discard } from '../../core/buffer/pool.js';
import { toNodeSocket, type Destination } from '../../transport/connect.js';
import type { Link } from '../../transport/link.js';
import type { ClientSettings, ConnectionOwner } from '../client.js';
import { HttpClientConnection } from './client-connection.js';
import type { HttpExchange } from './exchange.js';
import { MAX_HEADER_SIZE } from './headers.js';
import { http } from './node-http.js';

/** Node keeps a socket open between requests only for an agent. This one has that socket and no other. */
function agentOf(socket: Socket): Agent {
  return Object.assign(new http.Agent({ keepAlive: true, maxSockets: 1 }), {
    createConnection: () => socket,
  });
}

/** It carries one call at a time. */
export class Http1Client extends HttpClientConnection {
  #agent: Agent | undefined;

  constructor(destination: Destination, settings: ClientSettings, owner: ConnectionOwner) {
    super(destination, settings, owner, 'http/1.1');
  }

  protected override attach(link: Link): Socket {
    const socket = toNodeSocket(link) as Socket;
    this.#agent = agentOf(socket);
    // By then Node's parser has copied the body out of it.
    socket.on('data', (chunk: Buffer) => {
      process.nextTick(discard, chunk);
    });
    return socket;
  }

  protected override request(exchange: HttpExchange): void {
    const { path } = exchange;
    const headers = { ...exchange.headers, host: this.authority };
    const sending = http.request({
      agent: this.#agent,
      method: exchange.verb,
      path,
      headers,
      maxHeaderSize: MAX_HEADER_SIZE,
    });
    let reusable = (): boolean => false;
    const onLost = (error?: Error): void => {
      exchange.onLost(this.broken(error));
    };
    sending.on('error', onLost).on('close', onLost);
    sending.on('response', (response) => {
      // From here on, the response's own end tells of a failure.
      sending.off('close', onLost).off('error', onLost).on('error', this.broken.bind(this));
      reusable = () => response.complete && sending.writableFinished && sending.shouldKeepAlive;
      response.on('error', () => undefined);
      const { headers: given, socket } = response;
      // Node takes a reset, too, for the end of a body that lasts as long as its connection.
      const framed = 'content-length' in given || 'transfer-encoding' in given;
      exchange.onResponse(response.statusCode ?? 0, given, response, () =>
        response.complete && (framed || !socket.errored) ? undefined : this.broken(),
      );
    });
    exchange.cancel = () => {
      this.usable &&= reusable();
    };
    exchange.send(sending);
  }
}
