// Both directions against real brpc 1.17.0. With RECORD_FIXTURES=1 it also rewrites fixtures/accepted.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { writeFileSync } from 'node:fs';
import { Tensor } from 'tensorwire';
import { failure, fixturePath, kept, test, testUnless } from '../support/harness.js';
import { clientOf, recorder, serverWithClient } from '../support/network.js';
import { floats } from '../support/samples.js';
import { brpcPush, brpcServer, NO_BRPC } from './brpc-peer.js';
import { EXCHANGES, pushAndFetch } from './exchanges.js';

const MiB = 1 << 20;
const withBrpc = testUnless(NO_BRPC);

async function record(name, relayed) {
  const streams = await relayed;
  if (!process.env.RECORD_FIXTURES) return;
  for (const [side, bytes] of Object.entries(streams))
    writeFileSync(fixturePath(`accepted/${name}.${side}.bin`), bytes);
}

for (const [name, [variables, options, flags]] of Object.entries(EXCHANGES)) {
  withBrpc(`our client with a brpc server: ${name}`, async () => {
    const { address, relayed } = await recorder(await brpcServer());
    const client = clientOf(address, options);
    await pushAndFetch(client, variables);
    client.close();
    await record(`our-client-${name}`, relayed);
  });

  withBrpc(`a brpc client with our server: ${name}`, async () => {
    const { server, address: target } = await serverWithClient();
    const { address, relayed } = await recorder(target);
    await brpcPush(address, variables, ...flags);
    for (const [key, value] of variables) assert.ok(server.store.get(key).equals(value), key);
    await record(`our-server-${name}`, relayed);
  });
}

withBrpc('many calls at once, which brpc answers in its own order', async () => {
  const client = clientOf(await brpcServer());
  await Promise.all(
    Array.from({ length: 200 }, (_, index) =>
      pushAndFetch(client, new Map([[`w${index}`, floats(4 * index ** 2, index)]])),
    ),
  );
  await client.notify('BATCH_BARRIER@RECV');
  await assert.rejects(client.get('absent'), failure('NOT_FOUND'));
});

withBrpc("the body limit is brpc's to the byte, and can be raised on both sides", async () => {
  const address = await brpcServer();
  const bytes = new Uint8Array(64 * MiB);
  const client = clientOf(address, { anyDtype: true });
  const overhead = await client.send('w', Tensor.wrap(bytes)).catch(({ value }) => value - bytes.length);
  await client.send('w', Tensor.wrap(bytes.subarray(overhead)));
  const roomy = { anyDtype: true, maxBodySize: 128 * MiB };
  const eager = clientOf(address, { ...roomy, repeatable: true });
  const attempts = [];
  const onEnd = (event) => attempts.push(event.attempts);
  subscribe('tensorwire:client:end', onEnd);
  await assert.rejects(
    eager.send('w', Tensor.wrap(bytes.subarray(overhead - 1))),
    failure('CONNECTION', /server's own limit/),
  );
  unsubscribe('tensorwire:client:end', onEnd);
  assert.deepEqual(attempts, [1]);

  const large = new Map([['w', floats(100 * MiB)]]);
  await pushAndFetch(clientOf(await brpcServer('--max_body_size=134217728'), roomy), large);
  const strict = await serverWithClient();
  await assert.rejects(
    brpcPush(strict.address, large, '--by_reference'),
    /the limit is 67108864 \(maxBodySize\)/,
  );
  assert.equal(strict.errors.length, 1);
  const ours = await serverWithClient(roomy);
  await brpcPush(ours.address, large, '--max_body_size=134217728', '--by_reference');
  assert.ok(kept(ours.server.store.get('w')).equals(large.get('w')));
});

test.run();
