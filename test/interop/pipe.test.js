// Pipes with real brpc at the other end. The upgrade is left on, which brpc must not notice.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { connect, listen } from 'tensorwire/transfer';
import { defer, kept, test, testUnless } from '../support/harness.js';
import { run, startServer } from '../support/processes.js';

const PEER = 'build/Release/pipe_peer';
const withBrpc = testUnless(!process.env.BRPC_ROOT && 'BRPC_ROOT is not set');
const ramp = (count, scale) => Tensor.wrap(Float32Array.from({ length: count }, (_, index) => scale * index));

async function exchange(pipe) {
  const ids = Tensor.wrap(BigInt64Array.of(-1n, 2n ** 62n), [2, 1], { lod: [[0, 2]] });
  const counts = [0, 3, 300_000, 5_000_000, 1];
  const payloads = [{ data: Buffer.from('abc'), metadata: 'p' }];
  const written = Promise.all(
    counts.map((count) =>
      pipe.write({ metadata: `${count}`, payloads, tensors: [ramp(count, 1), { tensor: ids, name: 'ids' }] }),
    ),
  );
  for (const count of counts) {
    const { metadata, payloads, tensors, descriptor } = await pipe.receive();
    assert.deepEqual(
      [metadata, `${Buffer.from(payloads[0])}`, descriptor.payloads[0].metadata, descriptor.tensors[1].name],
      [`brpc: ${count}`, 'abc', 'p', 'ids'],
    );
    assert.ok(kept(tensors[0]).equals(ramp(count, 2)) && tensors[1].equals(ids));
  }
  await written;
  await pipe.write({});
  assert.equal((await pipe.receive()).metadata, 'brpc: ');
  assert.match(pipe.peer, /^127/);
  await pipe.close();
}

withBrpc('we connect to brpc', async () => {
  const server = await startServer(PEER, ['serve']);
  defer(() => server.stop());
  await exchange(connect(server.address, { sharedMemory: true }));
});

withBrpc('brpc connects to us', async () => {
  const listener = await listen(undefined, { sharedMemory: true });
  defer(() => listener.close());
  const peer = run(PEER, ['connect', listener.address]);
  await exchange(await listener.accept());
  assert.equal((await peer).code, 0);
});

test.run();
