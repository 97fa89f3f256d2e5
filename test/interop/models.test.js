// Real models, bit for bit. TENSORWIRE_MODELS lists their safetensors files, separated as in PATH.
import assert from 'node:assert/strict';
import { delimiter, join } from 'node:path';
import { Tensor } from 'tensorwire';
import { defer, scratchFolder, test, testUnless } from '../support/harness.js';
import { cli, startCliServer } from '../support/processes.js';
import { loadSafetensors } from '../support/safetensors.js';
import { brpcPush, brpcServer, NO_BRPC } from './brpc-peer.js';

const MODELS = process.env.TENSORWIRE_MODELS?.split(delimiter).filter(Boolean) ?? [];
const DTYPE_OF = { F32: 'float32', F16: 'float16', I64: 'int64' };

async function ourServer() {
  const server = await startCliServer();
  defer(() => server.stop());
  return server.address;
}

async function assertServerHolds(address, model) {
  const out = join(scratchFolder(), 'out.safetensors');
  const { code, stderr } = await cli(['get', address, ...Object.keys(model), '-o', out]);
  assert.equal(code, 0, stderr);
  const fetched = loadSafetensors(out);
  assert.equal(Object.keys(fetched).length, Object.keys(model).length);
  for (const [name, [dtype, shape, bytes]] of Object.entries(model)) {
    assert.deepEqual(fetched[name].slice(0, 2), [dtype, shape]);
    assert.ok(bytes.equals(fetched[name][2]), name);
  }
}

async function assertRoundTrip(address, path) {
  const { code, stderr } = await cli(['send', address, path, '--any-dtype']);
  assert.equal(code, 0, stderr);
  await assertServerHolds(address, loadSafetensors(path));
}

if (MODELS.length === 0) testUnless('TENSORWIRE_MODELS lists no files')('real models go out and come back');

for (const [index, path] of MODELS.entries()) {
  const model = `model ${index + 1}`;
  test(`${model} passes through our server`, async () => assertRoundTrip(await ourServer(), path));

  test(`${model} passes through the demo with no option`, async () => {
    const { code, stdout, stderr } = await cli(['demo', path]);
    assert.equal(code, 0, stderr);
    assert.match(stdout, new RegExp(`all ${Object.keys(loadSafetensors(path)).length} tensors.*bit for bit`));
  });

  testUnless(NO_BRPC)(`${model} passes through a brpc server`, async () =>
    assertRoundTrip(await brpcServer(), path),
  );

  testUnless(NO_BRPC)(`a brpc client pushes ${model} to our server`, async () => {
    const [address, tensors] = [await ourServer(), loadSafetensors(path)];
    const wrap = ([dtype, shape, bytes]) =>
      Tensor.wrap(new Uint8Array(bytes), shape, { dtype: DTYPE_OF[dtype] });
    await brpcPush(address, new Map(Object.entries(tensors).map(([name, tensor]) => [name, wrap(tensor)])));
    await assertServerHolds(address, tensors);
  });
}

test.run();
