import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { readTensors, writeTensors } from 'tensorwire/files';
import { sha256 } from '../support/commands.js';
import { failure, kept, scratchFolder, test, testUnless } from '../support/harness.js';
import { run } from '../support/processes.js';

const python = process.env.TENSORWIRE_PYTHON;
const withPython = testUnless(
  !python && 'TENSORWIRE_PYTHON does not name a Python with NumPy and safetensors',
);

async function peer(...args) {
  const { code, stdout, stderr } = await run(python, [join(import.meta.dirname, 'numpy_files.py'), ...args]);
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

withPython(
  'what NumPy and safetensors write reads correctly, and what we write of it reads back there',
  async () => {
    const [theirs, ours] = [scratchFolder(), scratchFolder()];
    const files = await peer('write', theirs);
    assert.equal(Object.keys(files).length, 65);
    const expected = {};
    for (const [file, arrays] of Object.entries(files)) {
      const tensors = await readTensors(join(theirs, file));
      const found = [...tensors].map(([name, tensor]) => [
        name,
        [kept(tensor).dtype, tensor.shape, sha256(tensor.bytes)],
      ]);
      assert.deepEqual(Object.fromEntries(found), arrays, file);
      const copy = file.replace('.npz', '.safetensors');
      await writeTensors(join(ours, copy), tensors);
      expected[copy] = arrays;
    }
    assert.deepEqual(await peer('read', ...readdirSync(ours).map((file) => join(ours, file))), expected);
  },
);

withPython('pickles and arrays that are no tensors are refused, with what to do', async () => {
  const folder = scratchFolder();
  await peer('write', folder);
  const refusals = {
    'object.npy': /object array.*pickle.*never loaded.*allow_pickle/,
    'object.npz': /member "x.npy".*object array/,
    'text.npy': /its dtype is "<U1"/,
    'structured.npy': /each field of a structured array/,
    'model.pdparams': /pickle.*paddle\.load/,
    'model.bin': /pickle.*torch\.load/,
    'old.pt': /pickle.*torch\.load/,
  };
  for (const [file, text] of Object.entries(refusals)) {
    await assert.rejects(readTensors(join(folder, 'refused', file)), failure('UNSUPPORTED', text));
  }
});

test.run();
