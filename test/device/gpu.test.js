import assert from 'node:assert/strict';
import { listGpus } from 'tensorwire';
import { test, testUnless } from '../support/harness.js';
import { run } from '../support/processes.js';
import { gpuSuite } from './gpu-suite.js';
import { deviceSuite } from './suite.js';

if (listGpus().length === 0) {
  testUnless('this machine has no GPU')('the device suite on a real GPU');
} else {
  deviceSuite('cuda:0', test);
  gpuSuite(test);
  const python = process.env.TENSORWIRE_PYTHON ?? 'python3';
  const probe = 'import importlib.util as u; assert u.find_spec("torch") or u.find_spec("cupy")';
  const found = await run(python, ['-c', probe]).catch(() => undefined);
  testUnless(found?.code !== 0 && `${python} has neither PyTorch nor CuPy`)('the IPC example', async () => {
    const { stdout, stderr } = await run(process.execPath, ['examples/cuda-ipc/give.js', python]);
    assert.equal(stdout, 'shape [2, 3], sum 21.0\n', stderr);
  });
}

test.run();
