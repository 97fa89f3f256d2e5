// Tensors in a message's fields, in both directions against real brpc, which parses and writes them with C++ protobuf.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { defer, kept, test, testUnless } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { NO_BRPC } from './brpc-peer.js';
import { BRPC } from './matrix/peers.js';
import { PROTO, schema } from './matrix/service.js';

const withBrpc = testUnless(NO_BRPC);
const ramp = (array, convert = Number) =>
  Tensor.wrap(array.from({ length: 50_000 }, (_, n) => convert(3 * n)));
const TENSORS = {
  blob: floats(1 << 20),
  packedFloats: ramp(Float32Array),
  packedIds: ramp(BigInt64Array, BigInt),
  looseKeys: ramp(BigUint64Array, BigInt),
};
const Everything = {
  fields: Object.keys(TENSORS),
  describe: () =>
    Object.entries(TENSORS).map(([name, { dtype }]) => ({ name, dtype, shape: [null], field: name })),
};
const Matrix = loadProto(PROTO, { layouts: { Everything } }).service('Matrix');

function assertSame(tensors) {
  for (const [name, tensor] of Object.entries(TENSORS))
    assert.ok(kept(tensors.get(name)).equals(tensor), name);
}

withBrpc('a brpc server gives back the tensors that it was sent', async () => {
  const channel = new Channel((await BRPC.serve()).address, { timeoutMs: 20_000 });
  defer(() => channel.close());
  for (const options of [{}, { checksum: true }, { compression: 'gzip' }, { contentType: 'json' }]) {
    const reply = await channel
      .client(Matrix)
      .Echo({ i32: 5, word: 'after' }, { tensors: TENSORS, ...options });
    assert.deepEqual([reply.message.i32, reply.message.word], [5, 'after']);
    assertSame(reply.tensors);
  }
});

withBrpc("a brpc client's fields arrive as tensors, and come back as they were", async () => {
  const received = [];
  const Echo = ({ message, tensors }) => (received.push(tensors), { message, tensors });
  const address = await listening(new Server().addService(Matrix, { Echo }));
  const values = Object.entries(TENSORS).map(([name, { data }]) => [name, data]);
  const request = schema.message('Everything').encode(Object.fromEntries(values));
  for (const checksum of [0, 1]) {
    const [{ errorCode, errorText, reply }] = await BRPC.obey({ address, method: 'Echo', request, checksum });
    assert.equal(errorCode, 0, errorText);
    assert.equal(Buffer.compare(reply, request), 0);
    assertSame(received.pop());
  }
});

test.run();
