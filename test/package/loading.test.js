// What importing the package loads, and what it says when the addon cannot be loaded.
import assert from 'node:assert/strict';
import {
  copyFileSync,
  cpSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { Tensor } from 'tensorwire';
import { writeTensors } from 'tensorwire/files';
import { VERSION } from '../../dist/core/package.js';
import { entries, root } from '../../scripts/tools.js';
import { scratchFolder, test } from '../support/harness.js';
import { run, runModule } from '../support/processes.js';

/** The URL of every module that importing `entry` resolves, Node's own included. */
async function loadedBy(entry) {
  const log = join(scratchFolder(), 'resolved');
  const hooks = `
    import { appendFileSync } from 'node:fs';
    export async function resolve(specifier, context, next) {
      const result = await next(specifier, context);
      appendFileSync(${JSON.stringify(log)}, result.url + '\\n');
      return result;
    }`;
  const { code, stderr } = await runModule(`
    import { register } from 'node:module';
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hooks)}`)});
    await import('${entry}');`);
  assert.equal(code, 0, stderr);
  return readFileSync(log, 'utf8').trim().split('\n');
}

const NETWORKING =
  /\/dist\/(rpc|transport|tools|services\/(?!paddle\/codec))|^node:(net|tls|http|dns)|\/dist\/schema\/parser\//;

for (const entry of [
  'tensorwire',
  'tensorwire/codec',
  'tensorwire/wire',
  'tensorwire/files',
  'tensorwire/cuda',
]) {
  test(`${entry} loads no client and no server`, async () => {
    const loaded = await loadedBy(entry);
    assert.ok(loaded.some((url) => url.endsWith('/dist/core/buffer/load-addon.js')));
    assert.deepEqual(
      loaded.filter((url) => NETWORKING.test(url)),
      [],
    );
  });
}

test('tensorwire/paddle does load them', async () => {
  assert.ok((await loadedBy('tensorwire/paddle')).some((url) => NETWORKING.test(url)));
});

test('require() gives the very exports that import does, for every entry', async () => {
  const { code, stderr } = await runModule(`
    import assert from 'node:assert/strict';
    import { createRequire } from 'node:module';
    for (const entry of ${JSON.stringify([...entries().keys()])}) {
      const required = { ...createRequire(import.meta.url)(entry) };
      assert.notDeepEqual(required, {});
      assert.deepEqual(required, { ...(await import(entry)) });
    }`);
  assert.equal(code, 0, stderr);
});

test('importing every entry loads no addon, and the first IOBuf loads ours', async () => {
  const { stdout, stderr } = await runModule(`
    const addons = () => process.report.getReport().sharedObjects.filter((file) => file.endsWith('.node'));
    for (const entry of ${JSON.stringify([...entries().keys()])}) await import(entry);
    const before = addons().length;
    new (await import('tensorwire')).IOBuf().appendCopy('x');
    console.log(before, addons().length);`);
  assert.equal(stdout, '0 1\n', stderr);
});

test('under --no-addons there is no GPU, and whatever needs the addon says so', async () => {
  const { code, stderr } = await runModule(
    `import assert from 'node:assert/strict';
    import { listGpus, Tensor } from 'tensorwire';
    import { VariableClient, VariableServer } from 'tensorwire/paddle';
    const message = /cannot load the native addon \\(Node forbids addons\\); to use .*--no-addons/;
    const missing = (code) => ({ name: 'TensorwireError', code, message });
    assert.deepEqual(listGpus(), []);
    assert.throws(() => Tensor.zeros('int8', [1], { device: 'cuda:0' }), missing('DEVICE'));
    assert.throws(() => Tensor.zeros('int8', [1], { pinned: true }), missing('DEVICE'));
    assert.throws(() => Tensor.zeros('int8', [1], { shared: true }), missing('UNSUPPORTED'));
    const address = 'shm://absent-${process.pid}';
    await assert.rejects(new VariableServer().listen({ address }), missing('UNSUPPORTED'));
    await assert.rejects(new VariableClient(address).get('w'), missing('UNSUPPORTED'));`,
    ['--no-addons'],
  );
  assert.equal(code, 0, stderr);
});

const PREBUILT = `prebuilds/${process.platform}-${process.arch}/tensorwire.node`;
const BUILT = 'build/Release/tensorwire.node';

/** A copy of the package with a good addon at each of `good`, and a file that is no addon at each of `bad`. */
function packageWith({ good = [], bad = [], parts = ['package.json', 'bin', 'dist', 'proto'] }) {
  const folder = realpathSync(scratchFolder());
  for (const part of parts) cpSync(join(root, part), join(folder, part), { recursive: true });
  symlinkSync(join(root, 'node_modules'), join(folder, 'node_modules'));
  for (const file of [...good, ...bad]) mkdirSync(dirname(join(folder, file)), { recursive: true });
  for (const file of good) copyFileSync(join(root, BUILT), join(folder, file));
  for (const file of bad) writeFileSync(join(folder, file), 'not an addon'.repeat(10));
  const node = (args, addon = '') =>
    run(process.execPath, args, { cwd: folder, env: { ...process.env, TENSORWIRE_ADDON: addon } });
  const source =
    "import('tensorwire').then(({ Tensor }) => Tensor.zeros('int8', [1], { shared: true }))" +
    ".then(() => 'loaded', (e) => `${e.name} ${e.code}: ${e.message}`).then(console.log)";
  return {
    folder,
    load: async (addon) => (await node(['--eval', source], addon)).stdout.trim(),
    cli: (...words) => node(['bin/tensorwire.js', ...words]),
  };
}

test('a prebuilt addon is loaded, and a build of your own stands in for one that fails', async () => {
  assert.equal(await packageWith({ good: [PREBUILT] }).load(), 'loaded');
  assert.equal(await packageWith({ good: [BUILT], bad: [PREBUILT] }).load(), 'loaded');
});

test('with no addon for this platform, the library and the command say where to build one', async () => {
  const { folder, load, cli } = packageWith({});
  const advice = `(there is none for ${process.platform}-${process.arch}); run "npm run build" in ${folder}, `;
  const thrown = await load();
  assert.ok(thrown.startsWith(`TensorwireError UNSUPPORTED: cannot load the native addon ${advice}`), thrown);
  const { code, stderr } = await cli('serve', '--listen', `shm://absent-${process.pid}`);
  assert.equal(code, 1);
  assert.ok(stderr.includes(advice), stderr);
  assert.equal(stderr.trim().split('\n').length, 1);
});

test('the command writes and reads a frame with an addon that is missing or broken', async () => {
  for (const { folder, cli } of [packageWith({}), packageWith({ bad: [PREBUILT] })]) {
    const [file, frame] = [join(folder, 'w.npy'), join(folder, 'frame')];
    await writeTensors(file, { w: Tensor.wrap(Int32Array.of(7, 8)) });
    const encoded = await cli('encode', file, '-o', frame);
    assert.equal(encoded.code, 0, encoded.stderr);
    assert.match((await cli('decode', frame)).stdout, /int32 \[2\].*\[7, 8\]/s);
  }
});

test("an addon that the system refuses is reported with the system's reason", async () => {
  const { folder, load } = packageWith({ bad: [PREBUILT] });
  const thrown = await load();
  assert.ok(thrown.includes(join(folder, PREBUILT)), thrown);
  assert.match(thrown, /; run "npm run build" in /);
});

test('TENSORWIRE_ADDON names the addon, and nothing stands in for it', async () => {
  assert.equal(await packageWith({}).load(join(root, BUILT)), 'loaded');
  assert.match(
    await packageWith({ good: [BUILT] }).load('absent.node'),
    /absent\.node.*unset TENSORWIRE_ADDON$/,
  );
});

test('the version in the code is that of package.json', () => {
  assert.equal(VERSION, JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).version);
});

test('a copy that was never compiled says how to install', async () => {
  const { code, stderr } = await packageWith({ parts: ['package.json', 'bin'] }).cli('--help');
  assert.equal(code, 1);
  assert.match(stderr, /^tensorwire: this copy is not built; .*npm pack.*\n$/);
});

test.run();
