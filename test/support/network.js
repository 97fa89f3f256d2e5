// Servers, clients and raw sockets on loopback, each closed when the current test ends.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { VariableClient, VariableServer } from 'tensorwire/paddle';
import { FrameParser } from 'tensorwire/wire';
import { defer, until } from './harness.js';

export function clientOf(address, options) {
  const client = new VariableClient(address, options);
  defer(() => client.close());
  return client;
}

/** Our server in this process, with a client. `errors` gathers what it reports. */
export async function serverWithClient(serverOptions, clientOptions) {
  const errors = [];
  const server = new VariableServer({ onError: (error) => errors.push(error), ...serverOptions });
  const { address } = await server.listen();
  defer(() => server.close({ graceMs: 0 }).then(() => server.store.clear()));
  return { server, address, errors, client: clientOf(address, clientOptions) };
}

/** One end of a `node:net` connection. It reads nothing until it is told to, so it starts as a stalled peer. */
class RawPeer {
  chunks = [];
  closed = false;
  reading = false;

  constructor(socket) {
    this.socket = socket.on('error', () => {}).on('close', () => (this.closed = true));
    defer(() => socket.destroy());
  }

  read() {
    if (!this.reading) this.socket.on('data', (chunk) => this.chunks.push(chunk)).resume();
    this.reading = true;
    return this;
  }

  write(...parts) {
    return new Promise((resolve) => this.socket.write(Buffer.concat(parts), resolve));
  }

  /** Everything that arrives before the connection closes. */
  async rest() {
    await until(() => this.read().closed, 'the connection to close');
    return Buffer.concat(this.chunks);
  }

  /** The frames so far, once there are `count`, with attachments as plain bytes. */
  async frames(count) {
    const frames = [];
    const parser = new FrameParser(({ attachment, data, ...frame }) => {
      frames.push({ ...frame, attachment: attachment?.cutBytes(Infinity), data: data?.cutBytes(Infinity) });
    });
    let taken = 0;
    await until(() => {
      while (taken < this.read().chunks.length) parser.push(this.chunks[taken++]);
      return frames.length >= count;
    }, `${count} frames`).finally(() => parser.dispose());
    return frames;
  }
}

export async function rawClient(address) {
  const socket = connect({ host: '127.0.0.1', port: Number(address.split(':')[1]), noDelay: true }).pause();
  await once(socket, 'connect');
  return new RawPeer(socket);
}

/** A test double for a server. `accepted(n)` gives its nth connection. */
export async function rawServer() {
  const peers = [];
  const server = createServer({ pauseOnConnect: true, noDelay: true }, (socket) =>
    peers.push(new RawPeer(socket)),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  const accepted = (index = 0) => until(() => peers[index], 'a connection').then(() => peers[index]);
  const first = once(server, 'connection').then(() => peers[0]);
  return { address: `127.0.0.1:${server.address().port}`, peers, accepted, first };
}

/** Relays one connection to `target` and keeps both directions' bytes. */
export async function recorder(target) {
  const { address, first } = await rawServer();
  const relayed = first.then(async (near) => {
    const far = await rawClient(target);
    near.read().socket.pipe(far.socket).pipe(near.socket);
    far.read();
    await new Promise((resolve) => near.socket.once('close', resolve));
    far.socket.end();
    return { client: await near.rest(), server: await far.rest() };
  });
  return { address, relayed };
}

/** For a program that cannot pick a port and say which. */
export async function freePort(host = '127.0.0.1') {
  const spare = createServer().listen(0, host);
  await once(spare, 'listening');
  const { port } = spare.address();
  await once(spare.close(), 'close');
  return port;
}
