import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { InferenceClient, InferenceServer } from 'tensorwire/inference';
import { ServingClient } from 'tensorwire/paddle';
import { defer, failure, test } from '../support/harness.js';
import { listening } from '../support/rpc.js';

const row = (...values) => Tensor.wrap(Float32Array.from(values), [1, values.length]);

test("Serving's clients and Triton's share a model's batches and its checks", async () => {
  const tensors = { x: { dtype: 'float32', shape: [-1, 2] }, text: { dtype: 'bytes', shape: [-1] } };
  const batches = [];
  const server = new InferenceServer().addModel('echo', {
    inputs: tensors,
    outputs: tensors,
    batching: { maxBatchSize: 2, maxWaitMs: 30_000 },
    run: (inputs) => (batches.push(inputs.x.shape), inputs),
  });
  const config = server.addServing('echo');
  const address = await listening(server);
  const clients = [
    new ServingClient(address, { config }),
    new ServingClient(address),
    new InferenceClient(address),
  ];
  defer(() => clients.forEach((client) => client.close()));
  const [serving, unchecked, triton] = clients;
  const [{ outputs: a }, { outputs: b }] = await Promise.all([
    serving.predict({ x: row(1, 2), text: 'a' }),
    triton.infer('echo', { x: row(3, 4), text: 'b' }),
  ]);
  assert.deepEqual(
    [batches, [...a.get('x').data], a.get('text').data, [...b.get('x').data], b.get('text').texts()],
    [[[2, 2]], [1, 2], ['a'], [3, 4], ['b']],
  );
  await assert.rejects(unchecked.predict({ x: row(1), text: 'a' }), /input "x" .*must be float32 \[-1, 2\]/);
});

test("a dtype that Serving's clients lack is refused at once", () => {
  const tensors = { x: { dtype: 'uint32', shape: [1] } };
  const server = new InferenceServer().addModel('echo', {
    inputs: tensors,
    outputs: tensors,
    run: (inputs) => inputs,
  });
  assert.throws(() => server.addServing('echo'), failure('UNSUPPORTED', /input "x" is "uint32"/));
});

test.run();
