import { createServer, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { Authentication } from './authentication.js';
import type { Authenticate, Client } from './options.js';
import { metricsPage, statusPage, type Snapshot } from './pages.js';

const IDLE_MS = 30_000;

const PAGES = new Map([
  ['/status', statusPage],
  ['/brpc_metrics', metricsPage],
  ['/metrics', metricsPage],
]);

export interface Subject {
  readonly authenticate: Authenticate | undefined;
  stopping(): boolean;
  snapshot(): Snapshot;
}

async function answer(
  { url = '', method, headers }: IncomingMessage,
  client: Client,
  subject: Subject,
): Promise<[number, string]> {
  const path = url.replace(/\/?(\?.*)?$/s, '');
  const page = PAGES.get(path);
  if (path !== '/health' && !page)
    return [404, `There is /health, ${[...PAGES.keys()].join(', ')}. Calls are taken over baidu_std only.\n`];
  if (method !== 'GET' && method !== 'HEAD') return [405, 'Only GET and HEAD are allowed.\n'];
  if (!page) return subject.stopping() ? [503, 'stopping'] : [200, 'OK'];
  // As in brpc, this header is the credential. Health checkers have none, and learn nothing.
  const authentication = new Authentication(subject.authenticate, client);
  authentication.present(Buffer.from(headers.authorization ?? '', 'latin1'));
  await authentication.decided;
  return authentication.state === 'open'
    ? [200, page(subject.snapshot())]
    : [403, 'The credential in the Authorization header was refused.\n'];
}

/** Returns a function that takes a connection which speaks HTTP. */
export function httpService(subject: Subject): (socket: Socket, client: Client) => void {
  const clients = new WeakMap<Socket, Client>();
  const server = createServer((request, response) => {
    void answer(request, clients.get(request.socket) as Client, subject).then(([status, text]) => {
      const type = 'text/plain; version=0.0.4; charset=utf-8';
      response
        .writeHead(status, {
          'content-type': type,
          'content-length': Buffer.byteLength(text),
          'x-content-type-options': 'nosniff',
        })
        .end(text);
    });
  }).setTimeout(IDLE_MS);
  return (socket, client) => {
    clients.set(socket, client);
    // Or a client that half-closes, as `nc` does, would lose its answer.
    socket.allowHalfOpen = true;
    server.emit('connection', socket);
    socket.resume();
  };
}
