import assert from 'node:assert/strict';
import { randomFillSync } from 'node:crypto';
import { join } from 'node:path';
import { Tensor } from 'tensorwire';
import { writeTensors } from 'tensorwire/files';
import { scratchFolder, test } from '../support/harness.js';
import { run } from '../support/processes.js';

test('the example moves a model through threads that share one port', async () => {
  const path = join(scratchFolder(), 'model.safetensors');
  const random = (array) => Tensor.wrap(randomFillSync(array));
  await writeTensors(path, {
    odd: random(new Uint8Array(7)),
    large: random(new Int32Array(7_000_001)),
    last: random(new BigInt64Array(3)),
  });
  const { code, stdout, stderr } = await run(process.execPath, [
    'examples/several-cores/transfer.js',
    path,
    '2',
  ]);
  assert.deepEqual(
    [code, stdout, stderr],
    [0, '3 of 3 tensors arrived whole, through 2 threads at each end\n', ''],
  );
});

test.run();
