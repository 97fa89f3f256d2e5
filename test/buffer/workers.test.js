import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { memoryStats, setPoolLimit, Tensor } from 'tensorwire';
import { kept, test } from '../support/harness.js';
import { clientOf, rawServer, serverWithClient } from '../support/network.js';
import { listenerFor, owned } from '../support/pipes.js';
import { floats } from '../support/samples.js';
import { shmAddress } from '../support/transports.js';
import { abandonTensors, ENDINGS, inWorker } from './workers.js';

const inUse = () => [memoryStats().liveBytes, memoryStats().sharedBytes];
const descriptors = () => readdirSync('/dev/fd').length;

test('workers send at once, each with its own loans, and then exit by themselves', async () => {
  const { server, address } = await serverWithClient();
  const body = async ({ Tensor, VariableClient }, { address, id }) => {
    const client = new VariableClient(address);
    await new Promise((onRelease) =>
      client.send(`w${id}`, Tensor.wrap(new Int32Array(100_000).fill(id)), { onRelease }),
    );
    await client.get(`w${id}`);
  };
  const exits = await Promise.all([1, 2, 3, 4].map((id) => once(inWorker(body, { address, id }), 'exit')));
  assert.deepEqual(exits.flat(), [0, 0, 0, 0]);
  for (const id of [1, 2, 3, 4])
    assert.deepEqual(kept(server.store.get(`w${id}`)).data, new Int32Array(100_000).fill(id));
});

test('a worker can serve, and terminating it fails the calls to it', async () => {
  const worker = inWorker(async ({ VariableServer }, _, post) =>
    post((await new VariableServer().listen()).address),
  );
  const client = clientOf((await once(worker, 'message'))[0]);
  await client.send('w', floats(1 << 20));
  assert.ok(kept(await client.get('w')).equals(floats(1 << 20)));
  await worker.terminate();
  await assert.rejects(client.get('w'), { code: 'CONNECTION' });
});

test('a worker terminated in mid-send leaves no block and no descriptor', async () => {
  const stalled = await rawServer();
  const body = async ({ IOBuf, Tensor, VariableClient, VariableServer }, address, post) => {
    globalThis.held = [
      new IOBuf().appendCopy('x').appendRef(new Uint8Array(9), () => {}),
      Tensor.zeros('int8', [1 << 20]),
    ];
    const busy = new VariableClient((await new VariableServer().listen()).address);
    void new VariableClient(address).send('w', Tensor.wrap(new Float32Array(8 << 20)), { onRelease() {} });
    for (const tensor = Tensor.zeros('float32', [1 << 18]); ; post('busy')) await busy.send('w', tensor);
  };
  const before = descriptors();
  for (let round = 0; round < 10; round++) {
    const worker = inWorker(body, stalled.address);
    for (let message = 0; message <= round; message++) await once(worker, 'message');
    const peer = await stalled.accepted(round);
    await worker.terminate();
    await peer.rest();
  }
  assert.deepEqual([memoryStats().liveBlocks, descriptors()], [0, before]);
});

test('workers that take from the pool and give back to it at once each get memory of their own', async () => {
  const body = ({ IOBuf, memoryStats, setPoolLimit, Tensor }, id) => {
    const { poolLimit } = memoryStats();
    for (let round = 0; round < 300; round++) {
      const size = (1 + (round % 4)) * 50_000;
      const [tensor, buf] = [Tensor.zeros('uint8', [size]), new IOBuf().resize(size, id)];
      const zeroed = Buffer.alloc(size).equals(tensor.data);
      if (!zeroed || !buf.equals(tensor.data.fill(id))) throw new Error(`worker ${id} saw other bytes`);
      tensor.dispose();
      buf.dispose();
      if (round % 50 === 0) setPoolLimit(poolLimit);
    }
  };
  const exits = await Promise.all([1, 2, 3, 4].map((id) => once(inWorker(body, id), 'exit')));
  assert.deepEqual(exits.flat(), [0, 0, 0, 0]);
});

test('workers echo through shared memory at once, by ring and by handover', async () => {
  const listener = await listenerFor({ listen: { address: shmAddress() } });
  const body = async ({ connect, Tensor }, { address, id }) => {
    const pipe = connect(address);
    for (let round = 0; round < 30; round++) {
      const sent = Tensor.zeros('uint8', [[100, 1 << 20, 1 << 16][round % 3]], { shared: round % 3 === 2 });
      sent.data.fill(id + round);
      await pipe.write({ tensors: [sent] });
      const [echoed] = (await pipe.receive()).tensors;
      if (!echoed.equals(sent)) throw new Error(`worker ${id} got other bytes in round ${round}`);
      for (const tensor of [sent, echoed]) tensor.dispose();
    }
    await pipe.close();
  };
  const echo = async () => {
    const pipe = owned(await listener.accept());
    for (let round = 0; round < 30; round++) {
      const { tensors } = await pipe.receive();
      await pipe.write({ tensors });
      tensors[0].dispose();
    }
  };
  const exits = [1, 2, 3].map((id) => once(inWorker(body, { address: listener.address, id }), 'exit'));
  const [codes] = await Promise.all([Promise.all(exits), ...exits.map(echo)]);
  assert.deepEqual(codes.flat(), [0, 0, 0]);
});

for (const [kind, options] of Object.entries({ pool: {}, shared: { shared: true } })) {
  for (const ending of ENDINGS) {
    test(`a worker that ${ending} gives up its undisposed ${kind} tensors`, async () => {
      const before = [inUse(), descriptors()];
      await abandonTensors(options, ending);
      assert.deepEqual([inUse(), descriptors()], before);
    });
  }
}

test('disposing in a worker detaches the views and returns the block at once', async () => {
  const worker = inWorker(({ memoryStats, Tensor }, _, post) => {
    const tensor = Tensor.zeros('uint8', [1 << 20]);
    const [{ data }, { liveBytes }] = [tensor, memoryStats()];
    tensor.dispose();
    post([data.length, liveBytes - memoryStats().liveBytes]);
  });
  const [[seen]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
  assert.deepEqual(seen, [0, 1 << 20]);
});

// Its block is kept for good, so it must come after the tests that count on there being none.
test(
  'pool memory that left a worker survives the worker',
  async () => {
    const worker = inWorker(async ({ Tensor }, _, post) => {
      const send = async () => {
        const { data } = Tensor.zeros('uint8', [1 << 20]);
        const stream = new ReadableStream({
          type: 'bytes',
          start: (controller) => controller.enqueue(data.fill(7)),
        });
        const { value } = await stream.getReader().read();
        post(value, [value.buffer]);
      };
      await send();
      // With the first buffer gone, nothing in the worker shows that its bytes have left.
      await new Promise(setImmediate);
      globalThis.gc();
    });
    const [[taken]] = await Promise.all([once(worker, 'message'), once(worker, 'exit')]);
    kept(Tensor.zeros('uint8', [1 << 20])).data.fill(1);
    setPoolLimit(0);
    assert.ok(Buffer.alloc(1 << 20, 7).equals(taken));
  },
  { leavesGarbage: true, keepsBlocks: 1 },
);

test.run();
