import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { memoryStats, Tensor } from 'tensorwire';
import { parseFrames } from 'tensorwire/wire';
import { detach, failure, fixture, hex, kept, test, until } from '../support/harness.js';
import { rawClient, rawServer } from '../support/network.js';
import { frame, streamFrame } from '../support/oracle.js';
import { gate, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { everyKind, floats, pattern } from '../support/samples.js';

const MiB = 1 << 20;
const pending = async (promise) =>
  assert.equal(await Promise.race([promise, sleep(100, 'pending')]), 'pending');
const textOf = (message) => message && Buffer.from(message.cutBytes(Infinity)).toString();

/** Both ends of a stream. The server's handler lasts until the test ends. */
async function streamPair({ client, server, options } = {}) {
  const accepted = gate();
  const Act = () => ({
    message: {},
    streamOptions: server,
    onStream: (stream) => (accepted.open(stream), gate()),
  });
  const pair = await matrixPair({ handlers: { Act }, ...options }, options);
  const [near] = (await pair.Act({}, { streams: { ...client } })).streams;
  return { ...pair, near, far: await accepted };
}

const [RST, DATA, FEEDBACK] = [1, 3, 4];

/** A plain socket that has opened a stream to our echoing server, and that stream's id there. */
async function rawStream(address, settings = {}) {
  const peer = await rawClient(address);
  await peer.write(
    frame({
      request: { service_name: 'Matrix', method_name: 'Act' },
      stream_settings: { stream_id: 77, writable: true, ...settings },
    }),
  );
  return { peer, id: (await peer.frames(1))[0].meta.sourceStreamId };
}
const typesIn = (frames) => frames.map(({ meta }) => meta.frameType).join();

test('messages keep their order and bounds, empty and split ones too, and close flushes them', async () => {
  const { near, far } = await streamPair({ options: { maxBodySize: 1000 }, server: { maxMessageSize: MiB } });
  const messages = [
    'one',
    '',
    pattern(100_000),
    ...Array.from({ length: 1000 }, (_, index) => String(index)),
  ];
  const sent = Promise.all([...messages.map((message) => near.write(message)), near.close()]);
  let count = 0;
  for await (const message of far) assert.ok(kept(message).equals(messages[count++]));
  await sent;
  assert.equal(count, messages.length);
  for (const end of [near, far]) await assert.rejects(end.write('late'), failure('CLOSED'));
});

test('a write waits for the reader once the window is full, and one message may exceed it', async () => {
  const { near, far } = await streamPair({ client: { windowSize: 100 } });
  await near.write(pattern(5 * MiB));
  const second = near.write('second');
  await pending(second);
  (await far.read()).dispose();
  await second;
  assert.equal(textOf(await far.read()), 'second');
});

test('with the largest window, a reader that never reads holds a bounded amount', async () => {
  const { near, far } = await streamPair({ client: { windowSize: 0 } });
  const chunk = pattern(MiB);
  const writes = Promise.all(Array.from({ length: 200 }, () => near.write(chunk)));
  await until(() => memoryStats().liveBytes >= 60 * MiB);
  await pending(writes);
  assert.ok(memoryStats().liveBytes < 70 * MiB);
  for (let count = 0; count < 200; count++) (await far.read()).dispose();
  await writes;
});

const ENDINGS = {
  'the server is cut': [({ server }) => server.close({ graceMs: 0 }), 'CONNECTION'],
  'the channel closes': [({ channel }) => channel.close(), 'CLOSED'],
  'the peer aborts': [({ far }) => far.abort(), 'CONNECTION'],
  'it is aborted': [({ near }) => near.abort(), 'ABORTED'],
};

for (const [name, [end, code]] of Object.entries(ENDINGS)) {
  test(`when ${name}, every waiter rejects`, async () => {
    const pair = await streamPair({ client: { windowSize: 1 } });
    const { near, far } = pair;
    await near.write('fills the window');
    const waiters = [
      near.read(),
      near.readTensor(),
      near.write(pattern(MiB)),
      near.write('x'),
      near.close(),
    ].map((waiter) => assert.rejects(waiter, failure(code)));
    await sleep(30);
    await end(pair);
    await Promise.all(waiters);
    far.abort();
    await assert.rejects(near.write('x'), failure(code));
  });
}

test('a write that the peer closes on is reported, and what the peer sent first can still be read', async () => {
  const { near, far } = await streamPair({ client: { windowSize: 1 } });
  await near.write('unread');
  const lost = assert.rejects(near.write('lost'), failure('CLOSED', /before all was written/));
  await far.write('last');
  await Promise.all([far.close(), lost]);
  assert.deepEqual(
    [textOf(await near.read()), await near.read(), textOf(await far.read())],
    ['last', undefined, 'unread'],
  );
});

test("a handler's streams are closed when it returns and reset when it throws; leaving a loop closes", async () => {
  const left = gate();
  const ways = [
    (stream) => stream.write('bye'),
    () => Promise.reject(new Error('broken')),
    async (stream) => (await stream.write('x'), left.open(await stream.read())),
  ];
  const { Act, errors } = await matrixPair({
    handlers: { Act: ({ message }) => ({ message: {}, onStream: ways[message.sleepMs] }) },
  });
  const [closed, reset, abandoned] = await Promise.all(
    ways.map(async (_, sleepMs) => (await Act({ sleepMs }, { streams: 1 })).streams[0]),
  );
  assert.deepEqual([textOf(await closed.read()), await closed.read()], ['bye', undefined]);
  await assert.rejects(reset.read(), failure('CONNECTION', /reset/, { rpcName: 'ECONNRESET' }));
  for await (const message of abandoned) if (textOf(message)) break;
  assert.deepEqual([await left, errors.length], [undefined, 1]);
});

test('tensors of every dtype pass whole among concurrent writes, into pooled memory or ours', async () => {
  const { near, far } = await streamPair();
  const tensors = [...everyKind()]
    .filter(([, { kind }]) => kind === 'dense')
    .concat([
      ['a', floats(5 * MiB, 1)],
      ['b', floats(5 * MiB, 2)],
    ]);
  const writes = tensors.map((entry) => near.writeTensor(...entry));
  const into = Tensor.wrap(new Float32Array((5 * MiB) / 4));
  const reads = await Promise.all(tensors.map(([name]) => far.readTensor(name === 'b' ? { into } : {})));
  for (const [index, { name, tensor }] of reads.entries())
    assert.ok(name === tensors[index][0] && kept(tensor).equals(tensors[index][1]), name);
  await Promise.all([...writes, near.close()]);
  assert.deepEqual([reads.at(-1).tensor === into, await far.readTensor()], [true, undefined]);
});

test('a tensor over 2 GiB crosses a stream, nearly all of it straight into place', async () => {
  const { near, far } = await streamPair({ options: { sharedMemory: false } });
  const data = new Uint8Array(2 ** 31 + MiB + 1);
  for (let at = 0; at < data.length; at += MiB) data[at] = 1 + ((at / MiB) % 251);
  const copied = memoryStats().bytesCopied;
  const [, { tensor }] = await Promise.all([near.writeTensor('big', Tensor.wrap(data)), far.readTensor()]);
  assert.ok(memoryStats().bytesCopied - copied < 64 * MiB, String(memoryStats().bytesCopied - copied));
  assert.ok(kept(tensor).equals(Tensor.wrap(data)));
});

test('a tensor that is too large, cut, mismatched or taken away fails the stream and frees its memory', async () => {
  const info = Buffer.from('\x12\x05uint8\x1a\x03\x80\x80\x08', 'latin1');
  const cases = [
    [(near) => near.writeTensor('w', floats(2 * MiB)), {}, 'LIMIT_EXCEEDED', /maxTensorSize/],
    [
      (near) =>
        near
          .write(info)
          .then(() => near.write('short'))
          .then(() => near.close()),
      {},
      'BAD_VARIABLE',
      /closed before all 131072/,
    ],
    [
      (near) => near.write(info).then(() => near.write(pattern(131_073))),
      {},
      'BAD_VARIABLE',
      /only 131072 bytes/,
    ],
    [(near) => near.write('not a tensor'), {}, 'BAD_MESSAGE', /TensorInfo/],
    [(near) => near.write(info), { into: floats(8) }, 'MISMATCH', /into/],
  ];
  const into = Tensor.wrap(new Uint8Array(131_072));
  cases.push([
    (near) =>
      near
        .write(info)
        .then(() => sleep(50))
        .then(() => (detach(into.data.buffer), near.write('x'))),
    { into },
    'BUFFER_DETACHED',
    /./,
  ]);
  for (const [send, options, code, text] of cases) {
    const { near, far } = await streamPair({ server: { maxTensorSize: MiB } });
    await Promise.all([
      send(near).catch(() => {}),
      assert.rejects(far.readTensor(options), failure(code, text)),
    ]);
  }
});

test("to brpc's recorded stream we answer with the same messages and feedback", async () => {
  const [open, ...rest] = parseFrames(fixture('brpc/stream-split.client.bin'));
  const { peer, id } = await rawStream((await matrixServer()).address, {
    need_feedback: open.meta.streamSettings.needFeedback,
  });
  const data = rest.map((each) => (kept(each.data), each)).filter(({ meta }) => meta.frameType === 'data');
  await peer.write(
    ...data.map(({ meta, data }) =>
      streamFrame(id, DATA, data.toBytes(), { has_continuation: meta.hasContinuation }),
    ),
  );
  await until(async () => (await peer.frames(5)).some(({ meta }) => meta.consumedSize === 258n));
  const echoed = (await peer.frames(5)).slice(1).filter(({ meta }) => meta.frameType === 'data');
  assert.deepEqual(
    echoed.map(({ data }) => hex(data)),
    ['one', 'x'.repeat(250), 'three'].map((text) => hex(Buffer.from(text))),
  );
});

test('a stream cannot be reached from another connection, or before authentication', async () => {
  const { address } = await matrixServer();
  const { peer, id } = await rawStream(address);
  const intruder = await rawClient(address);
  await intruder.write(
    streamFrame(id, FEEDBACK),
    streamFrame(id, RST, '', { source_stream_id: undefined }),
    streamFrame(id, DATA, 'theirs'),
  );
  assert.equal(typesIn(await intruder.frames(1)), 'rst');
  await peer.write(streamFrame(id, DATA, 'mine'));
  assert.equal(Buffer.from((await peer.frames(2))[1].data).toString(), 'mine');
  const early = await rawClient((await matrixServer({ authenticate: () => true })).address);
  await early.write(streamFrame(1, DATA, 'x'));
  assert.equal((await early.rest()).length, 0);
});

test('a message without end, and feedback that fits nothing, reset that stream alone', async () => {
  const { address, errors } = await matrixServer({ maxBodySize: 1000 });
  const faults = [
    [(id) => Array(3).fill(streamFrame(id, DATA, 'x'.repeat(400), { has_continuation: true })), 'EMSGSIZE'],
    [(id) => [streamFrame(id, FEEDBACK, '', { feedback: { consumed_size: 1 } })], 'EPROTO'],
    [(id) => [streamFrame(id, FEEDBACK, '', { feedback: { consumed_size: -1 } })], 'EPROTO'],
    [(id) => [streamFrame(id, FEEDBACK, 'data', { feedback: { consumed_size: 0 } })], 'EPROTO'],
  ];
  for (const [frames, rpcName] of faults) {
    const { peer, id } = await rawStream(address);
    await peer.write(...frames(id), frame({ request: { service_name: 'Matrix', method_name: 'Echo' } }));
    const [, reset, reply] = await peer.frames(3);
    await until(() => errors.length > 0);
    assert.deepEqual(
      [reset.meta.frameType, reply.meta.response.errorCode, errors.pop().rpcName],
      ['rst', 0, rpcName],
    );
  }
});

test('a wrong number of streams is 2002, and every stream of a wrong or late reply is reset', async () => {
  for (const late of [false, true]) {
    const server = await rawServer();
    const { Act } = matrixClient(server.address);
    const call = Act({}, { streams: 3, timeoutMs: late ? 300 : 5000 });
    Act({ errorText: 'keeps the connection open' }).catch(() => {});
    const failed = assert.rejects(
      call,
      late ? failure('TIMEOUT') : failure('BAD_FRAME', /accepted is 2; 3 were offered/, { rpcCode: 2002 }),
    );
    const peer = await server.accepted();
    const [{ meta }] = await peer.frames(1);
    if (late) await failed;
    const reply = frame({ correlation_id: 1, stream_settings: { stream_id: 77, extra_stream_ids: [78] } });
    await peer.write(
      streamFrame(meta.streamSettings.streamId, DATA, reply.subarray(0, 9), { has_continuation: true }),
      streamFrame(meta.streamSettings.streamId, DATA, reply.subarray(9)),
    );
    await failed;
    assert.deepEqual(
      (await peer.frames(4)).slice(2).map(({ meta }) => [meta.frameType, meta.streamId]),
      [
        ['rst', 77n],
        ['rst', 78n],
      ],
    );
  }
});

test('data for an extra stream may come before the reply; a peer that does not read cannot be written to', async () => {
  const server = await rawServer();
  const call = matrixClient(server.address).Act({}, { streams: 2 });
  const peer = await server.accepted();
  const { streamId, extraStreamIds } = (await peer.frames(1))[0].meta.streamSettings;
  await peer.write(
    streamFrame(extraStreamIds[0], DATA, 'early'),
    streamFrame(
      streamId,
      DATA,
      frame({ correlation_id: 1, stream_settings: { stream_id: 77, extra_stream_ids: [78] } }),
    ),
  );
  const [first, second] = (await call).streams;
  assert.equal(textOf(await second.read()), 'early');
  await assert.rejects(first.write('x'), failure('UNSUPPORTED', /does not read/, { rpcName: 'EBADF' }));
});

test('a pooled or short connection stays with its stream until that ends', async () => {
  for (const connectionType of ['pooled', 'short']) {
    const { Act } = await matrixPair({}, { connectionType });
    const { message, streams } = await Act({}, { streams: 1 });
    assert.notEqual((await Act({})).message.peer, message.peer);
    await streams[0].write('still here');
    assert.equal(textOf(await streams[0].read()), 'still here');
    await streams[0].close();
    assert.equal((await Act({})).message.peer === message.peer, connectionType === 'pooled');
  }
});

test.run();
