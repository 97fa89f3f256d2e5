// One set of behaviours over every transport, then what needs only one.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { Channel, loadProto } from 'tensorwire/rpc';
import { connect } from 'tensorwire/transfer';
import { defer, detach, failure, kept, test, until } from '../support/harness.js';
import { freePort } from '../support/network.js';
import { listenerFor, owned, pending, pipePair } from '../support/pipes.js';
import { startServer } from '../support/processes.js';
import { floats, pattern } from '../support/samples.js';
import { TRANSPORTS } from '../support/transports.js';

const MiB = 1024 * 1024;
const LARGE = floats(16 * MiB + 4);
const same = (actual, expected) => assert.ok(kept(actual).equals(expected));
const range = (count) => Array.from({ length: count }, (_, index) => index);

for (const [name, [check, optionsFor]] of Object.entries(TRANSPORTS)) {
  const pair = () => pipePair(...optionsFor());

  check(`${name}: payloads only, tensors only, both and neither; each way`, async () => {
    const ends = await pair();
    const lod = Tensor.wrap(BigInt64Array.of(1n, 2n, 3n), [3, 1], { lod: [[0, 1, 3]] });
    const payloads = [pattern(10), new Uint8Array(0), pattern(5 * MiB, 1)];
    const tensors = [floats(0), lod, floats(4), LARGE, floats(0)];
    for (const [from, to] of [ends, ends.toReversed()]) {
      for (const message of [
        { payloads },
        { tensors },
        { metadata: '权重', payloads, tensors },
        {},
        { tensors: range(100).map((index) => floats(40, index)) },
      ]) {
        const [, got] = await Promise.all([from.write(message), to.receive()]);
        assert.deepEqual(
          [got.metadata, got.payloads, got.tensors.length],
          [message.metadata ?? '', message.payloads ?? [], message.tensors?.length ?? 0],
        );
        got.tensors.forEach((tensor, index) => same(tensor, message.tensors[index]));
      }
    }
  });

  check(`${name}: a descriptor says what is coming, and read fills the receiver's memory`, async () => {
    const [near, far] = await pair();
    const written = near.write({
      metadata: 'm',
      payloads: [{ data: pattern(8), metadata: 'p' }],
      tensors: [{ tensor: LARGE, name: 'w', metadata: 't', targetDevice: 'cpu' }, floats(8)],
    });
    const { metadata, payloads, tensors } = await far.readDescriptor();
    assert.deepEqual([metadata, payloads], ['m', [{ byteLength: 8, metadata: 'p' }]]);
    assert.deepEqual(tensors[0], {
      name: 'w',
      dtype: 'float32',
      shape: LARGE.shape,
      lod: [],
      byteLength: LARGE.byteLength,
      metadata: 't',
      sourceDevice: 'cpu',
      targetDevice: 'cpu',
    });
    const [bytes, into] = [new Uint8Array(8), Tensor.wrap(new Float32Array(LARGE.size))];
    const message = await far.read({ payloads: [bytes], tensors: [into, undefined] });
    assert.ok(message.tensors[0] === into && into.equals(LARGE) && message.tensors[1].equals(floats(8)));
    assert.deepEqual(bytes, pattern(8));
    await written;
  });

  check(`${name}: an idle read waits; writes finish before any read; all completes in order`, async () => {
    const [near, far] = await pair();
    const first = far.receive();
    assert.ok(await pending(first));
    const [written, read] = [[], []];
    await Promise.all(
      range(10).map((index) =>
        near.write({ metadata: `${index}`, payloads: [pattern(16384)] }).then(() => written.push(index)),
      ),
    );
    const more = [LARGE, floats(4)].map((tensor, index) =>
      near.write({ metadata: `${10 + index}`, tensors: [tensor] }).then(() => written.push(10 + index)),
    );
    await Promise.all(
      [first, ...range(11).map(() => far.receive())].map((got) =>
        got.then(({ metadata, tensors }) => (tensors[0]?.dispose(), read.push(Number(metadata)))),
      ),
    );
    await Promise.all(more);
    assert.deepEqual([written, read], [range(12), range(12)]);
  });

  check(`${name}: both sides write and then read, and play ping-pong`, async () => {
    const ends = await pair();
    for (const pipe of ends) await pipe.write({ tensors: [floats(MiB)] });
    for (const pipe of ends) same((await pipe.receive()).tensors[0], floats(MiB));
    const [near, far] = ends;
    const echoing = (async () => {
      for await (const message of far) await far.write(message);
    })();
    for (const index of range(200)) {
      await near.write({ metadata: `${index}` });
      assert.equal((await near.receive()).metadata, `${index}`);
    }
    await Promise.all([near.close(), echoing]);
  });

  check(`${name}: a message can be skipped, and a read aborted, and the next is whole`, async () => {
    const [near, far] = await pair();
    const written = Promise.all([LARGE, LARGE, floats(8)].map((tensor) => near.write({ tensors: [tensor] })));
    await far.readDescriptor();
    far.skip();
    await far.readDescriptor();
    const [controller, into] = [new AbortController(), Tensor.wrap(new Float32Array(LARGE.size))];
    const read = far.read({ tensors: [into], signal: controller.signal });
    controller.abort();
    await assert.rejects(read, failure('ABORTED'));
    into.data.fill(0);
    same((await far.receive()).tensors[0], floats(8));
    assert.ok(into.data.every((value) => value === 0));
    await written;
  });

  check(
    `${name}: closing flushes; then what had come is read, and ten more reads all fail alike`,
    async () => {
      const [near, far] = await pair();
      const writes = [LARGE, floats(4)].map((tensor) => near.write({ tensors: [tensor] }));
      const waiting = assert.rejects(near.receive(), failure('CLOSED', /the pipe was closed/));
      const closed = near.close();
      await assert.rejects(near.write({}), failure('CLOSED'));
      same((await far.receive()).tensors[0], LARGE);
      await Promise.all([closed, waiting, ...writes]);
      same((await far.receive()).tensors[0], floats(4));
      const errors = await Promise.all(
        [...range(10).map(() => far.readDescriptor()), far.write({})].map((call) =>
          call.catch((error) => error),
        ),
      );
      failure('CLOSED', /the peer closed the pipe/)(errors[0]);
      assert.equal(new Set(errors).size, 1);
    },
  );

  check(`${name}: closing with no flush fails both sides, and lets go of the memory`, async () => {
    const [near, far] = await pair();
    const before = memoryStats().liveBlocks;
    const writes = range(3).map(() => assert.rejects(near.write({ tensors: [LARGE] }), failure('CLOSED')));
    await far.readDescriptor();
    await near.close({ flush: false });
    await Promise.all(writes);
    await assert.rejects(far.read(), failure('CONNECTION'));
    await assert.rejects(far[Symbol.asyncIterator]().next(), failure('CONNECTION'));
    assert.ok(memoryStats().liveBlocks <= before);
  });

  check(`${name}: a peer killed in mid-message gives an error, and leaves nothing`, async () => {
    const [{ listen, ...server }, client] = optionsFor();
    const text = (options) =>
      JSON.stringify(options, (_, value) => (value?.type === 'Buffer' ? `${Buffer.from(value)}` : value));
    const peer = await startServer(process.execPath, [
      '--input-type=module',
      '--eval',
      `
      import { listen } from 'tensorwire/transfer';
      const listener = await listen(${text(listen?.address)}, ${text(server)});
      console.log('listening on', listener.address);
      await (await listener.accept()).write({ tensors: [{ type: 'uint8', data: new Uint8Array(2 ** 26), dims: [2 ** 26] }] });`,
    ]);
    const shared = memoryStats().sharedBytes;
    const pipe = owned(connect(peer.address, client));
    await pipe.readDescriptor();
    await peer.stop('SIGKILL');
    const error = await pipe.read().catch((thrown) => thrown);
    failure('CONNECTION')(error);
    assert.equal(await pipe.write({}).catch((thrown) => thrown), error);
    await until(() => memoryStats().sharedBytes <= shared);
  });

  check(
    `${name}: accepts queue, and so do early connections; a closed listener answers, and its pipes carry on`,
    async () => {
      const [server, client] = optionsFor();
      const listener = await listenerFor(server);
      const dial = async (metadata) => {
        const pipe = owned(connect(listener.address, client));
        await pipe.write({ metadata });
        return pipe;
      };
      const accepts = [listener.accept(), listener.accept()];
      const dialled = [await dial('a'), await dial('b'), await dial('c'), await dial('never accepted')];
      const accepted = (await Promise.all([...accepts, listener.accept()])).map(owned);
      listener.close();
      await assert.rejects(listener.accept(), failure('CLOSED'));
      await assert.rejects(dialled[3].receive(), failure('CONNECTION'));
      await accepted[0].write({ metadata: 'd' });
      assert.deepEqual(
        await Promise.all([...accepted, dialled[0]].map(async (pipe) => (await pipe.receive()).metadata)),
        [...'abcd'],
      );
      await assert.rejects(
        connect(listener.address, { ...client, maxRetries: 0 }).ready(),
        failure('CONNECTION'),
      );
    },
  );
}

test('a wrong allocation is an error that leaves the message to be read', async () => {
  const [near, far] = await pipePair({ maxMessageSize: 100 });
  await assert.rejects(far.read(), failure('INVALID_ARGUMENT', /no descriptor is outstanding/));
  await near.write({ payloads: [pattern(3)], tensors: [floats(200)] });
  await assert.rejects(
    far.receive(),
    failure('LIMIT_EXCEEDED', /maxMessageSize/, { value: 203, limit: 100 }),
  );
  await far.readDescriptor();
  const next = far.readDescriptor();
  for (const [allocation, pattern] of [
    [{ tensors: [] }, /tensors.length is 0; the message has 1/],
    [{ payloads: [new Uint8Array(4)] }, /payloads\[0\].byteLength is 4; the payload has 3/],
    [{ tensors: [floats(196)] }, /tensors\[0\] is "float32 \[49\]"/],
  ])
    await assert.rejects(far.read(allocation), failure('MISMATCH', pattern));
  await near.write({ tensors: [{ tensor: floats(4), targetDevice: 'cuda:99' }] });
  assert.ok(await pending(next));
  same((await far.read({ tensors: [floats(200, 1)] })).tensors[0], floats(200));
  await next;
  await assert.rejects(
    far.read({ tensors: [floats(4)] }),
    failure('MISMATCH', /the sender asks for cuda:99/),
  );
  await assert.rejects(far.read(), failure('DEVICE', /targetDevice/));
  far.skip();
  assert.throws(() => far.skip(), failure('INVALID_ARGUMENT'));
});

test('a bad message, an early abort or lost memory fails that operation alone', async () => {
  const [near, far] = await pipePair({}, { maxDescriptorSize: MiB });
  for (const message of [
    null,
    { metadata: 5 },
    { payloads: ['text'] },
    { tensors: [[1]] },
    { tensors: floats(4) },
    { tensors: [{ tensor: floats(4), targetDevice: 'gpu' }] },
  ])
    await assert.rejects(near.write(message), failure('INVALID_ARGUMENT'));
  await assert.rejects(
    near.write({ metadata: 'x'.repeat(MiB) }),
    failure('LIMIT_EXCEEDED', /maxDescriptorSize/),
  );
  const [controller, lost] = [new AbortController(), new Uint8Array(10)];
  const { signal } = controller;
  const aborted = [far.receive({ signal }), far.readDescriptor({ signal })];
  const writes = [
    near.write({ tensors: [LARGE] }),
    assert.rejects(near.write({ payloads: [lost] }), failure('BUFFER_DETACHED')),
  ];
  aborted.push(near.write({ metadata: 'withdrawn' }, { signal }));
  writes.push(near.write({ metadata: 'last' }));
  controller.abort();
  detach(lost.buffer);
  await Promise.all(aborted.map((call) => assert.rejects(call, failure('ABORTED'))));
  await far.readDescriptor();
  const into = Tensor.wrap(new Float32Array(LARGE.size));
  const read = far.read({ tensors: [into] });
  detach(into.data.buffer);
  await assert.rejects(read, failure('BUFFER_DETACHED'));
  assert.equal((await far.receive()).metadata, 'last');
  await Promise.all(writes);
});

test('aborting a write that has begun, or a flush, fails the pipe with that error', async () => {
  for (const flushing of [false, true]) {
    const [[near, far], controller] = [await pipePair(), new AbortController()];
    const { signal } = controller;
    const calls = [
      near.write({ tensors: [LARGE] }, flushing ? {} : { signal }),
      near.write({}),
      flushing ? near.close({ signal }) : near.receive(),
    ];
    await far.readDescriptor();
    controller.abort();
    await Promise.all(calls.map((call) => assert.rejects(call, failure('ABORTED'))));
    await assert.rejects(far.read(), failure('CONNECTION'));
  }
});

test('queues are bounded both ways, and two sides that both flush do not wait for each other', async () => {
  const [near, far] = await pipePair({ maxQueued: 3 }, { maxQueued: 3 });
  const writes = range(3).map(() => near.write({ tensors: [LARGE] }));
  await assert.rejects(near.write({}), failure('LIMIT_EXCEEDED', /maxQueued/));
  const reads = range(3).map(() => assert.rejects(near.receive(), failure('CLOSED')));
  await assert.rejects(near.receive(), failure('LIMIT_EXCEEDED', /maxQueued/));
  assert.ok(await pending(writes[0], 200));
  assert.ok(memoryStats().liveBytes < 4 * MiB);
  for await (const message of far) {
    message.tensors[0].dispose();
    break;
  }
  const outcomes = await Promise.allSettled([
    far.write({ tensors: [LARGE] }),
    far.close(),
    near.close(),
    ...writes,
    ...reads,
  ]);
  assert.equal(outcomes[0].status, 'fulfilled');
});

test('calls made before it opens are queued; if it cannot open, they all get that error', async () => {
  const listener = await listenerFor({ backlog: 1 });
  const near = connect(listener.address);
  await Promise.all([near.write({ metadata: 'early' }), near.close()]);
  await assert.rejects(connect(listener.address, { maxRetries: 0 }).ready(), failure('REMOTE', /backlog/));
  const seen = [];
  for await (const { metadata } of await listener.accept()) seen.push(metadata);
  assert.deepEqual(seen, ['early']);
  const waits = [
    assert.rejects(listener.accept({ signal: AbortSignal.timeout(1) }), failure('ABORTED')),
    assert.rejects(listener.accept(), failure('CLOSED')),
  ];
  await waits[0];
  listener.close();
  await waits[1];
  const lost = connect(`127.0.0.1:${await freePort()}`, { maxRetries: 0 });
  const errors = await Promise.all(
    [lost.write({}), lost.receive(), lost.close()].map((call) => call.catch((error) => error)),
  );
  for (const error of [errors[0], errors[2]]) failure('CONNECTION', /ECONNREFUSED/)(error);
});

test('a malformed descriptor, or data that overruns it, fails the pipe by name', async () => {
  const type = loadProto(new URL('../../proto/tensorwire_pipe.proto', import.meta.url)).message(
    'tensorwire.PipeDescriptor',
  );
  const info = { dtype: 'float32', shape: [2] };
  const listener = await listenerFor();
  const channel = new Channel(listener.address);
  defer(() => channel.close());
  for (const [messages, code, pattern] of [
    [[Uint8Array.of(0x0a, 9)], 'BAD_MESSAGE', /PipeDescriptor/],
    [[{ payloads: [{ length: -1 }] }], 'BAD_MESSAGE', /length is -1/],
    [[{ payloads: [{ length: 2 ** 52 }, { length: 2 ** 52 }] }], 'LIMIT_EXCEEDED', /a message's size/],
    [[{ tensors: [{ info: { ...info, shape: [-2] } }] }], 'BAD_VARIABLE', /shape\[0\]/],
    [[{ tensors: [{}] }], 'BAD_VARIABLE', /dtype/],
    [[{ tensors: [{ info, targetDevice: '\x1b[2J' }] }], 'BAD_MESSAGE', /target_device/],
    [[{ tensors: [{ info, segment: 1 }] }], 'BAD_MESSAGE', /no segment of 8 bytes/],
    [[{ tensors: [{ info }], data: new Uint8Array(9) }], 'BAD_MESSAGE', /the length of data is 9/],
    [[{ tensors: [{ info }] }, new Uint8Array(9)], 'BAD_VARIABLE', /a message's size is 9/],
  ]) {
    const [stream] = (await channel.call('tensorwire.PipeService', 'Open', new Uint8Array(0), { streams: 1 }))
      .streams;
    const pipe = await listener.accept();
    for (const message of messages)
      await stream.write(message instanceof Uint8Array ? message : type.encode(message));
    await assert.rejects(pipe.receive(), failure(code, pattern));
    await assert.rejects(pipe.write({}), failure(code, pattern));
    await assert.rejects(stream.read(), failure('CONNECTION'));
  }
  await assert.rejects(
    channel.call('PipeService', 'Open', new Uint8Array(0)),
    failure('REMOTE', /offers 0 streams/),
  );
});

test.run();
