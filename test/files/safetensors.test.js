import assert from 'node:assert/strict';
import {
  chmodSync,
  lstatSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { NcclId, Tensor } from 'tensorwire';
import { decodeSafetensors, encodeSafetensors } from 'tensorwire/codec';
import { openTensorFile, readTensors, writeTensors } from 'tensorwire/files';
import { defer, detach, failure, hex, kept, scratchFolder, test, unhex } from '../support/harness.js';
import { loadSafetensors, safetensorsBytes, saveSafetensors } from '../support/safetensors.js';
import { DTYPES, floats, pattern, RECORDED } from '../support/samples.js';

const scratchFile = () => join(scratchFolder(), 'model.safetensors');

test('every dtype that the format has round-trips, with scalars, empties and awkward names', async () => {
  const dtypes = Object.entries(DTYPES).filter(([dtype]) => !['size_t', 'complex128'].includes(dtype));
  const tensors = new Map([
    ...dtypes.map(([dtype, [size]]) => [dtype, Tensor.wrap(pattern(3 * size), [3], { dtype })]),
    ['__proto__', Tensor.zeros('int8', [])],
    ['7', Tensor.zeros('float32', [0, 4])],
    ['"层"\n', floats(1 << 16)],
    ['', floats(4)],
  ]);
  const path = scratchFile();
  await writeTensors(path, tensors);
  const read = await readTensors(path);
  assert.equal(read.size, tensors.size);
  const encoded = encodeSafetensors(tensors);
  assert.ok(readFileSync(path).equals(encoded));
  const decoded = decodeSafetensors(encoded).tensors;
  assert.deepEqual([...decoded.keys()], [...read.keys()]);
  for (const [name, tensor] of decoded) {
    assert.ok(tensor.equals(tensors.get(name)), name);
    assert.equal(tensor.bytes.buffer, encoded.buffer);
  }
  for (const [name, tensor] of tensors) assert.ok(kept(read.get(name)).equals(tensor), name);
  for (const [name, [, , bytes]] of Object.entries(loadSafetensors(path))) {
    assert.equal(hex(bytes), hex(tensors.get(name).bytes));
    assert.equal(bytes.byteOffset % tensors.get(name).data.BYTES_PER_ELEMENT, 0);
  }
});

test('bytes in memory keep their metadata, are copied where misaligned, and are refused wherever they are cut', () => {
  const bytes = encodeSafetensors({ x: Tensor.wrap(Float64Array.of(1.5)) }, { metadata: { format: 'pt' } });
  const shifted = Uint8Array.of(0, ...bytes).subarray(1);
  const { tensors, metadata } = decodeSafetensors(shifted);
  assert.deepEqual([tensors.get('x').data, metadata], [Float64Array.of(1.5), new Map([['format', 'pt']])]);
  for (let length = 0; length < bytes.length; length++)
    assert.throws(
      () => decodeSafetensors(bytes.subarray(0, length)),
      failure('BAD_FILE', /the file ends after/),
    );
  assert.throws(() => decodeSafetensors(Uint8Array.of(...bytes, 0)), failure('BAD_FILE', /1 bytes follow/));
  assert.throws(() => decodeSafetensors('model.safetensors'), failure('INVALID_ARGUMENT', /^bytes is/));
  assert.throws(
    () => encodeSafetensors({ z: Tensor.zeros('complex128', [1]) }),
    failure('UNSUPPORTED', /"z"/),
  );
});

test('a misaligned file with metadata reads, a tensor at a time', async () => {
  const path = scratchFile();
  const header = {
    b: { dtype: 'F32', shape: [1], data_offsets: [1, 5] },
    __metadata__: { format: 'pt' },
    a: { dtype: 'U8', shape: [], data_offsets: [0, 1] },
  };
  writeFileSync(path, safetensorsBytes(header, unhex('07 0000c03f')));
  const file = await openTensorFile(path);
  defer(() => file.close());
  assert.deepEqual(
    file.entries.map(({ name, dtype, shape, byteLength }) => [name, dtype, shape, byteLength]),
    [
      ['a', 'uint8', [], 1],
      ['b', 'float32', [1], 4],
    ],
  );
  assert.deepEqual((await file.entries[1].read()).data, Float32Array.of(1.5));
});

test('metadata keeps its order, and is written first in the header', async () => {
  const [path, copy] = [scratchFile(), scratchFile()];
  const metadata = '{"z":"\\"层\\\\","10":"\\n","2":"","__proto__":"p"}';
  const header = `{"__metadata__":${metadata},"\\"__metadata__":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}`;
  writeFileSync(path, safetensorsBytes(header + ' '.repeat(-Buffer.byteLength(header) & 7), [7]));
  const file = await openTensorFile(path);
  await file.close();
  assert.deepEqual([...file.metadata].flat(), ['z', '"层\\', '10', '\n', '2', '', '__proto__', 'p']);
  await writeTensors(copy, await readTensors(path), { metadata: file.metadata });
  assert.deepEqual(readFileSync(copy), readFileSync(path));
});

test('metadata that is not text is left out when read, and refused when written', async () => {
  const [path, warnings] = [scratchFile(), []];
  writeFileSync(path, safetensorsBytes({ __metadata__: { step: 3, format: 'pt' } }));
  const file = await openTensorFile(path, { onWarning: (text) => warnings.push(text) });
  await file.close();
  assert.deepEqual([...file.metadata], [['format', 'pt']]);
  assert.deepEqual(warnings, [`${path}: the metadata under ["step"] is not text, and is left out`]);
  for (const metadata of [{ step: 3 }, 'step=3', null, ['ab'], new Set([1])])
    await assert.rejects(writeTensors(path, {}, { metadata }), failure('INVALID_ARGUMENT', /metadata/));
});

const one = (fields, data = pattern(8)) =>
  safetensorsBytes({ w: { dtype: 'F32', shape: [2], data_offsets: [0, 8], ...fields } }, data);
const byte = (start) => ({ dtype: 'U8', shape: [2], data_offsets: [start, start + 2] });

const BAD_FILES = {
  'a cut header': [one().subarray(0, 20), /at byte 8: the header takes 54 bytes, but the file ends after 12/],
  'a header of 2^62 bytes': [unhex('0000000000000040 7b7d'), /4611686018427387904; the limit is 100000000/],
  'a header that is not JSON': [safetensorsBytes('{"w":'), /not JSON/],
  'an entry that is no object': [safetensorsBytes({ w: null }), /"w": its entry is null/],
  'an unknown dtype': [one({ dtype: 'F3' }), /dtype is "F3"/],
  'packed elements that end inside a byte': [
    one({ dtype: 'F4', shape: [3], data_offsets: [0, 2] }, pattern(2)),
    /shape is \[3\]; as float4e2m1 that is 12 bits; it must be whole bytes/,
  ],
  'a negative dimension': [one({ shape: [-2] }), /shape\[0\] is -2/],
  'a range of the wrong size': [one({ shape: [3] }), /float32 \[3\] takes a range of 12 bytes/],
  'offsets that are text': [one({ data_offsets: ['0', '8'] }), /data_offsets/],
  'a terabyte that is not there': [
    one({ shape: [2 ** 38], data_offsets: [0, 2 ** 40] }),
    /takes 1099511627776 bytes, but the file ends after 8/,
  ],
  'cut data': [one({}, pattern(7)), /at byte 62: tensor "w" takes 8 bytes, but the file ends after 7/],
  'trailing bytes': [one({}, pattern(9)), /at byte 70: 1 bytes follow/],
  'overlapping tensors': [safetensorsBytes({ a: byte(0), b: byte(1) }, pattern(3)), /"b" overlaps/],
  'a name that comes twice, however it is spelt': [
    safetensorsBytes(`{"a":${JSON.stringify(byte(0))}, "\\u0061" :${JSON.stringify(byte(2))}}`, pattern(4)),
    /at byte 62: the header repeats the name "a"/,
  ],
  'metadata that comes twice': [
    safetensorsBytes('{"__metadata__":{},"__metadata__":{}}'),
    /repeats the name "__metadata__"/,
  ],
  'a gap': [safetensorsBytes({ a: byte(1) }, pattern(3)), /gap of 1 bytes/],
};

for (const [name, [bytes, text]] of Object.entries(BAD_FILES)) {
  test(`${name} is refused with its offset`, async () => {
    const path = scratchFile();
    writeFileSync(path, bytes);
    await assert.rejects(
      readTensors(path),
      (error) =>
        failure('BAD_FILE', text)(error) && error.message.startsWith(`${path}: at byte ${error.offset}`),
    );
  });
}

test('a missing file, an empty folder, and a file cut after it was opened are errors', async () => {
  const path = scratchFile();
  await assert.rejects(readTensors(path), failure('IO', /ENOENT/));
  await assert.rejects(readTensors(scratchFolder()), failure('IO', /folder/));
  const file = await openTensorFile(saveSafetensors(path, { w: ['U8', [1 << 20], pattern(1 << 20)] }));
  defer(() => file.close());
  truncateSync(path, 1000);
  await assert.rejects(
    file.entries[0].read(),
    failure('BAD_FILE', /ends inside tensor "w"/, { offset: 1000 }),
  );
});

test('what the format cannot hold is refused by name, and a failed write leaves the old file', async () => {
  const path = scratchFile();
  writeFileSync(path, 'old');
  const cases = [
    [RECORDED['fluid-lod-i64'][1], /"v": it has a LoD/],
    [RECORDED['fluid-rows-f32'][1], /"v": it is a SelectedRows/],
    [new NcclId(pattern(4)), /NCCL/],
    [Tensor.zeros('complex128', [1]), /complex128/],
  ];
  for (const [v, text] of cases)
    await assert.rejects(writeTensors(path, { ok: floats(4), v }), failure('UNSUPPORTED', text));
  await assert.rejects(
    writeTensors(path, [
      ['v', floats(4)],
      ['v', floats(8)],
    ]),
    failure('INVALID_ARGUMENT', /twice/),
  );
  const vanishing = floats(1 << 20);
  const writing = writeTensors(path, { vanishing });
  detach(vanishing.bytes.buffer);
  await assert.rejects(writing, failure('BUFFER_DETACHED'));
  assert.deepEqual(
    [readFileSync(path, 'utf8'), readdirSync(join(path, '..'))],
    ['old', ['model.safetensors']],
  );
  await assert.rejects(writeTensors(join(path, '../no/file.safetensors'), {}), failure('IO', /ENOENT/));
});

test('writing follows a link and keeps permissions', async () => {
  const [path, link] = [scratchFile(), scratchFile()];
  writeFileSync(path, 'old');
  chmodSync(path, 0o600);
  symlinkSync(path, link);
  await writeTensors(link, { w: floats(4) });
  assert.deepEqual(
    [lstatSync(link).isSymbolicLink(), statSync(path).mode & 0o777, Object.keys(loadSafetensors(path))],
    [true, 0o600, ['w']],
  );
});

test.run();
