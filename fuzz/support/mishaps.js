// The soak's ways of using a server. Each takes its address, may meet only our own errors, and tidies up as a user would.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { Tensor } from 'tensorwire';
import { Channel, Server } from 'tensorwire/rpc';
import { handlersFor, Matrix } from '../../test/interop/matrix/service.js';
import { pushFrame } from '../../test/support/oracle.js';
import { Ticker } from '../../test/support/ticker.js';
import { checkError } from './checks.js';

const SIZES = [16, 20_000, 300_000, 4_000_000];

async function* Chat(call) {
  for await (const request of call.requests) {
    call.disposeAfterReply(...request.tensors.values());
    yield request;
  }
}

export async function startServers(socketPath) {
  const places = ['127.0.0.1:0', `unix:${socketPath}`, `shm://tensorwire-soak-${process.pid}`];
  const servers = places.map(() =>
    new Server({ onError: checkError }).addService(Matrix, handlersFor()).addService(Ticker, { Chat }),
  );
  const listening = await Promise.all(servers.map((server, at) => server.listen({ address: places[at] })));
  return {
    addresses: listening.map(({ address }) => address),
    stop: () => Promise.all(servers.map((server) => server.close({ graceMs: 0 }))),
  };
}

const someBytes = (random) => new Uint8Array(random.pick(SIZES)).fill(random.below(256));
const aWhile = (random) => (random.below(2) ? nextTurn() : sleep(random.below(4)));

function relay(channel, bytes, options) {
  return channel.client(Matrix).Relay({}, { tensors: { x: Tensor.wrap(bytes) }, ...options });
}

const discard = (call) =>
  call.then(({ tensors }) => tensors.forEach((tensor) => tensor.dispose()), checkError);

/** Shared memory carries only baidu_std, and the rest have any of `protocols`. */
function withChannel(use, protocols = ['baidu_std', 'baidu_std', 'grpc', 'h2', 'http:proto']) {
  return async (address, random) => {
    const isShared = address.startsWith('shm:');
    const protocol = isShared ? 'baidu_std' : random.pick(protocols);
    const sharedMemory = isShared || (protocol === 'baidu_std' && random.below(2) === 0);
    const channel = new Channel(address, { protocol, sharedMemory, maxRetries: 0 });
    await use(channel, random).finally(() => channel.close());
  };
}

/** Calls that `interfere` gets in the way of, once the connection is up. */
function interfering(interfere) {
  return withChannel(async (channel, random) => {
    await discard(relay(channel, new Uint8Array(1)));
    const [bytes, into, controller] = [someBytes(random), [], new AbortController()];
    const calls = [1, 2, 3].map(() => {
      const place = random.below(2) ? Tensor.wrap(new Uint8Array(bytes.length)) : undefined;
      if (place) into.push(place.data.buffer);
      return discard(relay(channel, bytes, { signal: controller.signal, into: place && { x: place } }));
    });
    await aWhile(random);
    interfere({ channel, controller, buffers: [bytes.buffer, ...into], random });
    await Promise.all(calls);
  });
}

export const MISHAPS = {
  goodCall: withChannel(async (channel, random) => {
    const bytes = someBytes(random);
    const { tensors } = await relay(channel, bytes);
    assert.equal(Buffer.compare(tensors.get('x').bytes, bytes), 0);
    tensors.get('x').dispose();
  }),

  timeout: withChannel((channel, random) =>
    Promise.all([1, 2, 3].map((timeoutMs) => discard(relay(channel, someBytes(random), { timeoutMs })))),
  ),

  abort: interfering(({ controller }) => controller.abort()),
  disconnect: interfering(({ channel }) => channel.close()),

  detach: interfering(({ buffers, random }) => {
    const buffer = random.pick(buffers);
    structuredClone(buffer, { transfer: [buffer] });
  }),

  cutStream: withChannel(
    async (channel, random) => {
      const { streams } = await channel.client(Matrix).Act({}, { streams: 1 });
      const writes = [1, 2, 3].map(() => streams[0].write(someBytes(random)).catch(checkError));
      await aWhile(random);
      if (random.below(2)) channel.close();
      streams[0].abort();
      await Promise.all(writes);
    },
    ['baidu_std'],
  ),

  cutStreamingCall: withChannel(
    async (channel, random) => {
      const [bytes, controller] = [someBytes(random), new AbortController()];
      const requests = Array(8).fill({ message: {}, tensors: { x: Tensor.wrap(bytes) } });
      const replies = channel.client(Ticker).Chat(requests, { signal: controller.signal });
      const read = async () => {
        for await (const { tensors } of replies) tensors.get('x').dispose();
      };
      const reading = read().catch(checkError);
      await sleep(random.below(20));
      await random.pick([
        () => channel.close(),
        () => controller.abort(),
        () => replies.return(),
        () => structuredClone(bytes.buffer, { transfer: [bytes.buffer] }),
      ])();
      await reading;
    },
    ['grpc', 'baidu_std'],
  ),

  async halfFrame(address, random) {
    if (address.startsWith('shm:')) return;
    const [host, port] = address.split(':');
    const socket = (host === 'unix' ? connect(port) : connect(Number(port), host)).on('error', () => {});
    const push = pushFrame(1, 'w', new Float32Array(random.pick(SIZES)));
    const head = `POST /Matrix/Relay HTTP/1.1\r\nhost: a\r\ncontent-length: ${push.length}\r\n\r\n`;
    const frame = random.below(2) ? push : Buffer.concat([Buffer.from(head), push]);
    await new Promise((resolve) => socket.write(frame.subarray(0, random.below(frame.length)), resolve));
    socket.destroy();
  },

  async terminateWorker(address, random) {
    const sharedMemory = address.startsWith('shm:');
    const options = { sharedMemory, protocol: sharedMemory || random.below(2) ? 'baidu_std' : 'grpc' };
    const worker = new Worker(import.meta.filename, { workerData: { address, options } });
    await once(worker, 'message');
    await sleep(random.below(20));
    await worker.terminate();
  },
};

if (!isMainThread) {
  const channel = new Channel(workerData.address, workerData.options);
  for (const size of SIZES) {
    void (async () => {
      for (const bytes = new Uint8Array(size); ; parentPort.postMessage('busy'))
        await discard(relay(channel, bytes));
    })();
  }
}
