// Bundles a user's programs with the commands that docs/install.md gives, for Node and for a browser.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from 'uvu';
import { hasCommand, installed, root } from '../../scripts/tools.js';
import { emptyProject, EXERCISED, projectWithTarball, succeed } from './project.js';

const { project } = await projectWithTarball();
const NPZ = join(root, 'test/fixtures/files/npz-string-member/data.npz');
const DOCS = readFileSync(join(root, 'docs/install.md'), 'utf8').replaceAll('\\\n', '');

/** Runs the page's command that writes `output`, on another input, and returns the bundle's path. */
async function bundle(input, output, more = '') {
  const [, flags] = new RegExp(`^npx esbuild \\S+ (.*--outfile=out/${output}.*)$`, 'm').exec(DOCS);
  await succeed(project, ['sh', '-c', `"$0" ${input} ${flags} ${more}`, installed('esbuild')]);
  return join(project, 'out', output);
}

/** A folder that has the bundle alone, with no node_modules and no .proto file. */
function deployed(file) {
  const folder = emptyProject();
  const copy = join(folder, file.split('/').at(-1));
  copyFileSync(file, copy);
  return { folder, run: () => succeed(folder, [process.execPath, copy, NPZ]) };
}

await succeed(project, 'npx --no -- tensorwire types model.proto --embed -o model.mts'.split(' '));

const WORKING = { ...EXERCISED, oneCopy: true };
const EXTRAS = '2\nserved\nfrom a worker\n1\n';

for (const output of ['app.cjs', 'app.mjs']) {
  const runHere = (file) => succeed(project, [process.execPath, file, NPZ]);

  test(`${output} finds the installed package`, async () => {
    assert.deepEqual(JSON.parse(await runHere(await bundle('program.mts', output))), WORKING);
    assert.equal(await runHere(await bundle('extras.mjs', output)), EXTRAS);
  });

  test(`${output} runs with the package marked external`, async () => {
    const file = await bundle('program.mts', output, '--external:tensorwire');
    assert.ok(readFileSync(file).length < 20_000);
    assert.deepEqual(JSON.parse(await runHere(file)), WORKING);
  });

  test(`${output} runs with only the prebuilt addons beside it`, async () => {
    const { folder, run } = deployed(await bundle('program.mts', output));
    cpSync(join(project, 'node_modules/tensorwire/prebuilds'), join(folder, 'prebuilds'), {
      recursive: true,
    });
    assert.deepEqual(JSON.parse(await run()), WORKING);
  });

  test(`${output} with nothing beside it says what it lacks`, async () => {
    const { folder, run } = deployed(await bundle('extras.mjs', output));
    const [npz, served, worker, shared] = (await run()).split('\n');
    assert.deepEqual([npz, served], ['2', 'served']);
    assert.match(worker, /needs tensorwire \S+ to be installed where the bundle runs/);
    assert.ok(
      shared.includes(`copy the "prebuilds" folder of the tensorwire package into ${folder}`),
      shared,
    );
  });
}

test('an ES module with no banner lacks only .npz', async () => {
  const file = await bundle('extras.mjs', 'app.mjs', '--banner:js=');
  const [npz, ...rest] = (await succeed(project, [process.execPath, file, NPZ])).split('\n');
  assert.match(npz, /require/);
  assert.deepEqual(rest, EXTRAS.split('\n').slice(1));
});

/** Opens a page that runs `script`, and returns the JSON that it posts. */
async function inChromium(script, files) {
  let report;
  const reported = new Promise((resolve) => (report = resolve));
  const page = `<!doctype html><meta charset="utf-8"><script type="module">
    const post = (result) => fetch('/', { method: 'POST', body: JSON.stringify(result) });
    (async () => { ${script} })().then(post, (error) => post({ error: error.stack }));
  </script>`;
  const server = createServer(async (request, response) => {
    if (request.method === 'POST') report(await text(request));
    const type = request.url.endsWith('.js') ? 'text/javascript' : 'text/html';
    response.setHeader('content-type', type).end(files[request.url] ?? page);
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const flags = [
    ...['headless', 'no-first-run', `user-data-dir=${emptyProject()}`],
    ...['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map((part) => `disable-${part}`),
    // It does not start as root with one.
    ...(process.getuid() === 0 ? ['no-sandbox'] : []),
  ].map((flag) => `--${flag}`);
  const browser = spawn('chromium', [...flags, `http://127.0.0.1:${server.address().port}/`], {
    stdio: ['ignore', 'ignore', 'pipe'],
    timeout: 600_000,
  });
  const log = text(browser.stderr);
  try {
    return JSON.parse(await Promise.race([reported, log.then((said) => JSON.stringify({ error: said }))]));
  } finally {
    browser.kill();
    await log;
    server.close().closeAllConnections();
  }
}

const browserTest = hasCommand('chromium')
  ? test
  : (name) => console.log(`skipped: ${name} (chromium is not on the PATH)`);

browserTest('in Chromium, tensors, codecs and safetensors give the bytes that they do in Node', async () => {
  const path = join(root, 'test/fixtures/files/safetensors-metadata/model.safetensors');
  const model = readFileSync(path);
  const { error, lacking, ...found } = await inChromium(
    "return (await import('/page.js')).look(await (await fetch('/model')).arrayBuffer());",
    { '/page.js': readFileSync(await bundle('page.mjs', 'page.js')), '/model': model },
  );
  assert.equal(error, undefined);
  assert.deepEqual(lacking, [0, 'UNSUPPORTED', 'UNSUPPORTED']);
  assert.equal(found.file, model.toString('hex'));
  assert.deepEqual([found.decoded, found.line, found.damaged], [['权重', true, '3,1'], 'c3a9', 'BAD_FILE']);

  writeFileSync(
    join(project, 'look.mjs'),
    `import { readFileSync } from 'node:fs';
    import { look } from './page.mjs';
    console.log(JSON.stringify({ ...look(readFileSync(process.argv[2])), lacking: undefined }));`,
  );
  assert.deepEqual(found, JSON.parse(await succeed(project, [process.execPath, 'look.mjs', path])));
});

test.run();
