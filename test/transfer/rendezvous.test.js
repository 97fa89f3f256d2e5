import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { Rendezvous } from 'tensorwire/transfer';
import { defer, detach, failure, kept, test } from '../support/harness.js';
import { rawServer } from '../support/network.js';
import { pending } from '../support/pipes.js';
import { run, startServer } from '../support/processes.js';
import { gate } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { shmAddress } from '../support/transports.js';

const MiB = 1024 * 1024;
const itself = (tensor) => tensor;

function made(options) {
  const rendezvous = new Rendezvous(options);
  defer(() => rendezvous.close());
  return rendezvous;
}

async function placed(listen) {
  const producer = made();
  if (listen === 'here') return { producer, receiver: producer, receive: producer.receive.bind(producer) };
  const [{ address: from }, receiver] = [await producer.listen(listen), made({ client: { maxRetries: 0 } })];
  return {
    producer,
    receiver,
    from,
    receive: (step, key, options) => receiver.receive(step, key, { from, ...options }),
  };
}

test("in either order, nothing fires early; the consumer has the producer's own tensor until it is done", async () => {
  const [rendezvous, tensor] = [made(), floats(8)];
  for (const producerFirst of [true, false]) {
    const [seen, done] = [gate(), gate()];
    const sides = [
      () => rendezvous.provide(1, 'k', tensor),
      () => rendezvous.consume(1, 'k', (lent) => (seen.open(lent), done)),
    ];
    if (!producerFirst) sides.reverse();
    const first = sides[0]();
    assert.ok((await pending(first)) && (await pending(seen)));
    const second = sides[1]();
    assert.equal(await seen, tensor);
    assert.ok((await pending(first)) && (await pending(second)));
    // The key is free as soon as they have met.
    await Promise.all([rendezvous.provide(1, 'k', floats(4)), rendezvous.consume(1, 'k', itself)]);
    done.open('result');
    assert.deepEqual(new Set(await Promise.all([first, second])), new Set([undefined, 'result']));
  }
});

test('a second producer is refused, steps are apart, and a consumer that throws fails its producer', async () => {
  const rendezvous = made();
  const [first, other] = [rendezvous.provide(1, 'k', floats(4)), rendezvous.provide(2, 'k', floats(8))];
  await assert.rejects(
    rendezvous.provide(1, 'k', floats(12)),
    failure('INVALID_ARGUMENT', /"k"; step 1 has a producer/),
  );
  assert.equal((await rendezvous.consume(1, 'k', itself)).size, 1);
  await first;
  await Promise.all([
    assert.rejects(other, failure('INTERNAL', /the consumer: oops/)),
    assert.rejects(
      rendezvous.consume(2, 'k', () => Promise.reject(new RangeError('oops'))),
      RangeError,
    ),
  ]);
  for (const [step, key] of [
    [-1, 'k'],
    [1.5, 'k'],
    [1, 5],
  ])
    await assert.rejects(rendezvous.provide(step, key, floats(4)), failure('INVALID_ARGUMENT'));
});

test('cancelling: before or while waiting it fails that side alone; with the other side there, or after, it does not', async () => {
  const rendezvous = made();
  const sides = [
    (signal) => rendezvous.provide(0, 'k', floats(4), { signal }),
    (signal) => rendezvous.consume(0, 'k', () => sleep(5), { signal }),
  ];
  const bystander = rendezvous.provide(0, 'other', floats(4));
  for (const [side, other] of [sides, sides.toReversed()]) {
    await assert.rejects(side(AbortSignal.abort()), failure('ABORTED', /key "k" of step 0/));
    let controller = new AbortController();
    const waiting = side(controller.signal);
    controller.abort();
    await assert.rejects(waiting, failure('ABORTED', /key "k"/));
    await assert.rejects(other(controller.signal), failure('ABORTED'));
    await Promise.all([other(), side(AbortSignal.abort())]);
    controller = new AbortController();
    const pair = [side(controller.signal), other(controller.signal)];
    controller.abort();
    await Promise.all(pair);
  }
  await Promise.all([bystander, rendezvous.consume(0, 'other', itself)]);
});

test('an abort fails waiters and later calls with its first reason, spares a pair that has met, and ends with its step', async () => {
  const [rendezvous, done] = [made(), gate()];
  rendezvous.abort(new Error('when empty'), 9);
  const met = [rendezvous.provide(1, 'met', floats(4)), rendezvous.consume(1, 'met', () => done)];
  const waiters = [rendezvous.provide(1, 'a', floats(4)), rendezvous.consume(1, 'b', assert.fail)];
  const elsewhere = rendezvous.provide(2, 'a', floats(4));
  rendezvous.abort(new Error('out of cheese'), 1);
  rendezvous.abort(new Error('second'), 1);
  await Promise.all(
    [...waiters, rendezvous.provide(1, 'c', floats(4)), rendezvous.receive(1, 'c')].map((call) =>
      assert.rejects(call, failure('ABORTED', /^out of cheese$/)),
    ),
  );
  await assert.rejects(rendezvous.receive(9, 'c'), failure('ABORTED', /when empty/));
  await assert.rejects(rendezvous.receive(1, 'c', { incarnation: 1n }), failure('MISMATCH'));
  done.open();
  await Promise.all(met);
  rendezvous.endStep(1);
  await Promise.all([rendezvous.provide(1, 'a', floats(4)), rendezvous.receive(1, 'a')]);
  rendezvous.endStep(2);
  await assert.rejects(elsewhere, failure('CLOSED', /step 2 has ended/));
  await Promise.all([assert.rejects(rendezvous.receive(3, 'k'), failure('CLOSED')), rendezvous.close()]);
});

for (const [where, listen] of [
  ['here', () => 'here'],
  ['over TCP', () => ({})],
  ['over shm', () => ({ address: shmAddress() })],
]) {
  test(`${where}: in either order it is a real copy, even of shared memory`, async () => {
    const { producer, receive } = await placed(listen());
    const source = kept(Tensor.zeros('float32', [3 * MiB], { shared: true, lod: [[0, 3 * MiB]] }));
    for (const into of [undefined, Tensor.wrap(new Float32Array(3 * MiB))]) {
      source.data.fill(1);
      const sides = [() => producer.provide(1, 'k', source), () => receive(1, 'k', { into })];
      const first = sides[into ? 1 : 0]();
      assert.ok(await pending(first));
      const copy = kept((await Promise.all([first, sides[into ? 0 : 1]()])).find(Boolean));
      assert.ok(copy.equals(source) && (into ?? copy) === copy);
      source.data.fill(2);
      assert.equal(copy.data.at(-1), 1);
    }
  });

  test(`${where}: a mismatch or a failed copy is an error on both sides`, async () => {
    const { producer, receive } = await placed(listen());
    const into = floats(8, 1);
    await Promise.all(
      [producer.provide(1, 'k', floats(12)), receive(1, 'k', { into })].map((call) =>
        assert.rejects(call, failure('MISMATCH', /float32 \[2\].*float32 \[3\]/)),
      ),
    );
    assert.ok(into.equals(floats(8, 1)));
    const received = assert.rejects(receive(1, 'k', { into }), failure('BUFFER_DETACHED'));
    detach(into.data.buffer);
    await Promise.all([
      received,
      assert.rejects(producer.provide(1, 'k', floats(8)), failure('BUFFER_DETACHED')),
    ]);
  });

  test(`${where}: a second consumer is refused; a wrong incarnation leaves the producer waiting`, async () => {
    const { producer, receive } = await placed(listen());
    const first = receive(1, 'k');
    assert.ok(await pending(first));
    await assert.rejects(receive(1, 'k'), failure('INVALID_ARGUMENT', /has a consumer for it already/));
    await Promise.all([first, producer.provide(1, 'k', floats(4))]);
    const provided = producer.provide(1, 'k', floats(4));
    await assert.rejects(
      receive(1, 'k', { incarnation: 7n }),
      failure('MISMATCH', new RegExp(`is 7; .* has ${producer.incarnation}, so it has probably restarted`)),
    );
    assert.ok(await pending(provided));
    await Promise.all([provided, receive(1, 'k', { incarnation: producer.incarnation })]);
  });

  test(`${where}: an abort on either side reaches a receive that waits`, async () => {
    const { producer, receiver, receive } = await placed(listen());
    for (const [step, side] of [producer, receiver].entries()) {
      const waiting = receive(step, 'k');
      assert.ok(await pending(waiting));
      side.abort(new Error('out of cheese'), step);
      await assert.rejects(waiting, failure('ABORTED', /out of cheese/));
      await assert.rejects(receive(step, 'later'), failure('ABORTED', /out of cheese/));
    }
  });

  if (where === 'here') continue;

  test(`${where}: a receive that is cancelled at any moment swallows nothing`, async () => {
    const { producer, receive } = await placed(listen());
    const tensor = floats(24 * MiB);
    let cancelled = 0;
    for (const producerFirst of [true, false]) {
      for (const turns of [0, 1, 2, 3, 4, 6, 9, 14]) {
        const controller = new AbortController();
        let provided = producerFirst && producer.provide(1, 'k', tensor);
        const attempt = receive(1, 'k', { signal: controller.signal }).catch(
          (error) => void (cancelled += failure('ABORTED')(error)),
        );
        for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
        controller.abort();
        const early = await attempt;
        provided ||= producer.provide(1, 'k', tensor);
        assert.ok(kept(early ?? (await receive(1, 'k'))).equals(tensor));
        await provided;
      }
    }
    assert.ok(cancelled >= 12, `only ${cancelled} were cancelled`);
  });
}

test("a tensor over the receiver's limit fails both sides before anything is allocated", async () => {
  const producer = made();
  const [{ address: from }, receiver] = [await producer.listen(), made({ maxTensorSize: 100 })];
  await Promise.all(
    [producer.provide(1, 'k', floats(9 * MiB)), receiver.receive(1, 'k', { from })].map((call) =>
      assert.rejects(call, failure('LIMIT_EXCEEDED', /maxTensorSize/)),
    ),
  );
});

test('health: oneself, a live peer, a silent one, a dead one, and one that has restarted', async () => {
  const [address, receiver] = [shmAddress(), made({ client: { maxRetries: 1 } })];
  const start = async () => {
    const peer = await startServer(process.execPath, [
      '--input-type=module',
      '--eval',
      `
      import { Rendezvous } from 'tensorwire/transfer';
      const rendezvous = new Rendezvous();
      console.log('listening on', (await rendezvous.listen({ address: '${address}' })).address);
      await rendezvous.provide(1, 'k', { type: 'uint8', data: Uint8Array.of(5), dims: [1] });`,
    ]);
    defer(() => peer.stop());
    return peer;
  };
  await receiver.checkPeer((await receiver.listen()).address);
  await assert.rejects(receiver.checkPeer('nonsense'), failure('INVALID_ARGUMENT'));
  await assert.rejects(
    receiver.checkPeer((await rawServer()).address, { timeoutMs: 30 }),
    failure('TIMEOUT'),
  );
  const first = await start();
  await receiver.checkPeer(address);
  await receiver.checkPeer(address);
  const waiting = receiver.receive(1, 'never', { from: address });
  assert.ok(await pending(waiting));
  await Promise.all([assert.rejects(waiting, failure('CONNECTION')), first.stop()]);
  await assert.rejects(receiver.checkPeer(address), failure('CONNECTION'));
  await start();
  await assert.rejects(receiver.checkPeer(address), failure('MISMATCH', /restarted/));
  await assert.rejects(receiver.receive(1, 'k', { from: address }), failure('MISMATCH', /restarted/));
  receiver.forgetPeer(address);
  assert.equal((await receiver.receive(1, 'k', { from: address })).data[0], 5);
});

test('the ring all-reduce example ends with the sum in all three processes', async () => {
  const { code, stdout, stderr } = await run(process.execPath, ['examples/all-reduce.js']);
  assert.deepEqual([code, stderr], [0, '']);
  assert.deepEqual(
    stdout.trim().split('\n').sort(),
    [0, 1, 2].map((rank) => `rank ${rank}: 1000001 values, 0 wrong, starting 3, 6, 9`),
  );
});

test.run();
