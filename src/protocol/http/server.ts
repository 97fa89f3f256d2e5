// HTTP/1.1, for the pages in which a server describes itself.
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Client } from '../../transport/admission.js';
import type { Host, ServerProtocol } from '../server.js';

const IDLE_MS = 30_000;

const owners = new WeakMap<Socket, [Host, Client]>();
/** It never listens, and only parses what it is given. */
let parser: Server | undefined;

async function answer(
  { url = '', method, headers, socket }: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const [host, client] = owners.get(socket) as [Host, Client];
  // As in brpc, this header is the credential.
  const credential = Buffer.from(headers.authorization ?? '', 'latin1');
  let [status, text] = await host.page(url.replace(/\/?(\?.*)?$/s, ''), credential, client);
  if (status === 404) text += ' Calls are taken over baidu_std only.\n';
  else if (method !== 'GET' && method !== 'HEAD') [status, text] = [405, 'Only GET and HEAD are allowed.\n'];
  response
    .writeHead(status, {
      'content-type': 'text/plain; version=0.0.4; charset=utf-8',
      'content-length': Buffer.byteLength(text),
      'x-content-type-options': 'nosniff',
    })
    .end(text);
}

export const httpServer: ServerProtocol = {
  prefixes: ['GET ', 'HEAD', 'POST', 'PUT ', 'PATC', 'DELE', 'OPTI'],
  serve(connection, host) {
    const socket = connection.takeSocket();
    owners.set(socket, [host, connection.client]);
    // Or a client that half-closes, as `nc` does, would lose its answer.
    socket.allowHalfOpen = true;
    parser ??= createServer((request, response) => void answer(request, response)).setTimeout(IDLE_MS);
    parser.emit('connection', socket);
    socket.resume();
  },
};
