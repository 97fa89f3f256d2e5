// A user's tests of their own program, under the test runners that load modules in their own ways.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import { condaEnvironment } from '../../scripts/conda.js';
import { entries, hasCommand } from '../../scripts/tools.js';
import { EXERCISED, projectWithTarball, succeed } from './project.js';

const { project } = await projectWithTarball(['jest@30.5.2', 'vitest@4.1.12', 'fast-check@4']);

const ENTRIES = JSON.stringify([...entries().keys()]);
const WORKS = `
  test('it works', async () => {
    expect(await exercise({ tensorwire, rpc, files }, 'model.proto')).toEqual(${JSON.stringify(EXERCISED)});
  }, 600_000);`;

const COMMONJS = `
  const exercise = require('./exercise.cjs');
  const [tensorwire, rpc, files] = [require('tensorwire'), require('tensorwire/rpc'), require('tensorwire/files')];
  ${WORKS}
  test('every entry loads', () => {
    for (const entry of ${ENTRIES}) expect(Object.keys(require(entry))).not.toEqual([]);
  });
  test('a second copy leaves the first its notices', async () => {
    const buffer = new tensorwire.IOBuf();
    const released = new Promise((resolve) => buffer.appendRef(new Uint8Array(1), resolve));
    jest.isolateModules(() => new (require('tensorwire').IOBuf)().appendCopy('x').dispose());
    buffer.dispose();
    await released;
  }, 60_000);`;

const MODULE = `
  import { createRequire } from 'node:module';
  import vm from 'node:vm';
  import * as tensorwire from 'tensorwire';
  import * as files from 'tensorwire/files';
  import * as rpc from 'tensorwire/rpc';
  import exercise from './exercise.cjs';
  ${WORKS}
  test('require() and import never give two copies', () => {
    const require = createRequire(import.meta.url);
    // This is what Jest needs of Node to require() an ES module.
    if (process.env.JEST_WORKER_ID && !vm.SourceTextModule.prototype.hasAsyncGraph)
      return void expect(() => require('tensorwire')).toThrow(/would give two copies/);
    expect(require('tensorwire').Tensor).toBe(tensorwire.Tensor);
    expect(require('tensorwire/rpc').Channel).toBe(rpc.Channel);
  });`;

writeFileSync(join(project, 'commonjs.test.js'), COMMONJS);
writeFileSync(join(project, 'module.test.mjs'), MODULE);

async function assertPasses(count, command) {
  const { numPassedTests, numTotalTests } = JSON.parse(await succeed(project, command));
  assert.deepEqual([numPassedTests, numTotalTests], [count, count]);
}

const JEST = ['node_modules/jest/bin/jest.js', '--json'];
const nodes = { 'this Node': process.execPath };
if (hasCommand('micromamba')) nodes['the newest Node'] = join(condaEnvironment('newest-node'), 'bin/node');
else console.log('skipped: Jest on the newest Node (there is no micromamba to install it)');

for (const [name, node] of Object.entries(nodes)) {
  test(`Jest with no configuration, on ${name}`, () => assertPasses(3, [node, ...JEST, 'commonjs.test']));
  test(`Jest with ES modules, on ${name}`, () =>
    assertPasses(2, [node, '--experimental-vm-modules', ...JEST, 'module.test']));
}

test('Vitest', () =>
  assertPasses(2, ['npx', '--no', '--', 'vitest', 'run', '--globals', '--reporter=json', 'module.test']));

test.run();
