// Tensors in a message's fields, over connections.
import assert from 'node:assert/strict';
import { memoryStats, Tensor } from 'tensorwire';
import { encodeFrame } from 'tensorwire/wire';
import { failure, kept, test, until } from '../support/harness.js';
import { rawClient } from '../support/network.js';
import { floats, pattern } from '../support/samples.js';
import { batchOf, EVERYWHERE, storePair, storeSchema } from '../support/tensor-fields.js';

const MiB = 1 << 20;
const SOCKETS = { sharedMemory: false };
const LARGE = {
  first: floats(4 * MiB, 1),
  attached: floats(MiB, 2),
  'holders.1.contents.floats': floats(4 * MiB, 3),
  last: floats(4 * MiB, 4),
};
const { attached, ...IN_FIELDS } = LARGE;

/** Returns how many bytes both ends copied. */
async function assertEchoes(Echo, tensors, options, more) {
  const before = memoryStats().bytesCopied;
  const reply = await Echo({ ...batchOf(tensors), ...more }, { tensors, ...options });
  const copied = memoryStats().bytesCopied - before;
  assert.deepEqual([...reply.tensors.keys()], Object.keys(tensors));
  for (const [name, tensor] of reply.tensors) assert.ok(kept(tensor).equals(tensors[name]), name);
  for (const [name, tensor] of Object.entries(options?.into ?? {}))
    assert.equal(reply.tensors.get(name), tensor);
  for (const [name, bytes] of Object.entries(more ?? {}))
    assert.equal(Buffer.compare(reply.message[name], bytes), 0);
  return copied;
}

function frameOf(message, meta) {
  const request = { service: 'Store', method: 'Echo' };
  return kept(encodeFrame({ meta: { correlationId: 1n, request, ...meta }, message })).toBytes();
}

test('they are sent by reference and read into place, wherever they are in the message', async () => {
  const { Echo } = await storePair(SOCKETS);
  for (const [tensors, checksum] of [
    [LARGE, false],
    [LARGE, 'with-attachment'],
    [IN_FIELDS, true],
  ]) {
    const copied = await assertEchoes(Echo, tensors, { checksum });
    assert.ok(copied < 256 * 1024, `${copied} bytes were copied with checksum ${checksum}`);
  }
});

test("the last field is read into the caller's tensor, and an earlier one is copied there once", async () => {
  const { Echo } = await storePair(SOCKETS);
  for (const [name, copies] of [
    ['last', 0],
    ['first', 1],
  ]) {
    const copied = await assertEchoes(Echo, LARGE, { into: { [name]: Tensor.zeros('float32', [MiB]) } });
    assert.equal(Math.round(copied / MiB), 4 * copies, name);
  }
  await assert.rejects(
    Echo(batchOf(LARGE), { tensors: LARGE, into: { last: Tensor.wrap(new Int32Array(MiB)) } }),
    failure('MISMATCH', /into\["last"\]/),
  );
});

test('they arrive whatever the encoding, the transport and the fields around them', async () => {
  const medium = { ...EVERYWHERE, first: floats(100_000, 1), attached, last: floats(100_000, 2) };
  medium['only.contents.keys'] = Tensor.wrap(pattern(80_000), undefined, { dtype: 'uint64' });
  const encodings = [
    {},
    { checksum: true },
    { compression: 'gzip', checksum: true },
    { compression: 'snappy' },
  ];
  for (const serverOptions of [SOCKETS, {}]) {
    const { Echo } = await storePair(serverOptions);
    for (const options of [...encodings, { contentType: 'json' }, { contentType: 'proto-json' }]) {
      await assertEchoes(Echo, EVERYWHERE, options);
      await assertEchoes(Echo, medium, options, { other: pattern(200_000) });
    }
    await assertEchoes(Echo, LARGE);
  }
});

test('a large message that is wrong fails its own call, and leaves nothing held', async () => {
  const { channel, Echo } = await storePair(SOCKETS);
  const Batch = storeSchema().message('Batch');
  const whole = Batch.pack(batchOf(IN_FIELDS), { tensors: IN_FIELDS }).message;
  const bytes = { first: LARGE.first.bytes, last: LARGE.last.bytes };
  for (const [message, text] of [
    [whole.subarray(0, -1), /a field takes 4194304 bytes, and 4194303 remain/],
    [
      Batch.encode({ ...batchOf({ first: LARGE.first, last: attached }), ...bytes }),
      /the size of last is 4194304/,
    ],
    [Batch.encode(bytes), /field is "first"; it has elements/],
  ])
    await assert.rejects(channel.call('Store', 'Echo', message), failure('REMOTE', text, { rpcCode: 1003 }));
  await assert.rejects(channel.call('Store', 'Other', whole), failure('REMOTE', /Other/, { rpcCode: 1002 }));
  await assertEchoes(Echo, IN_FIELDS);
});

test('a checksum finds a changed element, and a peer that leaves in mid-field leaves nothing held', async () => {
  const { address } = await storePair(SOCKETS);
  const { message } = storeSchema().message('Batch').pack(batchOf(IN_FIELDS), { tensors: IN_FIELDS });
  const [peer, frame] = [await rawClient(address), frameOf(message, { checksumType: 1 })];
  frame[MiB] ^= 1;
  await peer.write(frame);
  assert.match((await peer.frames(1))[0].meta.response.errorText, /checksum_value/);

  const before = memoryStats().liveBlocks;
  await peer.write(frame.subarray(0, 6 * MiB));
  await until(() => memoryStats().liveBlocks >= before + 2);
  peer.socket.destroy();
  await until(() => memoryStats().liveBlocks <= before);
});

test.run();
