// examples/pull-model-cpp, on real brpc with its default limits, against our store.
import assert from 'node:assert/strict';
import CRC32C from 'crc-32/crc32c.js';
import { Tensor } from 'tensorwire';
import { loadProto, Server } from 'tensorwire/rpc';
import { StoreClient, StoreServer } from 'tensorwire/store';
import { defer, test, testUnless } from '../support/harness.js';
import { run } from '../support/processes.js';
import { floats, pattern } from '../support/samples.js';
import { NO_BRPC } from './brpc-peer.js';

const withBrpc = testUnless(NO_BRPC);
const pull = (address, model = 'm') => run('build/Release/pull_model', [address, model]);

async function storeWith(tensors, options) {
  const server = new StoreServer(options);
  defer(() => server.close());
  const { address } = await server.listen();
  const client = new StoreClient(address);
  defer(() => client.close());
  await client.push('m', tensors);
  return { server, client, address };
}

const small = (count) =>
  Array.from({ length: count }, (_, at) => [`layers.${at}.${'w'.repeat(40)}`, floats(4 * (at % 7), at)]);

async function assertPulls(address, tensors) {
  const lines = Array.from(tensors, ([name, { dtype, shape, bytes }]) => {
    const crc = (CRC32C.buf(bytes) >>> 0).toString(16).padStart(8, '0');
    return `"${name}" ${dtype} [${shape.join(', ')}] crc32c ${crc}`;
  });
  const { code, stdout, stderr } = await pull(address);
  assert.equal(code, 0, stderr);
  assert.deepEqual(stdout.split('\n'), ['"m" version 1', ...lines, '']);
}

withBrpc('it pulls several pages and a tensor over the frame limit, and releases its lease', async () => {
  const tensors = new Map([
    ...small(3000),
    ['large', floats(150 << 20, 3)],
    ['packed', Tensor.wrap(pattern(3), [2, 2], { dtype: 'float6e2m3' })],
    ['scalar', Tensor.wrap(Int32Array.of(7), [])],
    ['empty', floats(0)],
  ]);
  const { server, client, address } = await storeWith(tensors);
  await assertPulls(address, tensors);
  await client.delete('m');
  assert.equal(server.storedBytes, 0);
});

withBrpc("it keeps to the store's smaller frame limit", async () => {
  const tensors = new Map([...small(500), ['large', floats(100_000, 3)]]);
  await assertPulls((await storeWith(tensors, { maxBodySize: 8192 })).address, tensors);
});

withBrpc('it pulls a model that has only empty tensors', async () => {
  const tensors = new Map([['empty', floats(0)]]);
  await assertPulls((await storeWith(tensors)).address, tensors);
});

withBrpc('it escapes names, and reports a missing model', async () => {
  const { address } = await storeWith({ '\x1b[2J\n\u009b': floats(0) });
  assert.equal(
    (await pull(address)).stdout.split('\n')[1],
    '"\\x1b[2J\\x0a\\xc2\\x9b" float32 [0] crc32c 00000000',
  );
  const { code, stderr } = await pull(address, 'absent');
  assert.equal(code, 1);
  assert.match(stderr, /^pull_model: a call failed: .*E1003.*absent/);
});

const FAULTS = [
  [{ crc32c: [1] }, 'tensor "w" does not have the store\'s CRC32C'],
  [{ crc32c: [] }, 'tensor "w" does not have the store\'s CRC32C'],
  [{ text: '12345678' }, 'the store sent 8 bytes for ranges of 9'],
  [{ tensors: [] }, 'the store listed fewer tensors than it announced'],
  [{ tensors: [{ name: 'w', dtype: 'uint8', shape: [-9] }] }, 'tensor "w": shape[0] is -9;'],
];

withBrpc('it fails on a store that is wrong, and still releases its lease', async () => {
  const service = loadProto('proto/tensorwire_store.proto').service('tensorwire.TensorStore');
  const sound = {
    tensors: [{ name: 'w', dtype: 'uint8', shape: [9] }],
    text: '123456789',
    crc32c: [0xe3069283],
  };
  for (const [fault, expected] of FAULTS) {
    const { tensors, text, crc32c } = { ...sound, ...fault };
    let released = 0;
    const server = new Server().addService(service, {
      BeginPull: () => ({ message: { tensorCount: 1, maxBodySize: 65536 } }),
      ListTensors: () => ({ message: { manifest: { tensors } } }),
      Read: () => ({ message: { crc32c }, attachment: Buffer.from(text) }),
      Release: () => (released++, { message: {} }),
    });
    defer(() => server.close());
    const { code, stderr } = await pull((await server.listen()).address);
    assert.ok(stderr.includes(expected), stderr);
    assert.deepEqual([code, released], [1, 1]);
  }
});

test.run();
