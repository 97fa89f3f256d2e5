// Inference on the double of the CUDA driver.
import assert from 'node:assert/strict';
import { InferenceServer } from 'tensorwire/inference';
import { loadDouble } from '../device/double.js';
import { listening } from '../support/rpc.js';
import { floats, VECTOR } from './models.js';
import { clientOf, test } from './support.js';

loadDouble();

const device = 'cuda:0';

test('a model is batched on the device, and its strings stay on the host', async () => {
  const signature = { x: VECTOR, text: { dtype: 'bytes', shape: [-1] } };
  const batches = [];
  const server = new InferenceServer({ device }).addModel('same', {
    inputs: signature,
    outputs: signature,
    batching: { maxBatchSize: 2, maxWaitMs: 60_000 },
    run: (inputs) => (batches.push(`${inputs.x.device} ${inputs.x.size}`), inputs),
  });
  const address = await listening(server);
  const call = async (protocol, index) => {
    const inputs = { x: await floats(index + 1).to(device), text: protocol };
    const { outputs } = await clientOf(address, { protocol, device }).infer('same', inputs);
    assert.equal(outputs.get('x').device, device);
    assert.ok((await outputs.get('x').to('cpu')).equals(floats(index + 1)));
    assert.deepEqual(outputs.get('text').texts(), [protocol]);
  };
  await Promise.all(['h2:grpc', 'http'].map(call));
  assert.deepEqual(batches, [`${device} 2`]);
});

test.run();
