// A service with every kind of method, on our own server and channel, each closed when the current test ends.
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { defer } from './harness.js';
import { listening } from './rpc.js';

export const Ticker = loadProto(new URL('ticker.proto', import.meta.url)).service('test.Ticker');

const HANDLERS = {
  One(call) {
    const { message, tensors, userFields } = call;
    call.disposeAfterReply(...tensors.values());
    return { message, tensors, userFields };
  },
  async *Count({ message: { n } }) {
    for (let each = 1; each <= n; each++) yield { message: { n: each } };
  },
  async Sum(call) {
    let n = 0;
    for await (const { message } of call.requests) n += message.n;
    return { message: { n } };
  },
  async *Chat(call) {
    for await (const request of call.requests) {
      call.disposeAfterReply(request.attachment, ...request.tensors.values());
      yield request;
    }
  },
};

/** `handlers` replace the service's own. `errors` gathers what the server reports. */
export async function tickerServer({ handlers, service, listen, ...options } = {}) {
  const errors = [];
  const server = new Server({ onError: (error) => errors.push(error), ...options });
  server.addService(Ticker, { ...HANDLERS, ...handlers }, service);
  const address = await listening(server, listen);
  return { server, errors, address, url: `http://${address}` };
}

export function tickerClient(target, options) {
  const channel = new Channel(target, { timeoutMs: 20_000, ...options });
  defer(() => channel.close());
  return { channel, ...channel.client(Ticker) };
}

export async function tickerPair(serverOptions, clientOptions) {
  const started = await tickerServer(serverOptions);
  return { ...started, ...tickerClient(started.address, clientOptions) };
}

/** The `n` of each reply. */
export async function numbersIn(replies) {
  const numbers = [];
  for await (const { message } of replies) numbers.push(message.n);
  return numbers;
}
