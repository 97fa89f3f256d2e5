// The reader of a message with tensor fields, driven as a connection drives it. Nothing is timed: the clock is made to
// end each time slice at once.
import assert from 'node:assert/strict';
import { performance } from 'node:perf_hooks';
import { Tensor } from 'tensorwire';
import { Filling } from '../../dist/schema/payload/filling.js';
import { MESSAGE_LIMITS } from '../../dist/schema/payload/limits.js';
import { kept, test, unhex } from '../support/harness.js';
import { floats, pattern } from '../support/samples.js';
import { typeIn } from '../support/schemas.js';
import { batchOf, EVERYWHERE, SOURCE, storeSchema } from '../support/tensor-fields.js';

const MiB = 1 << 20;
const clock = { reads: 0, now: performance.now.bind(performance) };
performance.now = () => (new Error().stack.includes('time-slice') ? 1000 * ++clock.reads : clock.now());

/** The last `messageTail` bytes of the message come as the attachment does. */
async function receive(type, message, messageTail, attachment = new Uint8Array(0)) {
  const cost = { pauses: 0, charged: 0, chargedAtLastPlace: 0 };
  const account = { charge: (bytes) => (cost.charged += bytes) };
  const head = Uint8Array.from(message.subarray(0, message.length - messageTail));
  let rest = Buffer.concat([message.subarray(head.length), attachment]);
  const placement = { limits: MESSAGE_LIMITS, warmBytes: 0, account, messageTail };
  const filling = new Filling(type.reader(0), head, attachment.length, placement);
  for (let next; (next = filling.next());) {
    // A short message lies in a buffer that the next read reuses.
    if (head.length <= 65536) head.fill(255);
    if (next instanceof Promise) {
      cost.pauses++;
      await next;
      continue;
    }
    cost.chargedAtLastPlace = cost.charged;
    next.set(rest.subarray(0, next.length));
    rest = rest.subarray(next.length);
  }
  assert.equal(rest.length, 0);
  const { tensors } = filling.take();
  tensors.forEach(kept);
  return { tensors, ...cost };
}

function assertSame({ tensors }, expected) {
  assert.equal(tensors.size, Object.keys(expected).length);
  for (const [name, tensor] of tensors) assert.ok(tensor.equals(expected[name]), name);
}

test('the tensors are the same wherever the part that has come ends', async () => {
  const Batch = storeSchema().message('Batch');
  const { message, attachment } = Batch.pack(batchOf(EVERYWHERE), { tensors: EVERYWHERE });
  for (let tail = 0; tail <= message.length; tail++)
    assertSame(await receive(Batch, message, tail, kept(attachment).toBytes()), EVERYWHERE);
});

const LONG = {
  'a tensor that is copied': [{ first: floats(8 * MiB) }, {}, 0],
  varints: [{ 'only.contents.ints': Tensor.wrap(new Int32Array(MiB / 4).fill(1)) }],
  'unpacked values': [{ 'only.contents.keys': Tensor.wrap(new BigUint64Array(MiB / 8)) }],
  'another field': [{}, { other: pattern(8 * MiB) }],
  'many messages': [{}, { holders: Array(100_000).fill({}) }],
};

for (const [name, [tensors, more, tail]] of Object.entries(LONG)) {
  test(`${name}: pauses, and is charged for what it holds`, async () => {
    const Batch = storeSchema().message('Batch');
    const { message } = Batch.pack({ ...batchOf(tensors), ...more }, { tensors });
    const received = await receive(Batch, message, tail ?? message.length);
    assertSame(received, tensors);
    assert.ok(received.pauses >= 8, `${received.pauses} pauses`);
    assert.ok(received.charged >= 0.8 * message.length, `${received.charged} bytes were charged`);
  });
}

test('many runs of one field pause, and are charged more than their bytes', async () => {
  const Batch = storeSchema().message('Batch');
  const tensors = { 'only.contents.floats': Tensor.wrap(new Float32Array(50_000).fill(1)) };
  const runs = Buffer.alloc(50_000 * 10, unhex('2208 0a06 2204 0000803f'));
  const message = Buffer.concat([Batch.encode(batchOf(tensors)), runs]);
  const received = await receive(Batch, message, message.length);
  assertSame(received, tensors);
  assert.ok(
    received.pauses >= 8 && received.charged > 10 * runs.length,
    `${received.pauses}, ${received.charged}`,
  );
});

test('elements that have only been announced are charged once they have come', async () => {
  const Batch = storeSchema().message('Batch');
  const tensors = { last: floats(MiB) };
  const { message } = Batch.pack(batchOf(tensors), { tensors });
  const { charged, chargedAtLastPlace } = await receive(Batch, message, message.length);
  assert.deepEqual([Math.round(chargedAtLastPlace / MiB), Math.round(charged / MiB)], [0, 1]);
});

test('records pause', async () => {
  const interleave = ['a', 'b'].map((name) => ({ name, dtype: 'float32', shape: [null] }));
  const Batch = typeIn(SOURCE, 'Batch', { layouts: { Batch: () => [{ interleave }] } });
  const tensors = { a: floats(MiB, 1), b: floats(MiB, 2) };
  const { message, attachment } = Batch.pack({}, { tensors });
  const received = await receive(Batch, message, 0, kept(attachment).toBytes());
  assertSame(received, tensors);
  assert.ok(received.pauses >= 8, `${received.pauses} pauses`);
});

test.run();
