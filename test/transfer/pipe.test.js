// What a pipe does on any transport, and so is run over one. transports/suite/pipes.js has the rest.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { Channel, loadProto } from 'tensorwire/rpc';
import { connect } from 'tensorwire/transfer';
import { defer, detach, failure, kept, test } from '../support/harness.js';
import { freePort } from '../support/network.js';
import { listenerFor, pending, pipePair } from '../support/pipes.js';
import { floats, pattern } from '../support/samples.js';

const MiB = 1024 * 1024;
const LARGE = floats(16 * MiB + 4);
const same = (actual, expected) => assert.ok(kept(actual).equals(expected));
const range = (count) => Array.from({ length: count }, (_, index) => index);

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
