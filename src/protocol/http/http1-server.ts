import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { ignore } from '../../core/abort.js';
import type { Client } from '../../transport/admission.js';
import type { Host, ServerProtocol } from '../server.js';
import { MAX_HEADER_SIZE } from './headers.js';
import { http } from './node-http.js';
import { PlainCall } from './plain-call.js';
import type { Transaction } from './server-call.js';
import { HttpConnection } from './server-connection.js';

const connections = new WeakMap<Socket, Http1Connection>();
/** It never listens, and only parses what it is given. Its own timeouts run only in a server that listens. */
let parser: Server | undefined;

function newParser(): Server {
  const listener = (asksToContinue: boolean) => (request: IncomingMessage, response: ServerResponse) => {
    connections.get(request.socket)?.onRequest(request, response, asksToContinue);
  };
  const server = http
    .createServer({ maxHeaderSize: MAX_HEADER_SIZE, keepAliveTimeout: 0 }, listener(false))
    .on('checkContinue', listener(true));
  // Deno closes a connection after each response unless its server says so.
  return Object.defineProperty(server, 'listening', { value: true });
}

class Http1Connection extends HttpConnection {
  constructor(socket: Socket, client: Client, host: Host) {
    super(socket, client, host, 'http');
    connections.set(socket, this);
    // Or a client that half-closes, as `nc` does, would lose its answer.
    socket.allowHalfOpen = true;
    (parser ??= newParser()).emit('connection', socket);
    socket.resume();
    this.start();
  }

  onRequest(request: IncomingMessage, response: ServerResponse, asksToContinue: boolean): void {
    const { method = '', url = '', headers } = request;
    const transaction: Transaction = {
      version: 1,
      method,
      // A request through a proxy names the whole URL.
      url: url.replace(/^https?:\/\/[^/?]*/i, ''),
      authority: headers.host ?? '',
      headers,
      canBeRebound: !(this.socket instanceof TLSSocket),
      // The rest of a refused request may come after its response has gone.
      body: request.on('error', ignore).on('end', this.account.bind(this)),
      response: response.on('error', ignore),
      isWhole: () => request.complete,
      proceed() {
        if (asksToContinue) response.writeContinue();
      },
      respond: (status, given, hasBody) => {
        if (this.finishing) response.shouldKeepAlive = false;
        response.writeHead(status, given);
        if (!hasBody) response.end();
      },
      reset: () => this.socket.destroy(),
    };
    response.on('close', this.accept(new PlainCall(transaction, this)));
  }

  onStreaming(): void {
    // TCP's own window holds a sender back.
  }

  protected override onStrayBytes(): void {
    // In HTTP/1.1 they can only be a request's.
  }

  protected override closeGracefully(): void {
    this.socket.destroySoon();
  }
}

export const http1Server: ServerProtocol = {
  prefixes: ['GET ', 'HEAD', 'POST', 'PUT ', 'PATC', 'DELE', 'OPTI'],
  serve: (connection, host) => new Http1Connection(connection.takeSocket(), connection.client, host),
};
