// Holds native/cuda/api.h to NVIDIA's cuda.h, which the nvidia-cuda-runtime-cu12 wheel has.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder, test, testUnless } from '../support/harness.js';
import { run } from '../support/processes.js';

const python = process.env.TENSORWIRE_PYTHON;
const withHeader = testUnless(!python && 'TENSORWIRE_PYTHON is not set');

async function compileAgainst(folder) {
  const found = await run(python, [
    '-c',
    'import nvidia.cuda_runtime as wheel; print(list(wheel.__path__)[0])',
  ]);
  assert.equal(found.code, 0, found.stderr);
  const include = join(found.stdout.trim(), 'include');
  return run('c++', [
    '-std=c++20',
    '-fsyntax-only',
    '-isystem',
    include,
    '-I',
    folder,
    'test/native/cuda_api_test.cc',
  ]);
}

withHeader("every signature, constant and symbol that we declare is NVIDIA's", async () => {
  const { code, stderr } = await compileAgainst('native');
  assert.equal(code, 0, stderr);
});

withHeader('that check fails for a wrong one of each', async () => {
  const folder = scratchFolder();
  mkdirSync(join(folder, 'cuda'));
  const faults = [
    ['"cuMemAlloc_v2"', '"cuMemAlloc"', /failed: cuMemAlloc/],
    ['"cuMemFreeHost", (void*)', '"cuMemFreeHost", (void**)', /failed: cuMemFreeHost/],
    ['CU_EVENT_DISABLE_TIMING, 2', 'CU_EVENT_DISABLE_TIMING, 4', /failed: CU_EVENT_DISABLE_TIMING/],
    ['char, 64', 'char, 60', /failed: CUipcMemHandle/],
  ];
  for (const [right, wrong, complaint] of faults) {
    writeFileSync(
      join(folder, 'cuda/api.h'),
      readFileSync('native/cuda/api.h', 'utf8').replace(right, wrong),
    );
    assert.match((await compileAgainst(folder)).stderr, complaint);
  }
});

test.run();
