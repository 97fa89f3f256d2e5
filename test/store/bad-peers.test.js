// Clients and servers that break the service's rules.
import assert from 'node:assert/strict';
import { Server } from 'tensorwire/rpc';
import { failure, test } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { assertHolds, filled, MiB, rawLease, STORE, storeClient, storePair } from '../support/store.js';

const bytes = (name, size) => ({ name, dtype: 'uint8', shape: [size] });
const refused = (code, field, text) => (error) => {
  assert.deepEqual([error.rpcCode, error.userFields?.get('code')], [1003, code], error.message);
  assert.equal(error.userFields.get('field'), field);
  assert.match(error.errorText, text);
  return true;
};

test('bad ranges are refused, and the push can still be finished', async () => {
  const { address, client } = await storePair();
  const { call } = rawLease(address);
  await call('BeginPush', { model: 'm', tensorCount: 2, byteLength: 12 });
  await call('Declare', { manifest: { tensors: [bytes('a', 10), bytes('b', 2)] } });
  const write = (ranges, size) => call('Write', { ranges }, filled(size, 1).bytes);
  await write([{ length: 4 }], 4);
  const next = { offset: 4, length: 2 };
  for (const [ranges, size, field, text] of [
    [[{ offset: 5, length: 2 }], 2, 'offset', /leaves a gap after the 4 bytes written of "a"/],
    [[{ offset: 3, length: 2 }], 2, 'offset', /overlaps the 4 bytes/],
    [[{ length: 3 }], 3, 'offset', /overlaps/],
    [[next, next], 4, 'ranges', /two ranges/],
    [[{ offset: 4, length: 7 }], 7, 'ranges[0].length', /6 bytes that remain/],
    [[{ offset: 4, length: 0 }], 0, 'ranges[0].length', /from 1/],
    [[next, { offset: -1, length: 1 }], 3, 'ranges[1].offset', /is -1/],
    [[{ offset: 2n ** 63n - 1n, length: 2n ** 63n - 1n }], 1, 'ranges[0].offset', /has 10 bytes/],
    [[{ tensor: 2, length: 1 }], 1, 'ranges[0].tensor', /are 2 tensors/],
    [[{ tensor: -1, length: 1 }], 1, 'ranges[0].tensor', /is -1/],
    [[next], 3, "the attachment's size", /have 2 bytes/],
  ])
    await assert.rejects(write(ranges, size), refused('BAD_VARIABLE', field, text));
  await assert.rejects(
    write(Array(4097).fill(next), 0),
    refused('LIMIT_EXCEEDED', 'the number of ranges', /4096/),
  );
  await assert.rejects(
    call('Commit'),
    refused('BAD_VARIABLE', 'the bytes written of "a"', /is 4; it has 10/),
  );
  await assert.rejects(client.pull('m'), failure('NOT_FOUND'));

  // A repeat is acknowledged, and its bytes are not taken.
  await call('Write', { ranges: [{ length: 4 }] }, new Uint8Array(4));
  await write(
    [
      { tensor: 1, length: 2 },
      { offset: 4, length: 6 },
    ],
    8,
  );
  await call('Commit', { waitMs: 5000 });
  await assert.rejects(
    write([{ offset: 4, length: 6 }], 6),
    refused('BAD_VARIABLE', 'lease', /after Commit/),
  );
  await assertHolds(client, 'm', { a: filled(10, 1), b: filled(2, 1) });
});

test('a lying manifest is refused, and holds nothing', async () => {
  const { address, server } = await storePair({ maxStoreBytes: 64 * MiB });
  const { call } = rawLease(address);
  for (const [begin, code, field] of [
    [{ byteLength: 2 ** 40 }, 'LIMIT_EXCEEDED', "the store's size"],
    [{ tensorCount: 2 ** 40 }, 'LIMIT_EXCEEDED', "the store's size"],
    [{ byteLength: -1 }, 'INVALID_ARGUMENT', 'byte_length'],
    [{ model: '' }, 'INVALID_ARGUMENT', 'model'],
    [{ lease: new Uint8Array(3) }, 'INVALID_ARGUMENT', 'the length of lease'],
  ])
    await assert.rejects(call('BeginPush', { model: 'm', ...begin }), refused(code, field, /./));
  await assert.rejects(call('Declare'), refused('NOT_FOUND', 'lease', /no such push/));

  await call('BeginPush', { model: 'm', tensorCount: 2, byteLength: 8 });
  const a = bytes('a', 2);
  for (const [manifest, field, first] of [
    [{ tensors: [a, a] }, 'name'],
    [{ tensors: [a, bytes('b', 1), bytes('c', 1)] }, 'the number of tensors'],
    [{ tensors: [a, bytes('b', 7)] }, 'the bytes of the tensors'],
    [{ tensors: [a] }, 'first', 1],
    [{ tensors: [{ ...a, dtype: 'float128' }] }, 'dtype'],
    [{ tensors: [bytes('a', -1)] }, 'shape[0]'],
    [{ tensors: [{ ...a, shape: [2 ** 40, 2 ** 40] }] }, 'shape'],
    [{ tensors: [{ ...a, lod: [{ offsets: [2, 1] }] }] }, 'lod[0][1]'],
    [{ tensors: [a], rowIds: [{ tensor: 1 }] }, 'row_ids.tensor'],
    [{ tensors: [a], rowIds: [{ rows: [0], height: 5 }] }, 'rows.length'],
    [{ tensors: [a], rowIds: [{ rows: [0, 5], height: 5 }] }, 'rows[1]'],
  ]) {
    await assert.rejects(call('Declare', { manifest, first }), refused('BAD_VARIABLE', field, /./));
    assert.equal(server.storedBytes, 0);
  }
  await assert.rejects(call('Commit'), refused('BAD_VARIABLE', 'tensor_count', /0 tensors are declared/));
  await call('Declare', { manifest: { tensors: [a, bytes('b', 0)] } });
  await assert.rejects(call('Commit'), refused('BAD_VARIABLE', 'byte_length', /is 8; the tensors have 2/));
  await assert.rejects(call('Read'), refused('NOT_FOUND', 'lease', /./));
  await call('Release');
  assert.equal(server.storedBytes, 0);
});

test('a read cannot ask for more than a frame, or outside its tensors', async () => {
  const { address, client } = await storePair({ maxBodySize: MiB });
  await client.push('m', { w: filled(2 * MiB, 1) });
  const { call } = rawLease(address);
  await call('BeginPull', { model: 'm' });
  const read = (range) => call('Read', { ranges: [range] });
  await assert.rejects(
    read({ length: 2 * MiB }),
    refused('LIMIT_EXCEEDED', 'the bytes of the ranges', /maxBodySize/),
  );
  await assert.rejects(
    read({ offset: 2 * MiB - 1, length: 2 }),
    refused('BAD_VARIABLE', 'ranges[0].length', /./),
  );
});

test('a lying server gets a typed error', async () => {
  const honest = {
    BeginPull: { maxBodySize: MiB, version: { model: 'm', version: 1, tensorCount: 1, byteLength: MiB / 2 } },
    ListTensors: { manifest: { tensors: [bytes('w', MiB / 2)] } },
    Read: {},
    Release: {},
  };
  for (const [lie, size, code, field] of [
    [{}, MiB / 2 - 1, 'BAD_VARIABLE', "the attachment's size"],
    [{}, MiB / 2, 'BAD_CHECKSUM', 'crc32c'],
    [{ BeginPull: {} }, 0, 'BAD_MESSAGE', 'max_body_size'],
    [{ BeginPull: { maxBodySize: MiB } }, 0, 'BAD_MESSAGE', 'version'],
    [{ BeginPull: { maxBodySize: MiB, version: { tensorCount: 2 ** 50 } } }, 0, 'BAD_MESSAGE', 'name'],
    [{ BeginPull: { maxBodySize: MiB, version: { tensorCount: -1 } } }, 0, 'BAD_MESSAGE', 'tensorCount'],
    [{ ListTensors: { manifest: { tensors: [bytes('w', 1)] } } }, 0, 'BAD_MESSAGE', 'byte_length'],
    [{ ListTensors: {} }, 0, 'BAD_MESSAGE', 'tensor_count'],
    [{ ListTensors: { manifest: { tensors: [bytes('w', -1)] } } }, 0, 'BAD_VARIABLE', 'shape[0]'],
    [{ ListTensors: { manifest: { tensors: [bytes('w', 2n ** 53n)] } } }, 0, 'BAD_VARIABLE', 'shape[0]'],
  ]) {
    const handlers = Object.entries({ ...honest, ...lie }).map(([method, message]) => [
      method,
      () => ({ message, attachment: new Uint8Array(method === 'Read' ? size : 0) }),
    ]);
    const address = await listening(new Server().addService(STORE, Object.fromEntries(handlers)));
    await assert.rejects(storeClient(address).pull('m', { checksum: true }), failure(code, /./, { field }));
  }
});

test.run();
