// Holds what docs/tensors.md says of onnxruntime-node to the real one, which `npm run interop` installs in the example.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { Tensor } from 'tensorwire';
import { kept, test, testUnless } from '../support/harness.js';
import { seeded } from '../support/random.js';
import { identityModel, ONNX_TYPES } from './triton/onnx-models.js';
import { ONNXRUNTIME } from './triton/environment.js';

const missing = !existsSync(ONNXRUNTIME) && 'run "npm install" in examples/serve-onnx';
const ort = missing || (await import(ONNXRUNTIME));
const onnxTest = testUnless(missing);
const random = seeded(18);

function filled(tensor) {
  const bytes = random.bytes(tensor.byteLength);
  tensor.bytes.set(tensor.dtype === 'bool' ? bytes.map((byte) => byte & 1) : bytes);
  return kept(tensor);
}

function samplesOf(dtype) {
  const pooled = filled(Tensor.zeros(dtype, [4, 8192]));
  return [
    ...[[], [0, 3], [2, 3]].map((shape) => filled(Tensor.zeros(dtype, shape))),
    pooled,
    Tensor.wrap(pooled.bytes.subarray(pooled.byteLength / 4), [3, 8192], { dtype }),
    filled(Tensor.zeros(dtype, [2, 8192], { shared: process.platform === 'linux' })),
  ];
}

for (const dtype of [...Object.keys(ONNX_TYPES).filter((type) => type !== 'string'), 'size_t']) {
  onnxTest(`${dtype} goes into a session as it is, and its result is ours with no copy`, async () => {
    const type = dtype === 'size_t' ? 'uint64' : dtype;
    const session = await ort.InferenceSession.create(identityModel({ x: [type] }));
    for (const x of samplesOf(dtype)) {
      const { x_out: result } = await session.run({ x });
      const back = Tensor.from(result);
      assert.ok(back.equals(Tensor.wrap(x.bytes, x.shape, { dtype: type })), String(x));
      assert.equal(back.bytes.buffer, result.data.buffer);
    }
    await session.release();
  });
}

onnxTest("a session writes into our memory through onnxruntime's own class", async () => {
  const session = await ort.InferenceSession.create(identityModel({ x: ['float32'] }));
  const [x, into] = [filled(Tensor.zeros('float32', [2, 8192])), kept(Tensor.zeros('float32', [2, 8192]))];
  await session.run({ x }, { x_out: new ort.Tensor(into.type, into.data, into.dims) });
  assert.ok(into.equals(x));
  await session.release();
});

test.run();
