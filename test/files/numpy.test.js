// Damaged and odd files. interop/numpy.test.js has the ones that NumPy itself writes.
import assert from 'node:assert/strict';
import { crc32, deflateRawSync } from 'node:zlib';
import { TensorwireError } from 'tensorwire';
import { readTensors } from 'tensorwire/files';
import { fileOf } from '../support/commands.js';
import { failure, test } from '../support/harness.js';

const le = (size, value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer, 0, size);

function npy(dict, data = []) {
  return Buffer.concat([
    Buffer.from('\x93NUMPY\x01\0', 'latin1'),
    le(2, dict.length),
    Buffer.from(dict),
    Buffer.from(data),
  ]);
}

function zipOfOne(name, data, { deflate = false, size = data.length } = {}) {
  const stored = deflate ? deflateRawSync(data) : data;
  const facts = [
    le(2, 20),
    le(2, 0),
    le(2, deflate ? 8 : 0),
    le(4, 0),
    le(4, crc32(data)),
    le(4, stored.length),
    le(4, size),
    le(4, name.length),
  ];
  const local = Buffer.concat([le(4, 0x04034b50), ...facts, Buffer.from(name), stored]);
  const central = Buffer.concat([
    le(4, 0x02014b50),
    le(2, 20),
    ...facts,
    Buffer.alloc(14),
    Buffer.from(name),
  ]);
  return Buffer.concat([
    local,
    central,
    le(8, 0x06054b50),
    le(2, 1),
    le(2, 1),
    le(4, central.length),
    le(6, local.length),
  ]);
}

const SMALL = npy(`{"shape": (2L, 3L), "fortran_order": True, "descr": ">u1"}`, [1, 4, 2, 5, 3, 6]);
const HUGE = npy("{'descr': '<f8', 'fortran_order': False, 'shape': (400000000,), }");

test('a header in any order and quoting reads, by its content, alone or zipped', async () => {
  for (const bytes of [SMALL, zipOfOne('x.npy', SMALL), zipOfOne('x.npy', SMALL, { deflate: true })]) {
    const { shape, data } = (await readTensors(fileOf(bytes, 'x'))).get('x');
    assert.deepEqual(
      [shape, [...data]],
      [
        [2, 3],
        [1, 2, 3, 4, 5, 6],
      ],
    );
  }
});

test('a lying file gives the offset and the cause', async () => {
  const flipped = zipOfOne('x.npy', SMALL);
  flipped[35 + SMALL.length - 1] ^= 1;
  const lies = [
    [HUGE, /at byte 75: the array takes 3200000000 bytes, but the file ends after 0/],
    [Buffer.concat([SMALL, SMALL]), /at byte 74: 74 bytes follow the array/],
    [npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), /at byte 10: .*shape\[0\] is -1/],
    [
      npy("{'descr': '<f4', 'shape': __import__('os')}"),
      /at byte 10: .*it needs descr, fortran_order and shape/,
    ],
    [
      zipOfOne('x.npy', HUGE, { deflate: true, size: HUGE.length + 3.2e9 }),
      /"x.npy": at byte 35: .*cannot hold the 3200000075/,
    ],
    [flipped, /"x.npy": at byte 35: its CRC is/],
  ];
  for (const [bytes, text] of lies)
    await assert.rejects(readTensors(fileOf(bytes)), failure('BAD_FILE', text));
});

test('a PyTorch checkpoint is named for what it is', async () => {
  const path = fileOf(zipOfOne('archive/data.pkl', Buffer.from([0x80, 2])), 'weights');
  await assert.rejects(
    readTensors(path),
    failure('UNSUPPORTED', /PyTorch checkpoint.*never loaded.*save_file/),
  );
});

test('cut anywhere, or with any byte changed, a file gives our error or a tensor', async () => {
  for (const bytes of [SMALL, zipOfOne('x.npy', SMALL, { deflate: true })]) {
    for (let at = 0; at < bytes.length; at++) {
      await assert.rejects(readTensors(fileOf(bytes.subarray(0, at))), failure('BAD_FILE', /at byte \d+/));
      const changed = Buffer.from(bytes);
      changed[at] ^= 0xff;
      await readTensors(fileOf(changed)).catch((error) =>
        assert.ok(error instanceof TensorwireError && error.code !== 'INTERNAL', error.stack),
      );
    }
  }
});

test.run();
