import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { Tensor } from 'tensorwire';
import { writeTensors } from 'tensorwire/files';
import { fails, scratch, served, succeeds } from '../support/commands.js';
import { kept, scratchFolder, test, testUnless } from '../support/harness.js';
import { assertModelIn, generateModel, measured } from '../support/large-model.js';
import { clientOf, serverWithClient } from '../support/network.js';
import { cli } from '../support/processes.js';
import { loadSafetensors } from '../support/safetensors.js';
import { filled, MiB, random, storePair } from '../support/store.js';

async function saved(tensors, metadata) {
  const path = scratch();
  await writeTensors(path, tensors, { metadata });
  return path;
}

async function namesFrom(...args) {
  const out = scratch();
  await succeeds(['get', ...args, '-o', out], /^fetched/);
  return Object.keys(loadSafetensors(out)).sort();
}

test('a float16 model over the frame limit goes there and back byte for byte, with no flag and no name', async () => {
  const { address } = await served();
  const half = Tensor.wrap(random(70 * MiB).bytes, [35, MiB], { dtype: 'float16' });
  const [path, out] = [
    await saved({ half, ids: Tensor.wrap(Uint32Array.of(1)) }, { format: 'pt' }),
    scratch(),
  ];
  await succeeds(['send', address, path], /^sent 2 tensors, 70.0 MiB, as version 1 of "default"/);
  await succeeds(['get', address, '-o', out], /^fetched 2 tensors, 70.0 MiB, of version 1 of "default"/);
  assert.ok(readFileSync(out).equals(readFileSync(path)));
});

testUnless(process.env.LD_PRELOAD && 'a sanitizer keeps memory of its own')(
  'a sharded model is streamed both ways, in less memory than one of its tensors',
  async () => {
    const { address } = await served();
    const [model, fetched] = [scratchFolder(), scratchFolder()];
    const digests = generateModel(model, [[320], [1, 30, 2]]);
    for (const args of [
      ['send', address, model],
      ['get', address, '-o', fetched],
      ['demo', model],
    ]) {
      const { peakMiB } = await measured(...args);
      assert.ok(peakMiB < 300, `${args[0]} took ${peakMiB} MiB`);
    }
    await assertModelIn(fetched, digests);
  },
);

test("with no --model, files add up to Fluid's variables; with one, each is a whole version", async () => {
  const { address } = await served('--keep', '3');
  const [a, b] = [
    await saved({ a: filled(1, 1) }),
    await saved({ 'b.0': filled(1, 2), 'b.1': filled(1, 3) }),
  ];
  for (const flags of [[], ['--model', 'm']])
    for (const path of [a, b]) await succeeds(['send', address, path, ...flags], /^sent/);
  await clientOf(address).send('c', Tensor.wrap(Float32Array.of(4)));
  assert.ok(kept(await clientOf(address).get('a')).equals(filled(1, 1)));
  assert.deepEqual(await namesFrom(address), ['a', 'b.0', 'b.1', 'c']);
  assert.deepEqual(await namesFrom(address, 'b.*', 'c'), ['b.0', 'b.1', 'c']);
  assert.deepEqual(await namesFrom(address, '--model', 'm'), ['b.0', 'b.1']);
  assert.deepEqual(await namesFrom(address, '--model', 'm', '--version', '1', '--checksum'), ['a']);
  const merge = ['send', address, a, '--model', 'm', '--merge', '--expect-version'];
  await fails(1, [...merge, '1'], /--expect-version is 1; "m" is at version 2/);
  await succeeds([...merge, '2'], /version 3/);
  assert.deepEqual(await namesFrom(address, '--model', 'm'), ['a', 'b.0', 'b.1']);
});

test("ls and rm, in which a peer's names stay text", async () => {
  const { address, client } = await storePair({ keep: 2 });
  await succeeds(['ls', address], /^$/);
  const odd = 'x\x1b[2J';
  for (const model of ['m', 'm', odd])
    await client.push(model, { w: filled(2048, 0), [odd]: filled(0, 0) }, { metadata: { [odd]: odd } });
  await succeeds(
    ['ls', address],
    /^m +version 1 +2 tensors +2.0 KiB +20.*\nm +version 2.*\nx\\u001b\[2J +version 1/,
  );
  await succeeds(
    ['ls', address, '--model', 'm'],
    /^m +version 2.*\n +metadata "x\\u001b.*\n +w +uint8 \[2048\] +2.0 KiB\n +x\\u001b/,
  );
  const { metadata, tensors } = JSON.parse(
    (await cli(['ls', address, 'w', '--model', odd, '--json'])).stdout,
  );
  assert.deepEqual(metadata, { [odd]: odd });
  assert.deepEqual(tensors, [{ name: 'w', dtype: 'uint8', shape: [2048], lod: [], byteLength: 2048 }]);
  await succeeds(['rm', address, '--model', 'm', '--version', '1'], /^deleted version 1 of "m"/);
  await succeeds(['rm', address, '--model', odd], /^deleted "x\\u001b/);
  await fails(1, ['rm', address, '--model', odd], /there is no model "x\\u001b/);
  const listed = JSON.parse((await cli(['ls', address, '--json'])).stdout);
  assert.deepEqual(
    listed.map(({ model, version }) => [model, version]),
    [['m', 2]],
  );
});

test('a server with no store gets variables, beside one that has a store, and says what it cannot do', async () => {
  const w = Tensor.wrap(Float32Array.of(1));
  const [store, fluid] = [await storePair(), await serverWithClient()];
  const [path, out] = [await saved({ w }), scratch()];
  const both = `list://${fluid.address},${store.address}`;
  await succeeds(
    ['send', both, path],
    /to each of 2 servers.*\n.* as version 1 of "default"\n.* as variables\n$/,
  );
  assert.ok(kept(fluid.server.store.get('w')).equals(w));
  await succeeds(['get', both, 'w', '-o', scratch()], new RegExp(`from ${fluid.address}`));
  await succeeds(['get', both, '-o', scratch()], new RegExp(`from ${store.address}`));
  await fails(
    1,
    ['send', both, path, '--model', 'm'],
    /missed 1 of 2.*no model store.* has it as version 1 of "m"/,
  );
  for (const args of [
    ['get', '-o', out],
    ['get', 'w', '--model', 'm', '-o', out],
    ['ls'],
    ['rm', '--model', 'm'],
  ])
    await fails(1, args.toSpliced(1, 0, fluid.address), /has no model store/);
  assert.ok(!existsSync(out));
});

test('a send that does not fit changes nothing, and names the flag', async () => {
  const { address } = await served('--max-store-size', '1MiB');
  await succeeds(['send', address, await saved({ a: filled(1, 1) })], /^sent/);
  await fails(
    1,
    ['send', address, await saved({ a: filled(2, 2), b: filled(MiB, 2) })],
    /\(--max-store-size\)/,
  );
  assert.ok(kept(await clientOf(address).get('a')).equals(filled(1, 1)));
});

test.run();
