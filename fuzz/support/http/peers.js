// Node's own HTTP/1.1 and HTTP/2, as the far end of a connection on loopback. They send what `partsOf` gives.
import { once } from 'node:events';
import * as http from 'node:http';
import * as http2 from 'node:http2';
import { connect } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ignore } from '../../../dist/core/abort.js';
import { piecesOf } from '../checks.js';

const closed = (stream) => new Promise((resolve) => stream.on('error', ignore).on('close', resolve));

/** Each takes one of Node's streams and its socket. */
const CUTS = [
  (stream) => stream.destroy(),
  (stream) => stream.destroy(new Error('cut')),
  (_, socket) => socket.destroy(),
  (_, socket) => (socket.connecting ? socket.destroy() : socket.resetAndDestroy()),
  (stream, socket) => (stream.session ? stream.session.destroy(new Error('cut')) : socket.destroy()),
];

/** Says, for each part, whether it is `cut` short or `dropped` once it is whole, and how. */
export function withFates(parts, random) {
  const isRude = random.below(2) === 0;
  return parts.map((part) => ({
    ...part,
    sized: random.below(2) === 0,
    ...(isRude && [{}, { cut: random.pick(CUTS) }, { dropped: random.pick(CUTS) }][random.below(3)]),
  }));
}

async function send(stream, socket, { body, cut, dropped }, random) {
  const sent = cut ? body.subarray(0, random.below(body.length + 1)) : body;
  const way = random.below(3);
  const at = random.below(sent.length + 1);
  const halves = way === 1 ? [sent.subarray(0, at), sent.subarray(at)] : [sent];
  for (const piece of way === 0 && sent.length < 300 ? piecesOf(sent, random) : halves) {
    if (stream.destroyed || stream.writableEnded) break;
    stream.write(piece);
    if (way < 2) await nextTurn();
  }
  if (!cut) stream.end();
  if (!cut && !dropped) return;
  for (let turns = random.below(8); turns > 0; turns--) await nextTurn();
  (cut ?? dropped)(stream, socket);
}

/** A body that is cut is always short of its length. */
const lengthOf = ({ sized, body, cut }) => sized && { 'content-length': body.length + Number(Boolean(cut)) };

/** Undefined if Node refuses to send it. */
function unlessInvalid(action) {
  try {
    return action();
  } catch (error) {
    if (!error.code?.startsWith('ERR_')) throw error;
    return undefined;
  }
}

function gather(answer, stream) {
  stream.on('error', ignore).on('data', (chunk) => (answer.body += chunk.toString('latin1')));
}

/** Each makes the requests of a server at `port`, and gives the `headers` and `body` that each was answered with. */
export const CLIENTS = {
  async http1(port, parts, random) {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    const answers = [];
    for (const part of parts) {
      const [method, path] = part.words;
      const headers = { ...part.headers, ...(lengthOf(part) || { 'transfer-encoding': 'chunked' }) };
      const request = unlessInvalid(() =>
        http.request({ host: '127.0.0.1', port, agent, method, path, headers }),
      );
      if (request === undefined) continue;
      const [answer, over] = [{ headers: {}, body: '' }, closed(request)];
      request.on('response', (response) => {
        answer.headers = { ':status': response.statusCode, ...response.headers };
        gather(answer, response);
      });
      const socket = await Promise.race([new Promise((resolve) => request.on('socket', resolve)), over]);
      if (socket) await send(request, socket, part, random);
      await over;
      answers.push(answer);
    }
    agent.destroy();
    return answers;
  },

  async http2(port, parts, random) {
    const socket = connect(port, '127.0.0.1').setNoDelay();
    const session = http2.connect('http://localhost', { createConnection: () => socket }).on('error', ignore);
    await once(session, 'connect');
    const answers = await Promise.all(
      parts.map(async (part) => {
        const headers = {
          ':method': part.words[0],
          ':path': part.words[1],
          ...part.headers,
          ...lengthOf(part),
        };
        const stream = unlessInvalid(() => session.request(headers, { endStream: false }));
        const answer = { headers: {}, body: '' };
        if (stream === undefined) return answer;
        for (const event of ['response', 'trailers'])
          stream.on(event, (more) => Object.assign(answer.headers, more));
        gather(answer, stream);
        // Node never closes a stream that was reset while a write to it waited.
        const ended = new Promise((resolve) => stream.on('end', resolve).on('close', resolve));
        await Promise.all([ended, send(stream, socket, part, random)]);
        return answer;
      }),
    );
    session.destroy();
    return answers;
  },
};

const statusOf = ({ words }) => Math.max(200, Number(words[0]) || 0);

/** Each gives a server that answers a request with what `partFor` gives for its headers. */
export const SERVERS = {
  http1: (partFor, random) =>
    http.createServer((request, response) => {
      const part = partFor(request.on('error', ignore).resume().headers);
      response.on('error', ignore);
      if (
        part &&
        unlessInvalid(() => response.writeHead(statusOf(part), { ...part.headers, ...lengthOf(part) }))
      )
        void send(response, request.socket, part, random);
      else request.socket.destroy();
    }),

  http2(partFor, random) {
    const sockets = new Map();
    const server = http2.createServer({ noDelay: true });
    server.on('connection', (socket) => sockets.set(socket.remotePort, socket));
    return server.on('stream', (stream, asked) => {
      const part = partFor(asked);
      stream.on('error', ignore).resume();
      const respond = () => {
        const headers = { ':status': statusOf(part), ...part.headers, ...lengthOf(part) };
        stream.respond(headers, { waitForTrailers: true });
        return sockets.get(stream.session.socket.remotePort);
      };
      const socket = part && unlessInvalid(respond);
      if (!socket) return void stream.destroy(new Error('no response'));
      stream.on('wantTrailers', () => {
        if (!unlessInvalid(() => (stream.sendTrailers(part.trailers ?? {}), true))) stream.destroy();
      });
      void send(stream, socket, part, random);
    });
  },
};
