// When a call is sent again, and what happens to connections that carry nothing.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { rpcError } from 'tensorwire/rpc';
import { defer, failure, test } from '../support/harness.js';
import { inNamespace, testWhereAllowed } from '../support/namespace.js';
import { rawServer } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { rawClient } from '../support/network.js';
import { matrixClient, matrixPair, matrixServer } from '../support/rpc.js';

const MiB = 1 << 20;

test("a handler's own error is not retried, even with a number that brpc retries", async () => {
  let runs = 0;
  const { Act } = await matrixPair({
    handlers: { Act: () => (runs++, Promise.reject(rpcError(1009, 'no'))) },
  });
  await assert.rejects(Act({}), failure('REMOTE', /no/, { rpcCode: 1009 }));
  assert.equal(runs, 1);
});

for (const sharedMemory of [true, false]) {
  test(`a call that meets a connection which the server had closed is retried, with sharedMemory: ${sharedMemory}`, async () => {
    const { Act } = await matrixPair({ idleTimeoutMs: 5, sharedMemory }, { sharedMemory });
    for (let count = 0; count < 20; count++) await sleep(50 + count).then(() => Act({}));
    const first = await matrixServer({ sharedMemory });
    const client = matrixClient(first.address, { sharedMemory });
    await client.Act({});
    await first.server.close();
    await matrixServer({ name: 'restarted', listen: { address: first.address } });
    assert.equal((await client.Act({})).message.server, 'restarted');
  });
}

test("a new connection is not taken for idle because the server's own loop was blocked", async () => {
  const { address } = await matrixServer({ idleTimeoutMs: 200 });
  const client = await rawClient(address);
  await sleep(20);
  await setImmediate();
  client.socket.write('GET /health HTTP/1.0\r\n\r\n');
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 250);
  assert.match(String(await client.rest()), /^HTTP\/1.1 200/);
});

test('a call is not sent again to a peer that has closed only its sending side, and reads on', async () => {
  const sockets = [];
  let requests = 0;
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    sockets.push(socket.on('error', () => {}));
    socket.on('data', () => socket.writable && socket.write(frame({ correlation_id: ++requests })));
  });
  defer(() => (sockets.forEach((socket) => socket.destroy()), server.close()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { Act } = matrixClient(`127.0.0.1:${server.address().port}`, {
    sharedMemory: false,
    timeoutMs: 2000,
  });
  // Enough of them that the kernel has begun to delay its acknowledgements.
  for (let count = 0; count < 30; count++) await Act({});
  await once(sockets[0].end(), 'finish');
  await assert.rejects(Act({}), failure('CONNECTION', /closed the connection/));
  assert.equal(sockets.length, 1);
});

testWhereAllowed(
  "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c tcp flags rst drop'",
)(
  "a call that crossed a server's close is sent again, though the reset comes well after the close",
  async () => {
    const answer = await inNamespace(async ({ Channel, Server, sh, sleep }) => {
      const serve = (name, address) =>
        new Server({ sharedMemory: false })
          .setCatchAll(() => ({ message: Buffer.from(name) }))
          .listen({ address });
      const { spawn } = await import('node:child_process');
      const script = `import { Server } from 'tensorwire/rpc';
      await new Server().setCatchAll(({ message }) => ({ message })).listen({ address: '127.0.0.1:8000' }); console.log();`;
      const first = spawn(process.execPath, ['--input-type=module', '--eval', script]);
      await new Promise((resolve) => first.stdout.once('data', resolve));
      const channel = new Channel('127.0.0.1:8000', { sharedMemory: false });
      await channel.call('s', 'm', Buffer.of());
      sh(`nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }
      add rule ip t c tcp flags rst drop'; kill -9 ${first.pid}; sleep 0.1`);
      const call = channel.call('s', 'm', Buffer.of());
      await serve('second', '127.0.0.1:8000');
      await sleep(20);
      sh('nft flush ruleset');
      return String(Buffer.from((await call).message));
    });
    assert.equal(answer, 'second');
  },
);

test('when a server closes on a very large call, that is sent once, and its error names the likely cause', async () => {
  const server = await rawServer();
  const { Echo } = matrixClient(server.address, { maxBodySize: 100 * MiB, repeatable: true });
  const call = Echo({}, { attachment: new Uint8Array(65 * MiB) });
  const { socket } = await server.accepted();
  socket.once('data', () => socket.destroy()).resume();
  await assert.rejects(call, failure('CONNECTION', /6815\d{4} bytes may be over .*max_body_size, 67108864/));
  assert.equal(server.peers.length, 1);
});

for (const [how, options] of Object.entries({
  timeoutMs: () => ({ timeoutMs: 100 }),
  'AbortSignal.timeout': () => ({ signal: AbortSignal.timeout(100) }),
})) {
  test(`after ${how} with nothing received, new calls get a fresh connection, and a slow call keeps the old one`, async () => {
    const server = await rawServer();
    const { Act } = matrixClient(server.address);
    const slow = Act({});
    await assert.rejects(Act({}, options()));
    const next = Act({});
    await (await server.accepted(1)).write(frame({ correlation_id: 3 }));
    await next;
    const [old] = server.peers;
    await old.write(frame({ correlation_id: 1 }));
    await slow;
    await old.rest();
  });
}

test('a timeout on a connection that answers other calls leaves it in use', async () => {
  const { Act } = await matrixPair();
  const { peer } = (await Act({})).message;
  const failed = assert.rejects(Act({ sleepMs: 60_000 }, { timeoutMs: 1000 }), failure('TIMEOUT'));
  await Promise.all([Act({}), failed]);
  assert.equal((await Act({})).message.peer, peer);
});

testWhereAllowed(
  "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c tcp sport 1 drop'",
)(
  'a connection that a middlebox has forgotten is replaced, and its place in the server is freed',
  async () => {
    const outcomes = await inNamespace(async ({ Channel, Server, sh, sleep }) => {
      const settings = { sharedMemory: false, stallTimeoutMs: 3000 };
      const server = new Server({ ...settings, maxConnections: 3 });
      const { address } = await server.setCatchAll(({ peer }) => ({ message: Buffer.from(peer) })).listen();
      const call = (channel, timeoutMs) =>
        channel.call('s', 'm', Buffer.of(), { timeoutMs }).then(
          ({ message }) => String(Buffer.from(message)).split(':')[1],
          ({ rpcName }) => rpcName,
        );
      const [hasty, patient, third, fourth] = Array.from({ length: 4 }, () => new Channel(address, settings));
      const ports = [await call(hasty), await call(patient)].join();
      sh(`nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }
        add rule ip t c tcp sport { ${ports} } drop; add rule ip t c tcp dport { ${ports} } drop'`);
      const seen = [await call(hasty, 200), await call(hasty, 2000), await call(patient, Infinity)];
      await sleep(3000);
      return [...seen, await call(third), await call(fourth)].map((each) =>
        /^\d+$/.test(each) ? 'answered' : each,
      );
    });
    assert.deepEqual(outcomes, ['ERPCTIMEDOUT', 'answered', 'ETIMEDOUT', 'answered', 'answered']);
  },
);

test.run();
