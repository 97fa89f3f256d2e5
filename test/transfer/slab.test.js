// Large ordinary tensors at a shm:// address, which take one copy once a connection has carried enough of them.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { memoryStats, Tensor } from 'tensorwire';
import { OURS } from '../interop/matrix/peers.js';
import { defer, detach, failure, kept, test, until } from '../support/harness.js';
import { matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { shmAddress } from '../support/transports.js';

const MiB = 1024 * 1024;
const SIZE = 5 * MiB + 4;
const residentShared = () => 1024 * /RssShmem:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1];

function clientOf(address) {
  const { Relay, channel } = matrixClient(address);
  const get = async (name, { into } = {}) =>
    (await Relay({}, { into: into && { [name]: into } })).tensors.get(name);
  return { channel, get, send: (name, tensor) => Relay({}, { tensors: { [name]: tensor } }) };
}

/** A user's own server, which keeps the tensors of a call, and answers an empty call with those. */
async function serverWithClient() {
  const store = new Map();
  const Relay = ({ tensors }) => {
    for (const [name, tensor] of tensors) {
      store.get(name)?.dispose();
      store.set(name, tensor);
    }
    return { message: {}, tensors: tensors.size > 0 ? [] : store };
  };
  defer(() => store.forEach((tensor) => tensor.dispose()));
  const { server, address } = await matrixServer({ listen: { address: shmAddress() }, handlers: { Relay } });
  return { server, store, address, client: clientOf(address) };
}

/** A server that has `w`, and a client that has fetched it often enough for several replies to come through the slab. */
async function warmPair() {
  const pair = await serverWithClient();
  const tensor = floats(SIZE);
  pair.store.set('w', tensor);
  for (let count = 0; count < 50; count++) (await pair.client.get('w')).dispose();
  return { ...pair, tensor };
}

/** How many times the action copied a tensor of `SIZE`, at both ends together. */
async function copiesIn(action) {
  const before = memoryStats().bytesCopied;
  await action();
  return Math.round((memoryStats().bytesCopied - before) / SIZE);
}

test('the first tensors take two copies and later ones take one, which is no alias', async () => {
  const { client, store } = await serverWithClient();
  const tensor = floats(SIZE);
  const copies = [];
  for (let count = 0; count < 30; count++) {
    tensor.data[0] = count;
    copies.push(await copiesIn(() => client.send('w', tensor)));
    const stored = store.get('w');
    assert.ok(stored.equals(tensor));
    assert.equal(stored.shared, copies.at(-1) === 1);
    tensor.data[0] = -1;
    assert.equal(stored.data[0], count);
  }
  assert.deepEqual([copies.slice(0, 5), copies.slice(-5)], [Array(5).fill(2), Array(5).fill(1)]);
  const fetched = kept(await client.get('w'));
  fetched.data[0] = 77;
  assert.equal(kept(store.get('w')).data[0], 29);
});

test('tensors of many sizes, kept for any time, never change under their owner', async () => {
  const { Relay } = await matrixPair({ listen: { address: shmAddress() } });
  const samples = [4 * MiB, SIZE, 9 * MiB, 4096, 33 * MiB].map((size, seed) => floats(size, seed));
  const held = [];
  let extents = 0;
  for (let round = 0; round < 80; round++) {
    const sent = [samples[round % 5], samples[(round * 7) % 4]];
    const { tensors } = await Relay({}, { tensors: sent });
    held.push(...sent.map((original, index) => [original, kept(tensors.get(`${index}`))]));
    while (held.length > round % 4) {
      const [[original, copy]] = held.splice(round % held.length, 1);
      assert.ok(copy.equals(original));
      extents += Number(copy.shared);
      copy.dispose();
    }
  }
  assert.ok(extents > 40, `${extents} extents`);
});

test('a receiver that keeps them all, or copies them out, gets the ring again', async () => {
  const { client, tensor } = await warmPair();
  const all = [];
  for (let count = 0; count < 12; count++) all.push(kept(await client.get('w')));
  assert.deepEqual(
    all.map(({ shared }) => shared),
    [...Array(4).fill(true), ...Array(8).fill(false)],
  );
  for (const each of all) each.dispose();
  const into = await client.get('w', { into: Tensor.wrap(new Float32Array(SIZE / 4)) });
  assert.ok(into.equals(tensor) && !into.shared);
  assert.equal(kept(await client.get('w')).shared, false);
});

test('one that outlives its connection keeps its own pages, and no others, and no descriptor', async () => {
  const [files, before] = [readdirSync('/dev/fd').length, memoryStats().sharedBytes];
  const { client, server, tensor } = await warmPair();
  const [first, second, third] = [await client.get('w'), await client.get('w'), await client.get('w')];
  assert.ok(first.shared && second.shared && [first, second, third].every((each) => each.equals(tensor)));
  third.dispose();
  client.channel.close();
  await server.close();
  await until(() => readdirSync('/dev/fd').length <= files && residentShared() < 12 * MiB + 1);
  first.dispose();
  assert.ok(second.equals(tensor) && residentShared() < 6 * MiB + 1, `${residentShared()} bytes`);
  second.dispose();
  assert.ok(memoryStats().sharedBytes <= before);
});

test('all the connections of a process together keep at most 256 MiB for this', async () => {
  const size = 60 * MiB;
  const { store, address } = await serverWithClient();
  store.set('w', floats(size));
  const shared = [];
  for (let connection = 0; connection < 5; connection++) {
    const client = clientOf(address);
    for (let count = 0; count < 8; count++) (await client.get('w')).dispose();
    shared.push(kept(await client.get('w')).shared);
  }
  assert.deepEqual(shared, [true, true, true, true, false]);
});

test('memory taken away in the middle of one fails that call, and stores nothing', async () => {
  const { client, store } = await serverWithClient();
  const data = new Float32Array(15 * MiB).fill(1);
  for (let count = 0; count < 20; count++) await client.send('w', Tensor.wrap(data));
  assert.ok(kept(store.get('w')).shared);
  const before = client.channel.traffic.sentBytes;
  const call = assert.rejects(client.send('w', Tensor.wrap(data.fill(2))), failure('BUFFER_DETACHED'));
  while (client.channel.traffic.sentBytes - before < MiB) await new Promise(setImmediate);
  detach(data.buffer);
  await call;
  assert.equal(kept(await client.get('w')).data[0], 1);
});

test('one outlives a sender that is killed', async () => {
  const [address, tensor] = [shmAddress(), floats(SIZE)];
  const server = await OURS.serve({ address });
  const echoed = async () => (await client.send('w', tensor)).tensors.get('w');
  const client = clientOf(address);
  for (let count = 0; count < 12; count++) (await echoed()).dispose();
  const last = kept(await echoed());
  await server.stop('SIGKILL');
  await assert.rejects(client.get('w'), failure('CONNECTION'));
  assert.ok(last.shared && last.equals(tensor));
});

test.run();
