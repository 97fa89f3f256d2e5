// Our client with our server. test/interop has each of them with real brpc.
import assert from 'node:assert/strict';
import { networkInterfaces } from 'node:os';
import { memoryStats, Tensor } from 'tensorwire';
import { VariableServer } from 'tensorwire/paddle';
import { defer, failure, kept, test, testUnless } from '../support/harness.js';
import { clientOf, serverWithClient } from '../support/network.js';
import { seeded } from '../support/random.js';
import { everyKind, floats, pattern } from '../support/samples.js';

const MiB = 1 << 20;

for (const compression of ['none', 'snappy', 'gzip', 'zlib']) {
  test(`every kind goes out and comes back, with compression ${compression}`, async () => {
    const { client } = await serverWithClient(
      {},
      { anyDtype: true, compression, checksum: compression !== 'none' },
    );
    for (const [name, value] of everyKind()) {
      await client.send(name, value);
      assert.ok(kept(await client.get(name)).equals(value), name);
    }
  });
}

test('hundreds of calls of mixed sizes share one connection', async () => {
  const { client } = await serverWithClient();
  const random = seeded(1);
  const calls = Array.from({ length: 400 }, async (_, index) => {
    const tensor = floats(4 * random.below(2 ** random.below(20)), index);
    await client.send(`w${index}`, tensor);
    assert.ok(kept(await client.get(`w${index}`)).equals(tensor));
  });
  await Promise.all(calls);
});

test('a long LoD crosses in a message larger than any buffer', async () => {
  const { client } = await serverWithClient();
  const tensor = Tensor.wrap(new Int32Array(200_000), [200_000], {
    lod: [Array.from({ length: 200_001 }, (_, index) => index)],
  });
  await client.send('ids', tensor);
  assert.ok(kept(await client.get('ids', { strictLod: true })).equals(tensor));
});

test("a fetch fills the caller's tensor, and a wrong one fails that call alone", async () => {
  const { client } = await serverWithClient();
  await client.send('w', { type: 'float32', data: floats(MiB).data, dims: [MiB / 4] });
  const into = Tensor.wrap(new Float32Array(MiB / 4));
  await assert.rejects(
    client.get('w', { into: floats(8) }),
    failure('MISMATCH', /the variable is float32 \[262144\]/),
  );
  assert.equal(await client.get('w', { into }), into);
  assert.ok(into.equals(floats(MiB)));
});

test('an unknown name is NOT_FOUND, and a notice stores nothing', async () => {
  const { client, server } = await serverWithClient();
  await client.notify('BATCH_BARRIER@RECV');
  await assert.rejects(client.get('BATCH_BARRIER@RECV'), failure('NOT_FOUND', /"BATCH_BARRIER@RECV"/));
  assert.equal(server.store.size, 0);
});

test('copy sends what was there at the call, and a tensor may be disposed of as soon as it is passed', async () => {
  const { client, server } = await serverWithClient();
  const [changing, pooled] = [floats(MiB), floats(MiB).clone()];
  const calls = [client.send('copied', changing, { copy: true }), client.send('disposed', pooled)];
  changing.data.fill(0);
  pooled.dispose();
  kept(Tensor.zeros('uint8', [MiB]));
  await Promise.all(calls);
  for (const name of ['copied', 'disposed']) assert.ok(kept(server.store.get(name)).equals(floats(MiB)));
});

test('a small tensor may be disposed of in flight too, by the caller or by the store', async () => {
  const { client } = await serverWithClient();
  const small = floats(8, 1).clone();
  const calls = [client.send('w', small), client.get('w'), client.send('w', floats(8, 2))];
  small.dispose();
  assert.ok((await Promise.all(calls))[1].equals(floats(8, 1)));
});

test('the store reuses what it replaces, but never what it has handed out or been given', async () => {
  const { client, server } = await serverWithClient();
  for (let seed = 0; seed < 10; seed++) await client.send('w', floats(MiB, seed));
  assert.equal(memoryStats().liveBytes, MiB);
  const [held, given] = [kept(server.store.get('w')), kept(floats(MiB, 1).clone())];
  server.store.set('given', given);
  for (const name of ['w', 'given']) await client.send(name, floats(MiB, 20));
  assert.ok(held.equals(floats(MiB, 9)) && given.equals(floats(MiB, 1)));
  assert.deepEqual(
    [server.store.delete('w'), server.store.delete('w'), server.store.has('given')],
    [true, false, true],
  );
});

test('a stored tensor that its owner disposed of fails the fetch, not the server', async () => {
  const { client, server, errors } = await serverWithClient();
  const tensor = floats(8);
  server.store.set('w', tensor);
  tensor.dispose();
  await assert.rejects(client.get('w'), failure('REMOTE', /./, { rpcCode: 2001 }));
  assert.match(errors[0].message, /disposed/);
  await client.send('w', floats(8));
});

test('each side has a body limit of its own', async () => {
  const large = Tensor.wrap(new Float32Array(17 * MiB));
  const roomy = { maxBodySize: 128 * MiB };
  const strict = await serverWithClient({}, roomy);
  await assert.rejects(
    strict.client.send('w', large),
    failure('REMOTE', /body_size is \d+; the limit is 67108864/, { rpcCode: 1003 }),
  );
  strict.server.store.set('w', large);
  await assert.rejects(
    strict.client.get('w'),
    failure('REMOTE', /server's reply: body_size is \d+; the limit is 67108864/, { rpcCode: 2002 }),
  );
  const lax = await serverWithClient(roomy, roomy);
  await lax.client.send('w', large);
  assert.ok(kept(await lax.client.get('w')).equals(large));
  await assert.rejects(clientOf(lax.address).get('w'), failure('LIMIT_EXCEEDED', /maxBodySize/));
});

test('a body of 2^31 - 1 bytes, the most that brpc can frame, crosses', async () => {
  const limit = { maxBodySize: 2 ** 31 - 1 };
  const { client, server } = await serverWithClient(limit, { ...limit, anyDtype: true, timeoutMs: Infinity });
  const bytes = new Uint8Array(2 ** 31);
  const overhead = await client
    .send('w', Tensor.wrap(bytes.subarray(1)))
    .catch(({ value }) => value - (bytes.length - 1));
  const fitting = bytes.subarray(1 + overhead);
  fitting.set(pattern(1000), fitting.length - 1000);
  await client.send('w', Tensor.wrap(fitting));
  assert.equal(client.traffic.sentBytes, 12 + 2 ** 31 - 1);
  assert.ok(kept(server.store.get('w')).equals(Tensor.wrap(fitting)));
});

const hasIpv6 = Object.values(networkInterfaces())
  .flat()
  .some(({ address }) => address === '::1');

testUnless(!hasIpv6 && 'this machine has no ::1')('IPv6 works', async () => {
  const server = new VariableServer();
  const { address } = await server.listen({ host: '::1' });
  defer(() => server.close());
  assert.match(address, /^\[::1\]:\d+$/);
  await clientOf(address).send('w', floats(8));
  assert.ok(server.store.get('w').equals(floats(8)));
});

test.run();
