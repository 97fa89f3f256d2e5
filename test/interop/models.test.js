// Real models, bit for bit. TENSORWIRE_MODELS lists their safetensors files, separated as in PATH.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { Tensor } from 'tensorwire';
import { succeeds } from '../support/commands.js';
import { defer, scratchFolder, test, testUnless } from '../support/harness.js';
import { cli, startCliServer } from '../support/processes.js';
import { loadSafetensors } from '../support/safetensors.js';
import { brpcPush, brpcServer, NO_BRPC } from './brpc-peer.js';

const MODELS = process.env.TENSORWIRE_MODELS?.split(delimiter).filter(Boolean) ?? [];
const DTYPE_OF = { F32: 'float32', F16: 'float16', I64: 'int64' };

/** Fluid sends each tensor in one call, and GPT-2's largest is 147 MiB. */
const [RAISED, BRPC_RAISED] = [`--max-body-size=${1 << 28}`, `--max_body_size=${1 << 28}`];

async function ourServer(...flags) {
  const server = await startCliServer(...flags);
  defer(() => server.stop());
  return server.address;
}

/** Returns the file that it fetched. */
async function assertServerHolds(address, model, ...words) {
  const out = join(scratchFolder(), 'out.safetensors');
  const { code, stderr } = await cli(['get', address, '-o', out, ...words]);
  assert.equal(code, 0, stderr);
  const fetched = loadSafetensors(out);
  assert.equal(Object.keys(fetched).length, Object.keys(model).length);
  for (const [name, [dtype, shape, bytes]] of Object.entries(model)) {
    assert.deepEqual(fetched[name].slice(0, 2), [dtype, shape]);
    assert.ok(bytes.equals(fetched[name][2]), name);
  }
  return out;
}

function metadataOf(path) {
  const file = readFileSync(path);
  return JSON.parse(file.subarray(8, 8 + file.readUInt32LE())).__metadata__;
}

if (MODELS.length === 0) testUnless('TENSORWIRE_MODELS lists no files')('real models go out and come back');

for (const [index, path] of MODELS.entries()) {
  const model = `model ${index + 1}`;
  test(`${model} passes through our server with its metadata, with no flag and no name`, async () => {
    const address = await ourServer();
    await succeeds(['send', address, path], /^sent/);
    assert.deepEqual(metadataOf(await assertServerHolds(address, loadSafetensors(path))), metadataOf(path));
  });

  test(`${model} passes through the demo with no option`, async () => {
    const { code, stdout, stderr } = await cli(['demo', path]);
    assert.equal(code, 0, stderr);
    assert.match(stdout, new RegExp(`all ${Object.keys(loadSafetensors(path)).length} tensors.*bit for bit`));
  });

  testUnless(NO_BRPC)(`${model} passes through a brpc server`, async () => {
    const [address, tensors] = [await brpcServer(BRPC_RAISED), loadSafetensors(path)];
    await succeeds(['send', address, path, '--any-dtype', RAISED], /as variables/);
    await assertServerHolds(address, tensors, RAISED, ...Object.keys(tensors));
  });

  testUnless(NO_BRPC)(`a brpc client pushes ${model} to our server`, async () => {
    const [address, tensors] = [await ourServer(RAISED), loadSafetensors(path)];
    const wrap = ([dtype, shape, bytes]) =>
      Tensor.wrap(new Uint8Array(bytes), shape, { dtype: DTYPE_OF[dtype] });
    await brpcPush(
      address,
      new Map(Object.entries(tensors).map(([name, tensor]) => [name, wrap(tensor)])),
      BRPC_RAISED,
    );
    await assertServerHolds(address, tensors);
  });
}

test.run();
