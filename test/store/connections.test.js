// Broken connections, damaged bytes, and several servers.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { openTensorFile, writeTensors } from 'tensorwire/files';
import { PushError } from 'tensorwire/store';
import { scratch } from '../support/commands.js';
import { defer, failure, test, until } from '../support/harness.js';
import { freePort } from '../support/network.js';
import { assertHolds, filled, KiB, MiB, random, relay, storeClient, storePair } from '../support/store.js';

const MODEL = { a: random(3 * MiB), b: random(5), c: random(MiB) };
const SMALL_FRAMES = { maxBodySize: 256 * KiB };

/** Breaks each connection once `limit` bytes have gone that way. */
const cutAfter = (way, limit) => (chunk, direction, link) => {
  if (direction !== way || (link.bytes = (link.bytes ?? 0) + chunk.length) < limit) return true;
  link.cut();
  return false;
};

test('a push and a pull resume from the last range', async () => {
  const { address } = await storePair(SMALL_FRAMES);
  const up = await relay(address, cutAfter('up', 700 * KiB));
  await storeClient(up.address).push('m', MODEL, { checksum: true });
  const down = await relay(address, cutAfter('down', 700 * KiB));
  await assertHolds(storeClient(down.address), 'm', MODEL, { checksum: true });
  for (const [{ connections }, bytes] of [
    [up.counts, up.counts.up],
    [down.counts, down.counts.down],
  ]) {
    assert.ok(connections >= 6);
    assert.ok(bytes < 4 * MiB + connections * 256 * KiB, `${bytes} bytes over ${connections} connections`);
  }
});

test("they outlast an outage that a call's own retries do not", async () => {
  const { address } = await storePair(SMALL_FRAMES);
  let downUntil = 0;
  const flaky = await relay(
    address,
    (chunk, direction, link) => Date.now() > downUntil || (link.cut(), false),
  );
  const onProgress = () => (downUntil ||= Date.now() + 1500);
  await storeClient(flaky.address).push('m', MODEL, { onProgress });
  downUntil = 0;
  await assertHolds(storeClient(flaky.address), 'm', MODEL, { onProgress });
  downUntil = 0;
  await assert.rejects(
    storeClient(flaky.address).push('m', MODEL, { onProgress, maxRetries: 0 }),
    failure('CONNECTION'),
  );
});

test('on a slow connection the ranges shrink, and on a far one they stay large', async () => {
  const { address } = await storePair();
  // Time passes only where this test says so, since a busy machine would make any connection a far one.
  let now = performance.now();
  performance.now = () => now;
  defer(() => delete performance.now);
  const sizesWith = async (delayMs) => {
    const sizes = [];
    const interceptors = [
      ({ method, options }, next) => {
        const size = options.attachment?.length ?? 0;
        if (method === 'Write') sizes.push(size);
        now += delayMs(size);
        return next();
      },
    ];
    await storeClient(address, { interceptors }).push('m', { w: filled(40 * MiB, 1) });
    return sizes;
  };
  assert.ok((await sizesWith((size) => 1 + (20 * size) / MiB)).length > 10);
  assert.ok((await sizesWith(() => 100)).length <= 4);
});

test('a push whose every other reply is lost commits once', async () => {
  const { address, client } = await storePair(SMALL_FRAMES);
  const lossy = await relay(address, (chunk, direction, link) => {
    if (direction === 'up' || (link.replies = (link.replies ?? 0) + 1) === 1) return true;
    link.cut();
    return false;
  });
  assert.equal((await storeClient(lossy.address).push('m', MODEL, { expectedVersion: 0 })).version, 1);
  assert.equal((await assertHolds(client, 'm', MODEL)).version, 1);
});

test('a call that its client gave up cannot write into the version that was committed', async () => {
  const errors = [];
  const { address, client } = await storePair({ onError: (error) => errors.push(error) });
  let stale;
  const halfOpen = await relay(address, (chunk, direction, link) => {
    if (direction === 'down' || link.index > 0 || (link.bytes = (link.bytes ?? 0) + chunk.length) < 512 * KiB)
      return true;
    [stale, link.detached] = [link.far, true];
    link.near.destroy();
    return false;
  });
  const w = filled(4 * MiB, 1);
  await storeClient(halfOpen.address).push('m', { w });
  stale.write(Buffer.alloc(4 * MiB, 9));
  await until(() => errors.some(({ message }) => /another call has written/.test(message)));
  await assertHolds(client, 'm', { w });
});

test('a checksum finds a byte that changed on the way, in either direction', async () => {
  const { address, client, server } = await storePair(SMALL_FRAMES);
  const w = filled(MiB, 7);
  const damaging = (way) =>
    relay(address, (chunk, direction, link) => {
      const at = direction === way && !link.done ? chunk.indexOf(Buffer.alloc(64, 7)) : -1;
      if (at >= 0) [chunk[at + 32], link.done] = [8, true];
    }).then((damager) => storeClient(damager.address, { checksum: true }));
  const damaged = failure('BAD_CHECKSUM', /tensor "w" is damaged/, { field: 'crc32c' });
  await assert.rejects((await damaging('up')).push('m', { w }), damaged);
  assert.equal(server.storedBytes, 0);
  await client.push('m', { w });
  await assert.rejects((await damaging('down')).pull('m'), damaged);
  await assert.rejects((await damaging('down')).pullFile('m', scratch()), damaged);
});

test('one push reaches every server, reads its file once, and reports each outcome', async () => {
  const [a, b, full] = await Promise.all(
    [{}, SMALL_FRAMES, { maxStoreBytes: MiB }].map((each) => storePair(each)),
  );
  await b.client.push('m', {});
  const path = scratch();
  await writeTensors(path, MODEL);
  const file = await openTensorFile(path);
  defer(() => file.close());
  const opened = [];
  const entries = file.entries.map((entry) => ({
    ...entry,
    open: () => (opened.push(entry.name), entry.open()),
  }));
  const { outcomes } = await storeClient(`list://${a.address},${b.address}`).pushFile('m', {
    ...file,
    entries,
  });
  assert.deepEqual(outcomes, [
    { server: a.address, version: 1 },
    { server: b.address, version: 2 },
  ]);
  assert.deepEqual(opened, ['a', 'b', 'c']);
  for (const { client } of [a, b]) await assertHolds(client, 'm', MODEL);

  const dead = `127.0.0.1:${await freePort()}`;
  const all = storeClient(`list://${dead},${full.address},${a.address}`);
  await assert.rejects(all.push('n', MODEL), (error) => {
    assert.ok(error instanceof PushError);
    assert.match(error.message, /missed 2 of 3 servers/);
    assert.deepEqual(
      error.outcomes.map(({ server, version, error }) => [server, version ?? error.code]),
      [
        [dead, 'CONNECTION'],
        [full.address, 'LIMIT_EXCEEDED'],
        [a.address, 1],
      ],
    );
    return true;
  });
  assert.equal((await assertHolds(all, 'n', MODEL)).server, a.address);
  await assert.rejects(all.delete('n'), failure('CONNECTION', /missed 1 of 3 servers/));
  await assert.rejects(a.client.pull('n'), failure('NOT_FOUND'));
});

test('a server that dies in the middle of a push does not stop the others', async () => {
  const [a, b] = [await storePair(SMALL_FRAMES), await storePair(SMALL_FRAMES)];
  const onProgress = (done) => done > MiB && a.server.close({ graceMs: 0 });
  const pushing = storeClient(`list://${a.address},${b.address}`).push('m', MODEL, { onProgress });
  await assert.rejects(pushing, failure('CONNECTION', /missed 1 of 2 servers/));
  await assertHolds(b.client, 'm', MODEL);
});

test('a watch follows the server that a pull would read', async () => {
  const [a, b] = [await storePair(), await storePair()];
  const versions = storeClient(`list://${a.address},${b.address}`).watch('m');
  const first = versions.next();
  await sleep(100);
  await b.client.push('m', { w: filled(1, 1) });
  assert.equal((await first).value.byteLength, 1);
  await a.client.push('m', { w: filled(2, 1) });
  assert.equal((await versions.next()).value.byteLength, 2);
});

test("on short connections, a pull outlasts a pause and another's refused push", async () => {
  const { address, client } = await storePair({ ...SMALL_FRAMES, maxStoreBytes: 6 * MiB, resumeMs: 1500 });
  await client.push('m', MODEL);
  let reads = 0;
  async function pause({ method, message }, next) {
    if (method === 'Read' && message.ranges && ++reads === 2) {
      await sleep(400);
      await assert.rejects(client.push('m', MODEL), failure('LIMIT_EXCEEDED'));
      await sleep(2000);
    }
    return next();
  }
  await assertHolds(storeClient(address, { connectionType: 'short', interceptors: [pause] }), 'm', MODEL);
});

test('a naming service that lists nothing, or never answers, fails with the reason', async () => {
  await assert.rejects(
    storeClient(`file://${scratch()}`).push('m', MODEL),
    failure('CONNECTION', /no server is listed/),
  );
  const silent = storeClient(() => sleep(60_000, [], { ref: false }), { timeoutMs: 100 });
  await assert.rejects(silent.pull('m'), failure('TIMEOUT', /no server was listed/));
});

test.run();
