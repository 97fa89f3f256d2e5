// Seeded random operations on IOBufs and on plain Buffers, which must agree after every step.
import assert from 'node:assert/strict';
import { IOBuf } from 'tensorwire';
import { test, until } from '../support/harness.js';
import { seeded } from '../support/random.js';

// Few values, so that delimiters match; 0 and the high bit are where brpc's own search goes wrong.
const ALPHABET = [0, 0x41, 0xff];

function operations(random, loans) {
  const size = () => (random.below(10) === 0 ? random.below(20_000) : random.below(20));
  const bytes = (length = size()) => Buffer.from(random.bytes(length + 3, ALPHABET).buffer, 3);
  const add = (pair, more) => (pair.model = Buffer.concat([pair.model, more]));
  const take = (pair, count) => {
    const front = pair.model.subarray(0, count);
    pair.model = pair.model.subarray(front.length);
    return front;
  };
  const same = (actual, expected) => assert.ok(expected.equals(actual));
  return {
    appendCopy(a, _, source = bytes()) {
      a.buf.appendCopy(source);
      add(a, source);
      source.fill(1);
    },
    appendRef(a, _, source = bytes()) {
      const index = loans.push(0) - 1;
      a.buf.appendRef(source, () => loans[index]++);
      add(a, source);
    },
    appendShared(a, b, source = random.pick([a, b])) {
      a.buf.appendShared(source.buf);
      add(a, source.model);
    },
    appendMove(a, b) {
      a.buf.appendMove(b.buf);
      add(a, take(b, Infinity));
    },
    reserve(a, b, source = bytes(), count = size()) {
      const area = a.buf.reserve(source.length);
      same(a.buf.toBytes(a.model.length), Buffer.alloc(source.length));
      b.buf.appendMove(a.buf.cut(count));
      area.assign(source);
      add(a, source);
      add(b, take(a, count));
    },
    resize(a, _, length = size(), fill = random.pick(ALPHABET)) {
      a.buf.resize(length, fill);
      a.model = Buffer.concat([a.model, Buffer.alloc(length, fill)], length);
    },
    cutBytes: (a, _, count = size()) => same(a.buf.cutBytes(count), take(a, count)),
    cutUntil(a, b, delimiter = bytes(random.below(10))) {
      const position = delimiter.length > 0 ? a.model.indexOf(delimiter) : -1;
      const front = a.buf.cutUntil(delimiter);
      assert.equal(front === undefined, position < 0);
      if (!front) return;
      b.buf.appendMove(front);
      add(b, take(a, position));
      take(a, delimiter.length);
    },
    popFront: (a, _, count = size()) => assert.equal(a.buf.popFront(count), take(a, count).length),
    popBack(a, _, count = size()) {
      const left = Math.max(0, a.model.length - count);
      assert.equal(a.buf.popBack(count), a.model.length - left);
      a.model = a.model.subarray(0, left);
    },
    slice(a, b, start = size() - 8, end = size() - 8) {
      b.buf.appendMove(a.buf.slice(start, end));
      add(b, a.model.subarray(start, end));
    },
    copyTo(a, _, target = new Uint8Array(size()), position = size()) {
      same(
        target.subarray(0, a.buf.copyTo(target, position)),
        a.model.subarray(position, position + target.length),
      );
    },
    peek(a, _, count = size()) {
      if (count > a.model.length) assert.equal(a.buf.peek(count), undefined);
      else same(a.buf.peek(count), a.model.subarray(0, count));
    },
    views(a) {
      assert.equal(a.buf.views().length, a.buf.blockCount);
      same(Buffer.concat(a.buf.views()), a.model);
    },
    equals(a, b) {
      assert.equal(a.buf.equals(b.buf), a.model.equals(b.model));
      assert.ok(a.buf.equals(a.model));
    },
    dispose(a) {
      a.buf.dispose();
      take(a, Infinity);
    },
  };
}

test(
  '200 seeded sequences agree with a byte array, and every loan ends exactly once',
  async () => {
    const loans = [];
    for (let seed = 1; seed <= 200; seed++) {
      const random = seeded(seed);
      const pairs = Array.from({ length: 3 }, () => ({ buf: new IOBuf(), model: Buffer.alloc(0) }));
      const steps = Object.entries(operations(random, loans));
      for (let step = 0; step < 300; step++) {
        const index = random.below(3);
        const [name, operation] = random.pick(steps);
        operation(pairs[index], pairs[(index + 1 + random.below(2)) % 3]);
        for (const { buf, model } of pairs) {
          assert.ok(
            buf.length === model.length && model.equals(buf.toBytes()),
            `seed ${seed}, step ${step}: ${name}`,
          );
        }
      }
      for (const { buf } of pairs) buf.dispose();
    }
    await until(() => !loans.includes(0));
    assert.deepEqual(new Set(loans), new Set([1]));
  },
  { leavesGarbage: true },
);

test.run();
