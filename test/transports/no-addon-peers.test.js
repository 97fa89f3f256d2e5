// What the behaviour suite does not show of `node:net`: other peers, addresses and commands. test/run.js runs this under --no-addons.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Tensor } from 'tensorwire';
import { Server, socketBackend } from 'tensorwire/rpc';
import { brpcPush, brpcServer, NO_BRPC } from '../interop/brpc-peer.js';
import { pushAndFetch } from '../interop/exchanges.js';
import { certificates } from '../support/certificates.js';
import { fileOf, scratch } from '../support/commands.js';
import { defer, failure, kept, test, testUnless } from '../support/harness.js';
import { clientOf, freePort, rawClient, serverWithClient } from '../support/network.js';
import { CLI, cli, run, startServer } from '../support/processes.js';
import { BRPC_HELLO, REFUSAL, take } from '../support/rdma-hello.js';
import { listening, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { assertHolds, storeClient, storePair } from '../support/store.js';
import { shmAddress, withTls } from '../support/transports.js';

const WHY = /cannot load the native addon \(Node forbids addons\); .*drop --no-addons/;
const env = { ...process.env, NODE_OPTIONS: process.env.NODE_OPTIONS.replaceAll('--no-addons', '') };
const w = floats(3 << 20);

withTls('every protocol and service works with no option set', async () => {
  const { ca, server } = certificates();
  const tour = join(import.meta.dirname, 'tour.js');
  const { code, stdout, stderr } = await run(process.execPath, [tour, ca, server.cert, server.key]);
  assert.equal(code, 0, stdout + stderr);
  assert.match(stdout, /^node:net: .*\n(ok .*\n)+done\n$/);
});

test('the library and the command say which sockets are in use, and why', async () => {
  assert.equal(socketBackend().name, 'node:net');
  assert.match(socketBackend().reason, WHY);
  const [without, withAddon] = await Promise.all([cli(['devices']), cli(['devices'], { env })]);
  assert.ok(without.stdout.endsWith(`\nsockets: node:net, which copies: ${socketBackend().reason}\n`));
  assert.match(withAddon.stdout, /\nsockets: addon\n$/);
});

test('it calls a server that has the addon, and is called by such a client', async () => {
  const theirs = await startServer(process.execPath, [CLI, 'serve', '--port=0'], { env });
  defer(() => theirs.stop());
  const client = storeClient(theirs.address);
  await client.push('m', { w });
  await assertHolds(client, 'm', { w });
  assert.equal(client.transports[0].transport, 'tcp');

  const [ours, file] = [await storePair(), scratch('m.safetensors')];
  await ours.client.push('m', { w });
  for (const words of [
    ['get', ours.address, '--model=m', '-o', file],
    ['send', ours.address, file, '--model=back'],
  ]) {
    const { code, stderr } = await cli(words, { env });
    assert.equal(code, 0, stderr);
  }
  await assertHolds(ours.client, 'back', { w });
});

testUnless(NO_BRPC)('it calls a brpc server, and is called by a brpc client', async () => {
  const variables = new Map(Object.entries({ small: floats(4), w }));
  await pushAndFetch(clientOf(await brpcServer()), variables);
  const { server, address } = await serverWithClient();
  await brpcPush(address, variables);
  assert.ok(kept(server.store.get('w')).equals(w));
});

test('what needs the addon says so, and what only prefers it goes on', async () => {
  const missing = failure('UNSUPPORTED', WHY);
  await assert.rejects(new Server().listen({ address: shmAddress() }), missing);
  await assert.rejects(matrixClient(shmAddress()).Echo({}), missing);
  await assert.rejects(new Server({ rdma: 'require' }).listen(), missing);
  const preferred = { rdma: 'prefer', sharedMemory: true };
  const pair = await matrixPair(preferred, { ...preferred, lendPages: true, onError: missing });
  assert.ok(kept((await pair.Relay({}, { tensors: { w } })).tensors.get('w')).equals(w));
  await assert.rejects(matrixClient(pair.address, { rdma: 'require' }).Echo({}), missing);
  const asking = await rawClient(pair.address);
  await asking.write(BRPC_HELLO);
  assert.deepEqual(await take(asking, REFUSAL.length), REFUSAL);
});

test('a peer that does not read holds the sender back', async () => {
  const deaf = createServer({ pauseOnConnect: true }, (socket) => defer(() => socket.destroy()));
  defer(() => deaf.close());
  await once(deaf.listen(0, '127.0.0.1'), 'listening');
  const { Relay, channel } = matrixClient(`127.0.0.1:${deaf.address().port}`, { stallTimeoutMs: 300 });
  const tensors = [Tensor.wrap(new Uint8Array(60 << 20))];
  const before = process.memoryUsage().arrayBuffers;
  const call = assert.rejects(Relay({}, { tensors }), failure('TIMEOUT', /stallTimeoutMs/));
  await sleep(200);
  assert.ok(process.memoryUsage().arrayBuffers - before < 4 << 20);
  await call;
  assert.ok(channel.traffic.sentBytes < 30 << 20);
});

test('a port that is taken is named, and reusePort shares one or says why not', async () => {
  const { address } = await matrixServer();
  await assert.rejects(
    new Server().listen({ address }),
    failure('CONNECTION', /EADDRINUSE/, { rpcCode: 98 }),
  );
  const shared = { port: await freePort(), reusePort: true };
  const both = async () => [await listening(new Server(), shared), await listening(new Server(), shared)];
  if (parseInt(process.versions.node) > 21) assert.equal(new Set(await both()).size, 1);
  else await assert.rejects(both(), failure('UNSUPPORTED', /Node 22\.12/, { field: 'reusePort' }));
});

test("a server removes its own socket file, and not its successor's", async () => {
  const path = scratch('socket');
  const listen = { address: `unix:${path}` };
  const first = await matrixServer({ listen });
  rmSync(path);
  const second = await matrixServer({ listen });
  await first.server.close();
  await matrixClient(listen.address).Echo({});
  await second.server.close();
  assert.ok(!existsSync(path));
});

test('the workers of node:cluster share a port', async () => {
  const program = `import cluster from 'node:cluster';
    import { once } from 'node:events';
    import { Channel, Server } from '${import.meta.resolve('tensorwire/rpc')}';
    const address = '127.0.0.1:${await freePort()}';
    if (cluster.isPrimary) {
      await Promise.all([cluster.fork(), cluster.fork()].map((worker) => once(worker, 'message')));
      const seen = new Set();
      while (seen.size < 2) seen.add((await new Channel(address).call('s', 'm', Buffer.of())).message[0]);
      console.log([...seen].sort());
      for (const worker of Object.values(cluster.workers)) worker.kill();
    } else {
      await new Server().setCatchAll(() => ({ message: Buffer.of(cluster.worker.id) })).listen({ address });
      process.send('ready');
    }`;
  const { stdout, stderr } = await run(process.execPath, [fileOf(program, 'cluster.mjs')]);
  assert.deepEqual([stdout, stderr], ['[ 1, 2 ]\n', '']);
});

test.run();
