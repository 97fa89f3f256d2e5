// Reading a tensor in pieces, and writing a file from chunks.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { IOBuf, Tensor, TensorwireError } from 'tensorwire';
import { openTensorFile, writeTensors } from 'tensorwire/files';
import { safetensorsHolds, writeStreamed } from '../../dist/files/tensor-file.js';
import { defer, failure, fixturePath, hex, kept, scratchFolder, test } from '../support/harness.js';
import { everyKind, floats, pattern, RECORDED } from '../support/samples.js';

const LOD = RECORDED['fluid-lod-i64'][1];
const SEVERAL = { z: Tensor.wrap(pattern(5)), empty: floats(0), a: floats(40_000, 1), zz: floats(0) };
const specsOf = (tensors) =>
  new Map(Object.entries(tensors).map(([name, { dtype, shape, lod }]) => [name, { dtype, shape, lod }]));

async function opened(path) {
  const file = await openTensorFile(path, { onWarning() {} });
  defer(() => file.close());
  return file;
}

async function assertPieces(path) {
  const { entries } = await opened(path);
  assert.ok(entries.length > 0);
  for (const entry of entries) {
    const [whole, bytes, reader] = [kept(await entry.read()), new Uint8Array(entry.byteLength), entry.open()];
    const step = bytes.length > 1000 ? 997 : 3;
    for (let at = 0; at < bytes.length; at += step) await reader.fill(bytes.subarray(at, at + step));
    await assert.rejects(reader.fill(new Uint8Array(1)), failure('BAD_FILE', /ends after 0/));
    await reader.close();
    const tensor = whole.values ?? whole;
    assert.deepEqual([entry.kind, entry.lod, hex(bytes)], [whole.kind, tensor.lod, hex(tensor.bytes)]);
  }
}

function npyFile(dict, bytes) {
  const path = join(scratchFolder(), 'a.npy');
  const header = Buffer.from(`\x93NUMPY\x01\0${String.fromCharCode(dict.length)}\0${dict}`, 'latin1');
  writeFileSync(path, Buffer.concat([header, bytes]));
  return path;
}

test('pieces of any length make the tensor, in every format, and stop at its end', async () => {
  const folder = scratchFolder();
  await writeTensors(join(folder, 'one.safetensors'), SEVERAL);
  await writeTensors(join(folder, 'shards/'), SEVERAL, { maxShardBytes: 5 });
  for (const name of ['one.safetensors', 'shards']) await assertPieces(join(folder, name));
  for (const name of ['lod-i64.tensor', 'rows.tensor', 'model-3.3.pdiparams'])
    await assertPieces(fixturePath(`paddle/${name}`));
  // It has stored members and a deflated one.
  await assertPieces(join(import.meta.dirname, '../../fuzz/seeds/arrays.npz'));
  for (const [descr, order] of [
    ['<i4', 'False'],
    ['>i4', 'False'],
    ['<i4', 'True'],
  ])
    await assertPieces(
      npyFile(`{'descr': '${descr}', 'fortran_order': ${order}, 'shape': (100, 60)}`, pattern(24_000)),
    );
});

test("a reader's errors name the file", async () => {
  const path = join(scratchFolder(), 'cut.safetensors');
  await writeTensors(path, { w: floats(400) });
  const { entries } = await opened(path);
  truncateSync(path, 200);
  await assert.rejects(
    entries[0].open().fill(new Uint8Array(400)),
    failure('BAD_FILE', /cut\.safetensors: at byte 200/),
  );
});

test('chunks that ignore the tensors make the same files as the tensors do', async () => {
  for (const [name, tensors] of [
    ['a.safetensors', SEVERAL],
    ['a.npy', { a: SEVERAL.a }],
    ['a.tensor', { a: LOD }],
    ['a.pdiparams', { ...SEVERAL, lod: LOD }],
    ['/', SEVERAL],
  ]) {
    const [whole, streamed] = [scratchFolder(), scratchFolder()];
    const options = { metadata: { format: 'pt' }, maxShardBytes: 5 };
    await writeTensors(join(whole, name), tensors, options);
    await writeStreamed(join(streamed, name), specsOf(tensors), options, async function* (names) {
      const bytes = Buffer.concat(names.map((each) => tensors[each].bytes));
      for (let at = 0; at < bytes.length; at += 7001) {
        const chunk = new IOBuf().appendCopy(bytes.subarray(at, at + 7001));
        yield chunk;
        assert.equal(chunk.length, 0);
        yield new IOBuf();
      }
    });
    const contents = (folder) => readdirSync(folder).map((file) => [file, readFileSync(join(folder, file))]);
    assert.deepEqual(contents(streamed), contents(whole), name);
  }
});

test("a source's fault passes unchanged, a wrong size is refused, and the old file stays", async () => {
  const folder = scratchFolder();
  const path = join(folder, 'a.safetensors');
  writeFileSync(path, 'old');
  let closed = 0;
  const write = (size, fault) =>
    writeStreamed(path, specsOf({ w: floats(8) }), {}, async function* () {
      try {
        yield new IOBuf().appendCopy(pattern(size));
        if (fault) throw fault;
      } finally {
        closed++;
      }
    });
  for (const fault of [new Error('plain'), new TensorwireError('IO', 'ours')])
    await assert.rejects(write(8, fault), (thrown) => thrown === fault);
  for (const value of [7, 9])
    await assert.rejects(write(value), failure('MISMATCH', /take 8 bytes/, { value }));
  await assert.rejects(
    writeStreamed(path, specsOf({ w: LOD }), {}, assert.fail),
    failure('UNSUPPORTED', /has a LoD/),
  );
  assert.deepEqual([closed, readdirSync(folder), readFileSync(path, 'utf8')], [4, ['a.safetensors'], 'old']);
});

test('safetensorsHolds agrees with the writer', async () => {
  const path = join(scratchFolder(), 'a.safetensors');
  for (const [name, variable] of [...everyKind(), ['__metadata__', floats(4)]]) {
    const written = await writeTensors(path, [[name, variable]]).then(
      () => true,
      () => false,
    );
    assert.equal(safetensorsHolds(name, variable), written, name);
  }
});

test.run();
