import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { BytesTensor } from 'tensorwire/inference';
import { grpcError, GrpcStatus } from 'tensorwire/rpc';
import { failure, until } from '../support/harness.js';
import { gate } from '../support/rpc.js';
import { floats } from './models.js';
import { inferencePair, test } from './support.js';

const ROWS = { dtype: 'float32', shape: [-1, -1] };
const rows = (...lists) => Tensor.wrap(Float32Array.from(lists.flat()), [lists.length, lists[0].length]);

/** `batches` has the shape of each that ran, and `arrived` the calls so far. */
async function batched(batching, before = () => {}) {
  const [batches, arrived] = [[], []];
  const note = (call, next) => (call.method === 'ModelInfer' && arrived.push(call), next());
  const { server, client } = await inferencePair({}, { interceptors: [note] });
  server.addModel('double', {
    inputs: { x: ROWS },
    outputs: { y: ROWS, text: { dtype: 'bytes', shape: [-1] } },
    batching,
    async run({ x }, context) {
      batches.push(x.shape.join('x'));
      await before(x, context);
      const text = BytesTensor.from(
        Array.from({ length: x.shape[0] }, (_, row) => String(x.data[row * x.shape[1]])),
      );
      return {
        y: Tensor.wrap(
          x.data.map((value) => 2 * value),
          x.shape,
        ),
        text,
      };
    },
  });
  return { server, client, batches, arrived, infer: (x, options) => client.infer('double', { x }, options) };
}

test('requests that agree are joined, and each gets its own rows and outputs', async () => {
  const { infer, batches } = await batched({ maxBatchSize: 3, maxWaitMs: 60_000 });
  const [a, b, c, d] = await Promise.all([
    infer(rows([1, 2]), { outputs: ['text'] }),
    infer(rows([7], [8], [9])),
    infer(rows([3, 4], [5, 6])),
    infer(rows([1, 1], [1, 1], [1, 1]), { parameters: { mode: 1 } }),
  ]);
  assert.deepEqual(batches.sort(), ['3x1', '3x2', '3x2']);
  assert.deepEqual(
    [[...a.outputs.keys()], a.outputs.get('text').texts(), c.outputs.get('text').texts()],
    [['text'], ['1'], ['3', '5']],
  );
  assert.ok(b.outputs.get('y').equals(rows([14], [16], [18])));
  assert.ok(c.outputs.get('y').equals(rows([6, 8], [10, 12])));
  assert.deepEqual(d.outputs.get('y').shape, [3, 2]);
});

test('a batch that is not full runs after its wait, and too many rows are refused', async () => {
  const { infer, batches } = await batched({ maxBatchSize: 2, maxWaitMs: 5 });
  await infer(rows([1]));
  await assert.rejects(infer(rows([1], [2], [3])), failure('REMOTE', /maxBatchSize/, { grpcStatus: 3 }));
  assert.deepEqual(batches, ['1x1']);
});

test('a request that makes run throw fails alone', async () => {
  const { infer, batches } = await batched({ maxBatchSize: 4, maxWaitMs: 60_000 }, (x) => {
    if (x.data.includes(3)) throw grpcError(GrpcStatus.OUT_OF_RANGE, 'not 3');
  });
  const results = await Promise.allSettled([1, 2, 3, 4].map((value) => infer(rows([value]))));
  assert.deepEqual(
    results.map(({ value, reason }) => value?.outputs.get('y').data[0] ?? reason.errorText),
    [2, 4, 'not 3', 8],
  );
  assert.equal(batches[0], '4x1');
});

test('a cancelled request is dropped, and a batch is aborted only with its last', async () => {
  const running = gate();
  const { infer, batches, arrived } = await batched(
    { maxBatchSize: 2, maxWaitMs: 60_000 },
    (x, { signal }) => {
      running.open({ x, signal });
      return new Promise((resolve) => signal.addEventListener('abort', resolve));
    },
  );
  async function begin(value) {
    const [controller, index] = [new AbortController(), arrived.length];
    const rejected = assert.rejects(infer(rows([value]), { signal: controller.signal }), failure('ABORTED'));
    await until(() => arrived.length > index);
    return () => (controller.abort(), Promise.all([rejected, until(() => arrived[index].signal.aborted)]));
  }
  await (
    await begin(1)
  )();
  const [cancelSecond, cancelThird] = [await begin(2), await begin(3)];
  const { x, signal } = await running;
  assert.ok(x.equals(rows([2], [3])));
  await cancelSecond();
  assert.equal(signal.aborted, false);
  await cancelThird();
  assert.deepEqual([signal.aborted, batches], [true, ['2x1']]);
});

test("outputs with other rows than the batch's are the model's fault", async () => {
  const { server, client, errors } = await inferencePair();
  const vector = { dtype: 'float32', shape: [-1] };
  server.addModel('m', {
    inputs: { x: vector },
    outputs: { y: vector },
    batching: { maxBatchSize: 4, maxWaitMs: 0 },
    run: () => ({ y: floats(1) }),
  });
  await assert.rejects(client.infer('m', { x: floats(1, 2) }), failure('REMOTE', /its log/));
  assert.match(errors[0].message, /first size of output "y" is 1/);
});

test.run();
