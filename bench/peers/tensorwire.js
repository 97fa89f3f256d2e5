// A user's own service with every option at its default, but kept on TCP unless --shm is given.
// With --rdma it requires RDMA, and sends from the pool's memory, which alone needs no copy there.
// --lend sets lendPages, and --clients opens that many connections. With --forget no tensor is ever disposed of.
// --heap keeps a million objects alive, as a real program would, since they decide what a full collection costs.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { drive } from './drive.js';

const maxBodySize = 1 << 30;
const service = loadProto(new URL('bench.proto', import.meta.url)).service('Batches');

if (process.argv.includes('--heap'))
  globalThis.heap = Array.from({ length: 1e6 }, (_, index) => ({ index, name: `item ${index}` }));

await drive({
  allocate: (count, { rdma }) => (rdma ? Tensor.zeros('float32', [count]).data : new Float32Array(count)),

  async serve(host, { device, rdma, forget }) {
    const kept = new Map();
    function keep({ message, tensors }) {
      if (tensors.size === 0) return;
      if (!forget) kept.get(message.name)?.get('x').dispose();
      kept.set(message.name, tensors);
    }
    const server = new Server({ device, maxBodySize, rdma: rdma && 'require' }).addService(service, {
      Push(call) {
        keep(call);
        return { message: {} };
      },
      Fetch: ({ message }) => ({ message: {}, tensors: kept.get(message.name) }),
      Echo(call) {
        keep(call);
        return { message: {}, tensors: call.tensors };
      },
    });
    return (await server.listen({ host })).address;
  },

  async connect(address, values, { shm = false, lend = false, clients = 1, protocol, forget, rdma }) {
    const settings = { sharedMemory: shm, lendPages: lend, maxBodySize, protocol, rdma: rdma && 'require' };
    const channels = Array.from({ length: clients }, () => new Channel(address, settings));
    const stubs = channels.map((channel) => channel.client(service));
    const stub = (lane) => stubs[lane % stubs.length];
    const message = { name: 'w' };
    const options = values && { tensors: { x: Tensor.wrap(values) } };
    let fetched;
    function take({ tensors }) {
      if (!forget) fetched?.dispose();
      fetched = tensors.get('x');
    }
    return {
      push: (lane) => stub(lane).Push(message, options),
      fetch: (lane) => stub(lane).Fetch(message).then(take),
      echo: (lane) => stub(lane).Echo(message, options).then(take),
      contents: async () => (fetched ?? (await stub(0).Fetch(message)).tensors.get('x')).bytes,
      close() {
        assert.equal(memoryStats().sharedBytes > 0, shm, 'the calls took another transport');
        for (const channel of channels) channel.close();
      },
    };
  },
});
