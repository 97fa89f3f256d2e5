// include/tensorwire/tensors.h on real brpc, against our ready-made layout.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { Tensor } from 'tensorwire';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { DTYPE_NAMES, elementBits } from '../../dist/core/tensor/dtype.js';
import { defer, kept, test, testUnless } from '../support/harness.js';
import { run, startServer } from '../support/processes.js';
import { seeded } from '../support/random.js';
import { floats, pattern } from '../support/samples.js';
import { schemaOf } from '../support/schemas.js';
import { NO_BRPC } from './brpc-peer.js';

const PEER = 'build/Release/header_peer';
const PROTO = 'test/interop/brpc/header_peer.proto';
const withBrpc = testUnless(NO_BRPC);
const service = loadProto(PROTO, { includeDirs: ['proto'] }).service('header.Tensors');

/** The same service with no layout, since its `TensorInfo` is in another package. It sends what it is given. */
function uncheckedService() {
  const renamed = (file) => readFileSync(file, 'utf8').replace(/tensorwire(?=;|\.TensorInfo)/g, 'unchecked');
  const peer = renamed(PROTO).replace('tensorwire.proto', 'info.proto');
  const files = { 'peer.proto': peer, 'info.proto': renamed('proto/tensorwire.proto') };
  return schemaOf(files).service('header.Tensors');
}

async function brpcServer() {
  const server = await startServer(PEER, ['serve']);
  defer(() => server.stop());
  return server.address;
}

async function ourServer(served, handlers) {
  const server = new Server().addService(served, handlers);
  defer(() => server.close());
  return (await server.listen()).address;
}

function clientOf(address, called) {
  const channel = new Channel(address);
  defer(() => channel.close());
  return channel.client(called);
}

const samples = () =>
  new Map([
    ...DTYPE_NAMES.map((dtype, seed) => [
      dtype,
      Tensor.wrap(pattern((12 * elementBits(dtype)) / 8, seed), [3, 4], { dtype }),
    ]),
    ['', Tensor.wrap(Float64Array.of(1.5), [])],
    ['空', Tensor.wrap(new Float32Array(0), [0, 4])],
    ['lod', Tensor.wrap(BigInt64Array.of(-1n, 2n, 3n), [3, 1], { lod: [[0, 2], [], [0, 1, 3]] })],
    ['large', floats(48 << 20, 1)],
  ]);

function assertSame(received, sent) {
  for (const tensor of received.values()) kept(tensor);
  assert.deepEqual([...received.keys()], [...sent.keys()]);
  for (const [name, tensor] of sent) assert.ok(received.get(name).equals(tensor), name);
}

withBrpc("a brpc server echoes every kind of tensor from the request's own blocks", async () => {
  const client = clientOf(await brpcServer(), service);
  for (const tensors of [samples(), new Map()])
    assertSame((await client.Echo({}, { tensors })).tensors, tensors);
});

withBrpc('a brpc client reads every kind of tensor, and sends it from its own memory', async () => {
  const sent = samples();
  const address = await ourServer(service, {
    Fetch: () => ({ message: {}, tensors: sent }),
    Echo({ tensors }) {
      assertSame(tensors, sent);
      return { message: {}, tensors: sent };
    },
  });
  const { stdout, stderr } = await run(PEER, ['call', address]);
  assert.equal(stdout, `${sent.size} tensors came back the same, and were released\n`, stderr);
});

const MAX = 2n ** 53n - 1n;
const info = (dtype, shape, lod = [], name = 'x') => ({
  name,
  dtype,
  shape,
  lod: lod.map((offsets) => ({ offsets })),
});
const empties = (count, lod) => Array.from({ length: count }, (_, at) => info('int8', [0], lod, `${at}`));

/** Descriptions, the size of the attachment, and the header's refusal if there is one. */
const CASES = [
  [[info('float', [1])], 4, 'tensor "x": dtype is "float"; it must be one'],
  [[info('int8\0', [1])], 1, 'dtype is "int8\\x00";'],
  [[info('', [], [], '\x1b[2J\n"%s')], 0, 'tensor "\\x1b[2J\\x0a\\x22%s": dtype is "";'],
  [[info('', [], [], 'n'.repeat(5000))], 0, `tensor "${'n'.repeat(200)}"...: dtype`],
  [[info('int8', [2, -1])], 0, `shape[1] is -1; it must be from 0 to ${MAX}`],
  [[info('int8', [0, MAX + 1n])], 0, `shape[1] is ${MAX + 1n}; it must be from 0 to ${MAX}`],
  [[info('int8', [0, MAX])], 0],
  [[info('int16', [0, 2n ** 52n])], 0, `as int16 that overflows the limit of ${MAX / 2n} elements`],
  [[info('int16', [0, MAX / 2n])], 0],
  [[info('int8', [2 ** 32, 2 ** 32])], 0, 'shape is [4294967296, 4294967296]; as int8 that overflows'],
  [[info('float4e2m1', [0, MAX, 2])], 0, 'overflows'],
  [[info('float4e2m1', [3])], 2, 'shape is [3]; as float4e2m1 that is 12 bits; it must be whole bytes'],
  [[info('float6e2m3', [3, 0])], 0],
  [[info('int8', Array(65).fill(1))], 1, 'shape.length is 65; the limit is 64'],
  [[info('int8', Array(64).fill(1))], 1],
  [[info('int8', [1], [[0, 2, 1]])], 1, 'lod[0][2] is 1; it must be from 2 to'],
  [[info('int8', [1], [[0], [-1]])], 1, 'lod[1][0] is -1; it must be from 0 to'],
  [[info('int8', [1], [[MAX + 1n]])], 1, `lod[0][0] is ${MAX + 1n};`],
  [[info('int8', [], [[5, MAX]])], 1],
  [empties(1, Array(65).fill([])), 0, 'the number of LoD levels is 65; the limit is 64'],
  [empties(1, Array(64).fill([])), 0],
  [empties(2, [new BigInt64Array(2 ** 21 + 1)]), 0, 'LoD offsets is 4194306; the limit is 4194304'],
  [empties(65537), 0, 'the number of tensors is 65537; the limit is 65536'],
  [empties(65536), 0],
  [[info('int8', [1]), info('int8', [1])], 2, 'name is "x"; it comes twice'],
  [[info('int32', [2])], 7, 'what remains of attachment_size is 7; int32 [2] takes 8 bytes'],
  [[info('int32', [2])], 9, 'attachment_size is 9; the tensors take 8 bytes'],
  [[], 1, 'attachment_size is 1; the tensors take 0 bytes'],
  // Their sizes add up to 2 ** 64.
  [empties(4096).map((each) => ({ ...each, shape: [2 ** 52] })), 0, 'attachment_size is 0; int8'],
];

/** Sends a description to a brpc server and to ours, which must agree. It gives the former's refusal. */
async function judge() {
  const unchecked = uncheckedService();
  const accept = ({ tensors }) => (tensors.forEach((tensor) => tensor.dispose()), { message: {} });
  const addresses = [await brpcServer(), await ourServer(service, { Echo: accept, Fetch: accept })];
  const clients = addresses.map((address) => clientOf(address, unchecked));
  const refusalOf = (call) =>
    call.then(
      ({ attachment }) => attachment.dispose(),
      (error) => (assert.equal(error.rpcCode, 1003, error.message), error.message),
    );
  return async (tensors, size) => {
    const [theirs, ours] = await Promise.all(
      clients.map((client) => refusalOf(client.Echo({ tensors }, { attachment: pattern(size) }))),
    );
    assert.equal(!theirs, !ours, `${inspect(tensors, { depth: 4 })} of ${size} bytes: ${theirs ?? ours}`);
    return theirs;
  };
}

withBrpc('the header refuses what we do, and names the field, the value and the limit', async () => {
  const refusalOf = await judge();
  for (const [tensors, size, expected] of CASES) {
    const refusal = await refusalOf(tensors, size);
    assert.ok(expected ? refusal?.includes(expected) : !refusal, `${refusal}, in place of ${expected}`);
  }
});

withBrpc('the header and we agree on random descriptions', async () => {
  const refusalOf = await judge();
  const { below, pick } = seeded(1);
  const edges = [
    -(2n ** 63n),
    -1n,
    2n ** 26n,
    2n ** 49n,
    2n ** 50n,
    2n ** 52n,
    MAX,
    MAX + 1n,
    2n ** 63n - 1n,
  ];
  const integer = () => (below(6) === 0 ? pick(edges) : BigInt(below(5)));
  const some = (most, make) => Array.from({ length: below(most + 1) }, make);
  const bitsOf = ({ dtype, shape }) => shape.reduce((bits, size) => bits * Number(size), elementBits(dtype));
  let accepted = 0;
  for (let round = 0; round < 2000; round++) {
    const lod = () => some(1, () => some(2, integer));
    const tensors = some(3, () => info(pick(DTYPE_NAMES), some(3, integer), lod(), `${below(8)}`));
    const size = tensors.reduce((sum, each) => sum + Math.floor(bitsOf(each) / 8), pick([0, 0, 0, 0, 1, -1]));
    if (!(await refusalOf(tensors, size >= 0 && size < 65536 ? size : 0))) accepted++;
  }
  assert.ok(accepted > 400 && accepted < 1600, `${accepted} were accepted`);
});

withBrpc('a brpc client refuses a reply whose description is wrong', async () => {
  const Fetch = () => ({ message: { tensors: [info('int32', [2])] }, attachment: pattern(9) });
  const address = await ourServer(uncheckedService(), { Fetch, Echo: Fetch });
  const { code, stderr } = await run(PEER, ['call', address]);
  assert.deepEqual([code, stderr], [1, 'attachment_size is 9; the tensors take 8 bytes\n']);
});

test.run();
