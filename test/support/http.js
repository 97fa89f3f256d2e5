// Requests made with Node's own HTTP clients, which check nothing of ours.
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:http2';
import { buffer } from 'node:stream/consumers';
import { defer } from './harness.js';

const answer = (status, headers, bytes) => ({ status, headers, bytes, text: bytes.toString() });

/** Over HTTP/1.1, on a connection of its own. It is a POST if it has a body. */
export async function ask(
  address,
  path,
  { body, method = body === undefined ? 'GET' : 'POST', headers } = {},
) {
  const asking = request(`http://${address}`, { path, method, headers, agent: false }).on('error', () => {});
  const [response] = await once(asking.end(body), 'response');
  return answer(response.statusCode, response.headers, await buffer(response));
}

export function h2Session(address, options) {
  const session = connect(`http://${address}`, options).on('error', () => {});
  defer(() => session.destroy());
  return session;
}

export const GRPC = { ':method': 'POST', 'content-type': 'application/grpc', te: 'trailers' };

export function envelope(message, flag = 0, size = message.length) {
  const prefix = Buffer.of(flag, 0, 0, 0, 0);
  prefix.writeUInt32BE(size, 1);
  return Buffer.concat([prefix, message]);
}

/** What a stream of HTTP/2 is answered with. Its trailers are among the headers. */
export async function answerTo(stream) {
  const [headers, chunks] = [{}, []];
  for (const event of ['response', 'trailers']) stream.on(event, (more) => Object.assign(headers, more));
  stream.on('data', (chunk) => chunks.push(chunk)).on('error', () => {});
  await new Promise((resolve) => stream.on('close', resolve));
  return { ...answer(headers[':status'], headers, Buffer.concat(chunks)), rstCode: stream.rstCode };
}

export const askGrpc = (session, path, body, headers) =>
  answerTo(session.request({ ...GRPC, ':path': path, ...headers }).end(body));
