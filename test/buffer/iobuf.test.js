import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { closeSync, constants, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { IOBuf, memoryStats } from 'tensorwire';
import { collected, defer, detach, failure, hex, kept, scratchFolder, test } from '../support/harness.js';
import { runModule } from '../support/processes.js';
import { pattern } from '../support/samples.js';

const fresh = () => kept(new IOBuf());

function opened(path, flags) {
  const fd = openSync(path, flags);
  defer(() => closeSync(fd));
  return fd;
}

test(
  'a reference shows later changes, a copy does not, and only the copy is counted',
  () => {
    const bytes = Uint8Array.of(1, 2);
    const before = memoryStats().bytesCopied;
    const buf = fresh().appendRef(bytes).appendCopy(bytes);
    assert.equal(memoryStats().bytesCopied - before, 2);
    bytes[0] = 9;
    assert.equal(hex(buf), '09020102');
    assert.equal(buf.views()[0].buffer, bytes.buffer);
  },
  { leavesGarbage: true },
);

test('any kind of view is taken as its own bytes', () => {
  const { buffer } = Uint8Array.of(0, 1, 2, 3, 4, 5, 6, 7);
  const shared = new Uint8Array(new SharedArrayBuffer(2)).fill(0xee);
  const buf = fresh()
    .appendRef(new Uint16Array(buffer, 2, 1))
    .appendRef(new DataView(buffer, 5, 1))
    .appendRef(shared);
  assert.equal(hex(buf.appendCopy(buffer).appendCopy('é')), '020305eeee0001020304050607c3a9');
});

test('a holder is released once, when the last reference goes', async () => {
  let releases = 0;
  const buf = fresh().appendRef(pattern(100), () => releases++);
  const released = buf.released();
  const last = buf.slice(99);
  buf.dispose();
  assert.equal(await Promise.race([released, sleep(30, 'held')]), 'held');
  assert.equal(releases, 0);
  last.popFront(1);
  await released;
  await sleep(10);
  assert.equal(releases, 1);
});

test('dropped waits for what was cut from an IOBuf, and not for other users of the memory', async () => {
  const other = fresh().appendCopy('abcdef');
  const buf = other.slice();
  const dropped = buf.dropped();
  const front = buf.cut(2);
  buf.dispose();
  assert.equal(await Promise.race([dropped, sleep(30, 'held')]), 'held');
  front.dispose();
  await dropped;
  assert.equal(other.toString(), 'abcdef');
});

test('a delimiter is found wherever it lies in a long run', () => {
  for (const position of [0, 65_533, 65_535, 65_536, 131_070, 199_996]) {
    const bytes = Buffer.alloc(200_000, '\r');
    bytes.write('\r\n\r\n', position);
    assert.equal(kept(fresh().appendRef(bytes).cutUntil('\r\n\r\n')).length, position);
  }
});

test('with nothing borrowed, a release comes at once', async () => {
  await new Promise((resolve) => fresh().appendRef(new Uint8Array(0), resolve));
  assert.equal(await fresh().appendCopy('mine').released(), undefined);
});

test('a holder keeps its array alive, and a forgotten IOBuf lets go when collected', async () => {
  let released = false;
  const holder = { buf: new IOBuf().appendRef(pattern(5000), () => (released = true)) };
  globalThis.gc();
  assert.ok(holder.buf.equals(pattern(5000)));
  delete holder.buf;
  await collected(() => released);
});

test('awaiting a release keeps the process running until it comes, and no longer', async () => {
  const { code, stdout } = await runModule(`import { IOBuf } from 'tensorwire';
    const buf = new IOBuf().appendRef(new Uint8Array(9));
    const released = buf.released();
    buf.dispose();
    await released;
    buf.appendRef(new Uint8Array(9), () => {});
    console.log('released');`);
  assert.deepEqual([code, stdout], [0, 'released\n']);
});

const TAKEN_AWAY = {
  transferred: () => ((bytes) => [bytes, () => detach(bytes.buffer)])(pattern(64)),
  'shrunk under a fixed view': (buffer = new ArrayBuffer(64, { maxByteLength: 64 })) => [
    new Uint8Array(buffer, 0, 64),
    () => buffer.resize(8),
  ],
  'shrunk under a tracking view': (buffer = new ArrayBuffer(64, { maxByteLength: 64 })) => [
    new Uint8Array(buffer),
    () => buffer.resize(8),
  ],
  'moved by Wasm growth': (memory = new WebAssembly.Memory({ initial: 1 })) => [
    new Uint8Array(memory.buffer),
    () => memory.grow(1),
  ],
};

for (const [how, make] of Object.entries(TAKEN_AWAY)) {
  test(
    `borrowed memory that is ${how} gives an error, never a read`,
    () => {
      const [bytes, takeAway] = make();
      const path = join(scratchFolder(), 'out');
      const fd = opened(path, 'w');
      const buf = fresh().appendCopy('ok').appendRef(bytes);
      const { length } = buf;
      takeAway();
      assert.equal(buf.intact, false);
      for (const read of [
        () => buf.toBytes(),
        () => buf.cutBytes(3),
        () => buf.views(),
        () => buf.equals(buf),
        () => buf.cutUntil('z'),
      ]) {
        assert.throws(read, failure('BUFFER_DETACHED'));
      }
      assert.equal(buf.length, length);
      assert.equal(buf.writeTo(fd), 2);
      assert.throws(() => buf.writeTo(fd), failure('BUFFER_DETACHED'));
      assert.equal(readFileSync(path, 'utf8'), 'ok');
      assert.match(inspect(buf), /detached/);
    },
    { leavesGarbage: true },
  );
}

test('memory that is detached already is refused, not taken for empty', () => {
  const bytes = pattern(8);
  detach(bytes.buffer);
  for (const method of ['appendRef', 'appendCopy', 'copyTo'])
    assert.throws(() => fresh()[method](bytes), failure('BUFFER_DETACHED'));
});

test('small copies share a block and merge', () => {
  const buf = fresh();
  for (let count = 0; count < 100; count++) buf.appendCopy('0123456789');
  assert.equal(buf.blockCount, 1);
  assert.equal(inspect(buf), 'IOBuf(1000 bytes in 1 blocks) <30313233343536373839303132333435...>');
});

test('a reservation takes exactly its length, once', () => {
  const buf = fresh();
  const area = buf.reserve(2);
  const sharer = kept(buf.appendCopy('!').slice());
  assert.throws(
    () => area.assign(Uint8Array.of(1)),
    failure('INVALID_ARGUMENT', /2 were reserved/, { value: 1, limit: 2 }),
  );
  area.assign(Buffer.from('hi'));
  assert.equal(sharer.toString(), 'hi!');
  assert.throws(() => area.assign(Buffer.from('no')), failure('CLOSED'));
});

test('bytes cross a full, non-blocking pipe whole', () => {
  const path = join(scratchFolder(), 'pipe');
  execFileSync('mkfifo', [path]);
  const reader = opened(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const writer = openSync(path, constants.O_WRONLY | constants.O_NONBLOCK);
  const bytes = pattern(1_000_000);
  const [out, back] = [fresh(), fresh()];
  for (let start = 0; start < bytes.length; start += 1000) out.appendRef(bytes.subarray(start, start + 1000));
  assert.equal(back.readFrom(reader), undefined);
  assert.equal(out.writeTo(writer, 10), 10);
  assert.equal(back.readFrom(reader, 4), 4);
  while (out.length > 0) {
    while (out.writeTo(writer) > 0);
    assert.ok(back.readFrom(reader) > 0);
  }
  closeSync(writer);
  while (back.readFrom(reader) > 0);
  assert.ok(back.equals(bytes));
  assert.throws(() => back.writeTo(reader), failure('IO', /EBADF/));
});

test('bad arguments name the field, the value and the limit', () => {
  const buf = fresh().appendCopy('abc');
  assert.throws(
    () => buf.cut(-1),
    failure('INVALID_ARGUMENT', /count is -1/, { field: 'count', value: -1, limit: 0 }),
  );
  assert.throws(() => buf.resize(1, 256), failure('INVALID_ARGUMENT', /fill/, { limit: 255 }));
  const misuses = [
    () => buf.popFront(1.5),
    () => buf.popBack(NaN),
    () => buf.slice('1'),
    () => buf.appendRef('text'),
    () => buf.appendCopy(null),
    () => buf.appendRef(pattern(1), 5),
    () => buf.appendShared({}),
    () => buf.appendMove(buf),
    () => buf.writeTo(-1),
    () => buf.reserve(Infinity),
  ];
  for (const misuse of misuses) assert.throws(misuse, failure('INVALID_ARGUMENT'));
  assert.throws(() => buf.resize(2 ** 52), failure('OUT_OF_MEMORY', /450359962737/));
  assert.equal(buf.toString(), 'abc');
});

test.run();
