// Our server, spoken to over a plain socket with frames that protobufjs made.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { memoryStats, setPoolLimit, Tensor } from 'tensorwire';
import { VariableServer } from 'tensorwire/paddle';
import { BAD_VARIABLES, IRREGULAR_LODS } from '../support/bad-variables.js';
import { failure, fixture, hex, kept, test, unhex, until } from '../support/harness.js';
import { clientOf, rawClient, serverWithClient } from '../support/network.js';
import { call, frame, header, pushFrame, variable } from '../support/oracle.js';
import { floats, RECORDED } from '../support/samples.js';

const MiB = 1 << 20;
const PAIR = Float32Array.of(1, 2);
const fetchFrame = (id, varname) => frame(call('GetVariable', id), variable({ varname }));
const codes = (frames) => frames.map(({ meta }) => meta.response.errorCode);

async function rawSession(options) {
  const started = await serverWithClient(options);
  return { ...started, peer: await rawClient(started.address) };
}

// The recorded server of fluid-lod-i64 sent the pusher's trainer id back, which is no part of the variable.
for (const name of [...Object.keys(RECORDED), 'fluid-barrier'].filter((name) => name !== 'fluid-lod-i64')) {
  test(`to brpc's recorded ${name} calls we answer with the very bytes that brpc did`, async () => {
    const { peer } = await rawSession();
    peer.socket.end(fixture(`brpc/${name}.client.bin`));
    assert.equal(hex(await peer.rest()), hex(fixture(`brpc/${name}.server.bin`)));
  });
}

test('every bad variable fails its own call, and leaves the stored one and the connection whole', async () => {
  const { server, peer, errors } = await rawSession({ strictLod: true });
  const cases = [...Object.values(BAD_VARIABLES), ...IRREGULAR_LODS];
  const pushes = cases.map(([message, attachment], index) =>
    frame(call('SendVariable', index + 1), message, attachment),
  );
  await peer.write(pushFrame(0, 'w', PAIR), ...pushes, fetchFrame(-1, 'w'));
  const [stored, ...replies] = await peer.frames(cases.length + 2);
  assert.deepEqual([stored.meta.correlationId, stored.meta.response.errorCode], [0n, 0]);
  for (const [index, [, , text]] of cases.entries()) {
    const { correlationId, response } = replies[index].meta;
    assert.deepEqual([correlationId, response.errorCode], [BigInt(index + 1), 1003]);
    assert.match(response.errorText, text);
  }
  assert.equal(hex(replies.at(-1).attachment.subarray(12)), hex(PAIR.buffer));
  assert.deepEqual([server.store.names(), errors.length], [['w'], cases.length]);
});

test('a push that arrives a byte at a time is stored', async () => {
  const { server, peer } = await rawSession();
  for (const byte of pushFrame(1, 'w', PAIR)) await peer.write(Buffer.of(byte)).then(() => sleep(1));
  assert.deepEqual(codes(await peer.frames(1)), [0]);
  assert.deepEqual(server.store.get('w').data, PAIR);
});

test("lookups and damaged frames get brpc's codes, and stream frames are passed over", async () => {
  const { peer } = await rawSession();
  const to = (service_name, method_name, more) =>
    frame({ request: { service_name, method_name }, ...more }, '', 'unread');
  const cases = [
    [frame({ request: { service_name: 'SendRecvService', method_name: 'GetVariable' } }), 0],
    [to('Nope', 'GetVariable'), 1001],
    [to('no.Such', 'GetVariable'), 1002],
    [to('SendRecvService', 'constructor'), 1002],
    [to('Nope', 'GetVariable', { compress_type: 9 }), 1001],
    [frame(Buffer.alloc(0)), 1001],
    [frame(call('GetVariable', 1, { attachment_size: 1 })), 1003],
    [frame(call('GetVariable', 1, { checksum_type: 1 })), 1003],
    [frame(call('GetVariable', 1, { content_type: 1 }), '{}'), 1003],
    [frame(call('GetVariable', 1, { response: { error_code: 5 } })), 1003],
  ];
  await peer.write(header(5, 2, 'STRM'), unhex('0801 aabbcc'), ...cases.map(([bytes]) => bytes));
  assert.deepEqual(
    codes(await peer.frames(cases.length)),
    cases.map(([, code]) => code),
  );
});

const CLOSERS = {
  'another protocol': [Buffer.from('*1\r\n$4\r\nPING\r\n'), /magic/],
  'a body over any limit': [header(2 ** 31, 0), /2147483648; the limit is 67108864/],
  'a meta that does not parse': [frame(unhex('ff')), /RpcMeta/],
};

for (const [name, [bytes, text]] of Object.entries(CLOSERS)) {
  test(`${name} closes that connection, after the calls before it are answered`, async () => {
    const { peer, client, errors } = await rawSession();
    await peer.write(pushFrame(1, 'w', PAIR), bytes);
    await peer.rest();
    assert.deepEqual(codes(await peer.frames(1)), [0]);
    assert.match(errors[0].message, text);
    assert.deepEqual((await client.get('w')).data, PAIR);
  });
}

for (const end of ['end', 'resetAndDestroy']) {
  test(`a push cut off by ${end} frees its memory and changes nothing`, async () => {
    const { server, peer, errors } = await rawSession();
    server.store.set('w', Tensor.wrap(PAIR));
    await peer.write(pushFrame(1, 'w', new Float32Array(MiB)).subarray(0, MiB));
    await until(() => memoryStats().liveBytes >= 4 * MiB);
    peer.socket[end]();
    await until(() => errors.length > 0);
    assert.deepEqual(
      [errors[0].code, memoryStats().liveBytes, server.store.get('w').data],
      ['CONNECTION', 0, PAIR],
    );
  });
}

test('a stalled frame is closed; a slow one and an idle connection are not', async () => {
  const { address, peer, errors } = await rawSession({ stallTimeoutMs: 400 });
  const [slow, idle] = [await rawClient(address), await rawClient(address)];
  const push = pushFrame(1, 'w', PAIR);
  await peer.write(push.subarray(0, -1));
  for (let start = 0; start < push.length; start += 4)
    await slow.write(push.subarray(start, start + 4)).then(() => sleep(40));
  assert.equal((await peer.rest()).length, 0);
  await idle.write(push);
  assert.deepEqual([codes(await slow.frames(1)), codes(await idle.frames(1))], [[0], [0]]);
  assert.equal(errors.length, 1);
  failure('TIMEOUT', /stallTimeoutMs/, { limit: 400 })(errors[0]);
});

test('peers that announce much and stall take neither the pool nor resident memory', async () => {
  const { address, client } = await serverWithClient();
  const start = pushFrame(1, 'w', new Float32Array(8 * MiB)).subarray(0, 200);
  setPoolLimit(0);
  setPoolLimit(256 * MiB);
  Tensor.zeros('uint8', [32 * MiB]).dispose();
  const resident = process.memoryUsage.rss();
  for (let count = 0; count < 50; count++) await (await rawClient(address)).write(start);
  await client.notify('after them');
  assert.ok(memoryStats().liveBytes >= 32 * MiB);
  assert.ok(memoryStats().pooledBytes >= 32 * MiB);
  assert.ok(process.memoryUsage.rss() - resident < 32 * MiB);
  await client.send('w', floats(MiB));
});

test('a peer that never reads is no longer read from, and gets every reply once it does', async () => {
  const { server, peer, client } = await rawSession();
  server.store.set('w', floats(4096));
  const requests = Buffer.concat(Array.from({ length: 20_000 }, (_, id) => fetchFrame(id, 'w')));
  void peer.write(requests, pushFrame(20_000, 'last', PAIR));
  await sleep(500);
  await client.send('other', floats(8));
  assert.deepEqual(server.store.names(), ['w', 'other']);
  assert.ok(memoryStats().liveBlocks < 5000, `${memoryStats().liveBlocks} replies are held`);
  const replies = await peer.frames(20_001);
  assert.ok(
    replies.every(({ meta }, id) => meta.correlationId === BigInt(id) && meta.response.errorCode === 0),
  );
});

test('a peer that never reads is closed in the end', async () => {
  const { server, peer, errors } = await rawSession({ stallTimeoutMs: 200 });
  server.store.set('w', Tensor.wrap(new Float32Array(8 * MiB)));
  await peer.write(fetchFrame(1, 'w'));
  await until(() => errors.length > 0);
  assert.deepEqual([errors[0].code, memoryStats().liveBlocks], ['TIMEOUT', 0]);
});

test('a reply in flight keeps its bytes when the variable is replaced', async () => {
  const { peer, client } = await rawSession();
  const first = floats(16 * MiB, 1);
  await client.send('w', first);
  await peer.write(fetchFrame(1, 'w'));
  await until(() => memoryStats().liveBlocks > 1);
  for (const seed of [2, 3]) await client.send('w', floats(16 * MiB, seed));
  const [{ attachment }] = await peer.frames(1);
  assert.ok(Buffer.from(attachment.subarray(12)).equals(first.bytes));
});

test('closing finishes the call in progress, refuses the next with 2003, and cuts a stalled one', async () => {
  const { server, address, peer } = await rawSession();
  const [idle, stalled] = [await rawClient(address), await rawClient(address)];
  const push = pushFrame(1, 'w', new Float32Array(MiB));
  for (const sender of [peer, stalled]) await sender.write(push.subarray(0, -4));
  await until(() => memoryStats().liveBytes >= 8 * MiB);
  const closed = server.close({ graceMs: 1000 });
  await sleep(20);
  await peer.write(push.subarray(-4), pushFrame(2, 'late', PAIR));
  assert.deepEqual(codes(await peer.frames(2)), [0, 2003]);
  await Promise.all([closed, idle.rest()]);
  assert.deepEqual([(await stalled.rest()).length, server.store.names()], [0, ['w']]);
  await assert.rejects(clientOf(address).get('w'), failure('CONNECTION', /ECONNREFUSED/));
  await assert.rejects(server.listen(), failure('CLOSED'));
});

test('it listens on loopback unless told otherwise, and says why it cannot', async () => {
  const { address, server } = await serverWithClient();
  assert.match(address, /^127\.0\.0\.1:\d+$/);
  await assert.rejects(server.listen(), failure('INVALID_ARGUMENT', /already/));
  const other = new VariableServer();
  await assert.rejects(
    other.listen({ port: Number(address.split(':')[1]) }),
    failure('CONNECTION', /EADDRINUSE/),
  );
  await assert.rejects(other.listen({ port: 65536 }), failure('INVALID_ARGUMENT', /port/, { limit: 65535 }));
  await assert.rejects(other.listen({ host: '' }), failure('INVALID_ARGUMENT', /host/));
  const { port } = await other.listen({ host: 'localhost' });
  await clientOf(`localhost:${port}`).send('w', floats(8));
  await other.close();
  assert.ok(kept(other.store.get('w')).equals(floats(8)));
});

test.run();
