// lendPages: memory that the kernel refers to must stay the caller's, unreleased and unreused, until the server has it.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { failure, kept, test, until } from '../support/harness.js';
import { clientOf, rawServer, serverWithClient } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { matrixPair } from '../support/rpc.js';
import { floats, pattern } from '../support/samples.js';

const KiB = 1024;
const LEND = { lendPages: true, sharedMemory: false };
const descriptors = () => readdirSync('/proc/self/fd').length;

/** Sends a pool tensor of sevens, which fits the socket's buffers, to a server that has yet to read. */
async function sentToIdleServer(options, callOptions) {
  const { address, accepted } = await rawServer();
  const client = clientOf(address, { ...LEND, ...options });
  const tensor = Tensor.zeros('int32', [10 * KiB]);
  tensor.data.fill(7);
  const state = { released: false };
  const call = client.send('w', tensor, { onRelease: () => (state.released = true), ...callOptions });
  call.catch(() => {});
  const peer = await accepted();
  await client.drained();
  return { client, peer, tensor, call, state };
}

const valuesIn = ({ attachment }) => new Set(new Int32Array(attachment.slice(12).buffer));

/** Would overwrite the tensor's block, had it gone back to the pool. */
function reusePool() {
  kept(Tensor.zeros('int32', [10 * KiB])).data.fill(-1);
}

test('calls of every size arrive whole, small ones among large', async () => {
  const { server, client } = await serverWithClient({}, LEND);
  const sizes = [4, 40 * KiB, 0, 5000 * KiB + 4, 8, 8, 1024 * KiB, 20_000 * KiB, 31 * KiB, 64 * KiB];
  const tensors = [...sizes, ...sizes].map((size, index) => floats(size, index + 1));
  await Promise.all(tensors.map((tensor, index) => client.send(`w${index}`, tensor)));
  assert.ok(tensors.every((tensor, index) => kept(server.store.get(`w${index}`)).equals(tensor)));
});

test('the kernel copies nothing: a change after the write shows, and without the option it does not', async () => {
  for (const [lendPages, expected] of [
    [true, 8],
    [false, 7],
  ]) {
    const { peer, tensor, state } = await sentToIdleServer({ lendPages });
    kept(tensor).data.fill(8);
    assert.deepEqual(valuesIn((await peer.frames(1))[0]), new Set([expected]));
    peer.socket.destroy();
    await until(() => state.released);
  }
});

test('after a timeout the memory stays in use until the late reply', async () => {
  const { client, peer, tensor, call, state } = await sentToIdleServer({}, { timeoutMs: 1000 });
  client.notify('keeps the connection open').catch(() => {});
  tensor.dispose();
  await assert.rejects(call, failure('TIMEOUT'));
  await sleep(20);
  reusePool();
  const [request] = await peer.frames(1);
  assert.deepEqual([valuesIn(request), state.released], [new Set([7]), false]);
  await peer.write(frame({ correlation_id: Number(request.meta.correlationId) }));
  await until(() => state.released);
});

test('after a close it stays in use until the server has closed too, and then no descriptor is left', async () => {
  const before = descriptors();
  const { client, peer, tensor, state } = await sentToIdleServer();
  tensor.dispose();
  client.close();
  await sleep(20);
  reusePool();
  assert.equal(state.released, false);
  assert.deepEqual(valuesIn((await peer.frames(1))[0]), new Set([7]));
  // The listener is still open.
  await until(() => state.released && descriptors() <= before + 1);
});

test('a reply frees the calls before its own, and not those after', async () => {
  // A call that may be sent again keeps its memory until it ends, whatever the socket does.
  const { client, peer, tensor, state } = await sentToIdleServer({ repeatable: false });
  const released = [];
  for (const id of [2, 3]) client.send('w', tensor, { onRelease: () => released.push(id) }).catch(() => {});
  tensor.dispose();
  await peer.frames(3);
  await peer.write(frame({ correlation_id: 2 }));
  await until(() => state.released && released.length > 0);
  await sleep(20);
  assert.deepEqual(released, [2]);
  peer.socket.destroy();
  await until(() => released.length === 2);
});

test("a stream's memory is free once written, even between lent calls", async () => {
  const { Act, Echo } = await matrixPair({}, LEND);
  const [stream] = (await Act({}, { streams: 1 })).streams;
  const attachment = pattern(3000 * KiB);
  for (let round = 1; round <= 5; round++) {
    const bytes = new Uint8Array(100 * KiB).fill(round);
    const [reply] = await Promise.all([
      Echo({}, { attachment }),
      stream.write(bytes).then(() => bytes.fill(0)),
    ]);
    assert.ok(kept(reply.attachment).equals(attachment));
    assert.ok(kept(await stream.read()).equals(bytes.fill(round)));
  }
  await stream.close();
});

test.run();
