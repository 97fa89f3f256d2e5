// The feature matrix. A row runs in both directions unless it says otherwise, and against brpc; `java` adds brpc-java.
// docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { Tensor } from 'tensorwire';
import { bytesOfString, Channel, fanOut, Server } from 'tensorwire/rpc';
import { certificates } from '../../support/certificates.js';
import { survivesChurn } from '../../support/churn.js';
import { scratch } from '../../support/commands.js';
import { defer, failure, kept, until } from '../../support/harness.js';
import { freePort } from '../../support/network.js';
import { floats, pattern } from '../../support/samples.js';
import { calls, codeOf, echoes, LISTED, oneCall, successes, tensorsRow } from './calls.js';
import { OURS } from './peers.js';
import { batchOf, Matrix } from './service.js';

const serversIn = (results) => results.map(({ message }) => message.server);
const timesEach = (names) => ['a', 'b', 'c'].map((name) => names.filter((each) => each === name).length);

async function threeServers(server, tags = []) {
  const servers = await Promise.all(['a', 'b', 'c'].map((name) => server.serve({ name })));
  const entries = servers.map(({ address }, index) => `${address} ${tags[index] ?? ''}`.trim());
  return { servers, entries, list: `list://${entries}` };
}

function ourClient(target, options) {
  const channel = new Channel(target, options);
  defer(() => channel.close());
  return { channel, ...channel.client(Matrix) };
}

const connections =
  (connectionType, check) =>
  async ({ client, server }) => {
    const results = await successes(
      client,
      (await server.serve()).address,
      'Act',
      {},
      { connectionType, count: 5 },
    );
    check(new Set(results.map(({ message }) => message.peer)).size);
  };

const streamsEcho = (order, messages) =>
  oneCall('Act', {}, { streams: 1, streamMessages: messages, ...order }, ({ streamMessages }) => {
    const expected = Array(order.streams ?? 1)
      .fill(messages)
      .flat();
    assert.equal(streamMessages.length, expected.length);
    assert.ok(expected.every((message, index) => Buffer.from(message).equals(streamMessages[index])));
  });

/** The second byte of its last character is a backslash. */
const GBK = Uint8Array.of(0xc2, 0xcc, 0xb2, 0xe8, 0xb1, 0x5c);
const IDS = Tensor.wrap(BigInt64Array.of(2n ** 62n, -1n, 3n), [3, 1]);
const ramp = (step) =>
  Tensor.wrap(
    Float32Array.from({ length: 50_001 }, (_, index) => index * step),
    [3, 16_667],
  );
const BATCH = new Map([
  ['x', ramp(1)],
  ['ids', IDS],
]);

export const ROWS = [
  { name: 'Every field type, with exact 64-bit integers', java: true, run: echoes() },
  { name: 'An attachment of 3 MiB', java: true, run: echoes({ attachment: pattern(3 << 20) }) },
  ...['Snappy', 'gzip', 'zlib'].map((name, index) => ({
    name,
    java: true,
    run: echoes({ compressType: index + 1, attachment: pattern(9) }),
  })),
  { name: 'CRC32C', run: echoes({ checksum: 1, compressType: 1, attachment: pattern(9) }) },
  {
    name: 'CRC32C over the attachment',
    after117: true,
    run: oneCall(
      'Echo',
      { plainText: 'covered' },
      { checksum: 2, attachment: pattern(100_000) },
      ({ attachment }) => assert.deepEqual(attachment, pattern(100_000)),
    ),
  },
  { name: "brpc's JSON", run: echoes({ contentType: 1 }) },
  { name: 'Proto-JSON', run: echoes({ contentType: 2, compressType: 2 }) },
  ...['protobuf', "brpc's JSON"].map((name, contentType) => ({
    name: `A proto2 string that is not UTF-8, in ${name}`,
    run: oneCall('Echo', { plainText: GBK }, { contentType }, ({ message }) =>
      assert.deepEqual(bytesOfString(message.plainText), GBK),
    ),
  })),
  { name: 'A service named without its package', run: echoes({ shortName: true }) },
  {
    name: 'User fields',
    run: oneCall('Echo', {}, { userFields: { tenant: '蓝色', '': '' } }, ({ userFields }) =>
      assert.deepEqual(Object.fromEntries(userFields), { tenant: '蓝色', '': '' }),
    ),
  },
  {
    name: 'Log, request and trace ids, and the deadline',
    run: oneCall(
      'Act',
      {},
      { logId: 2n ** 64n - 2n, requestId: 'req-7', traceId: 2n ** 63n + 5n, timeoutMs: 7000 },
      ({ message }) => {
        assert.deepEqual(
          [message.logId, message.requestId, message.traceId, message.timeoutMs],
          [2n ** 64n - 2n, 'req-7', 2n ** 63n + 5n, 7000n],
        );
      },
    ),
  },
  {
    name: "A handler's error text, and a timeout",
    java: true,
    async run({ client, server }) {
      const { address } = await server.serve();
      assert.match(
        (await calls(client, address, 'Act', { errorCode: 4242, errorText: 'no way' }))[0].errorText,
        /no way/,
      );
      assert.equal(await codeOf(client, address, 'Act', { sleepMs: 3000 }, { timeoutMs: 500 }), 1008);
    },
  },
  {
    name: "A handler's error number, and error 2004 over the concurrency limit",
    async run({ client, server }) {
      const { address } = await server.serve({ concurrency: 2 });
      assert.equal(await codeOf(client, address, 'Act', { errorCode: 4242 }), 4242);
      const results = await calls(client, address, 'Act', { sleepMs: 700 }, { count: 5, atOnce: true });
      assert.deepEqual(results.map(({ errorCode }) => errorCode).sort(), [0, 0, 2004, 2004, 2004]);
    },
  },
  {
    name: 'Authentication, on each new connection',
    async run({ client, server }) {
      const { address } = await server.serve({ credential: 'open-sesame' });
      for (const more of [{ atOnce: true }, { connectionType: 'short' }]) {
        const results = await successes(
          client,
          address,
          'Act',
          {},
          { credential: 'open-sesame', count: 3, ...more },
        );
        assert.deepEqual(
          results.map(({ message }) => message.user),
          ['alice', 'alice', 'alice'],
        );
      }
      assert.equal(await codeOf(client, address, 'Act', {}, { credential: 'wrong' }), 1004);
    },
  },
  { name: 'A single connection', java: true, run: connections('single', (count) => assert.equal(count, 1)) },
  { name: 'Pooled connections', java: true, run: connections('pooled', (count) => assert.ok(count < 5)) },
  { name: 'Short connections', java: true, run: connections('short', (count) => assert.equal(count, 5)) },
  {
    name: 'IPv6',
    ipv6: true,
    run: async (pair) => echoes({}, { address: `[::1]:${await freePort('::1')}` })(pair),
  },
  {
    name: 'Unix sockets',
    run: (pair) => echoes({ attachment: pattern(1 << 20) }, { address: `unix:${scratch('socket')}` })(pair),
  },
  {
    name: 'Verified TLS, and plain connections on the same port when allowed',
    async run({ client, server }) {
      const { ca, server: keys, stranger } = certificates();
      const { address } = await server.serve(keys);
      const [{ attachment }] = await successes(
        client,
        address,
        'Echo',
        {},
        { ca, attachment: pattern(3 << 20) },
      );
      assert.ok(Buffer.from(attachment).equals(pattern(3 << 20)));
      await successes(client, address, 'Act', {});
      assert.notEqual(await codeOf(client, address, 'Act', {}, { ca: stranger.cert }), 0);
    },
  },
  {
    name: 'Mutual TLS',
    async run({ client, server }) {
      const { ca, server: keys, client: own, stranger } = certificates();
      const { address } = await server.serve({ ...keys, ca });
      await successes(client, address, 'Act', {}, { ca, ...own });
      for (const other of [{}, stranger])
        assert.notEqual(await codeOf(client, address, 'Act', {}, { ca, ...other }), 0);
    },
  },
  {
    name: "A service's own tensor layout",
    java: true,
    run: tensorsRow(
      'Scale',
      BATCH,
      batchOf(BATCH),
      new Map([
        ['ids', IDS],
        ['x', ramp(2)],
      ]),
    ),
  },
  { name: 'The ready-made layout', run: tensorsRow('Relay', LISTED, {}, LISTED) },
  {
    name: 'A stream with flow control and a small window',
    run: streamsEcho(
      { windowSize: 1000 },
      Array.from({ length: 3000 }, (_, index) => pattern(1 + (index % 2000), index)),
    ),
  },
  {
    name: 'Stream messages split into frames',
    run: streamsEcho({}, [pattern(5), pattern(20 << 20), pattern(1_000_001)]),
  },
  { name: 'Several streams on one call', run: streamsEcho({ streams: 3 }, [pattern(5), pattern(3 << 20)]) },
  {
    name: 'Streams that the server closes or rejects, or whose call fails',
    async run({ client, server }) {
      const { address } = await server.serve();
      const [{ streamMessages }] = await successes(
        client,
        address,
        'Act',
        {},
        { streams: 1, streamMessages: ['last', 'bye'].map((text) => Buffer.from(text)) },
      );
      assert.deepEqual(
        streamMessages.map((bytes) => Buffer.from(bytes).toString()),
        ['last'],
      );
      assert.equal(await codeOf(client, address, 'Act', { errorCode: 4242 }, { streams: 1 }), 4242);
      assert.equal(
        await codeOf(client, (await server.serve({ streams: false })).address, 'Act', {}, { streams: 1 }),
        1003,
      );
    },
  },
  {
    name: 'A tensor over the frame limit, on a stream',
    oursIsClient: true,
    async run({ server }) {
      const [stream] = (await ourClient((await server.serve()).address).Act({}, { streams: 1 })).streams;
      const tensor = floats(100 << 20);
      const [, back] = await Promise.all([stream.writeTensor('w', tensor), stream.readTensor()]);
      assert.ok(kept(back.tensor).equals(tensor));
      await stream.close();
    },
  },
  {
    name: '`list://` and `file://`; `rr`, `wrr`, `random` and `la`',
    async run({ client, server }) {
      const { list, entries } = await threeServers(server, [1, 2, 5]);
      const file = scratch('servers');
      writeFileSync(file, `# three\n${entries.join('\n')}\n`);
      const spread = async (address, balancer, action = {}) =>
        timesEach(serversIn(await successes(client, address, 'Act', action, { balancer, count: 240 })));
      assert.deepEqual(await spread(`file://${file}`, 'rr'), [80, 80, 80]);
      assert.deepEqual(await spread(list, 'wrr'), [30, 60, 150]);
      assert.ok((await spread(list, 'random')).every((count) => count > 30));
      assert.ok((await spread(list, 'la', { only: 'a', sleepMs: 30 }))[0] < 50);
    },
  },
  {
    name: 'DNS naming',
    run: async ({ client, server }) =>
      successes(
        client,
        `http://localhost:${(await server.serve()).address.split(':')[1]}`,
        'Act',
        {},
        { balancer: 'rr' },
      ),
  },
  {
    name: 'The three consistent hashes choose the servers that brpc does',
    oursIsClient: true,
    async run({ server }) {
      const { list } = await threeServers(server);
      const requestCodes = [
        0,
        2 ** 32 - 1,
        ...new Uint32Array(pattern(4000).buffer).map((code, index) => Math.imul(code + index, 0x9e3779b1)),
      ];
      for (const balancer of [
        'c_murmurhash',
        'c_md5',
        'c_ketama',
        'c_md5:replicas=7',
        'C_Ketama:replicas=8 hold_seconds=1',
      ]) {
        const order = { balancer, requestCodes, count: requestCodes.length };
        const [ours, theirs] = await Promise.all(
          [OURS, server].map(async (client) =>
            serversIn(await successes(client, list.replace('127.0.0.1', 'localhost'), 'Act', {}, order)),
          ),
        );
        assert.deepEqual(ours, theirs, balancer);
        assert.ok(timesEach(ours).every((count) => count > 0));
      }
    },
  },
  {
    name: 'With `min_working_instances`, a cluster that is down fails its calls as in brpc',
    oursIsClient: true,
    async run({ server }) {
      const stopped = await server.serve();
      await stopped.stop();
      for (const name of ['rr', 'random']) {
        const order = { balancer: `${name}:min_working_instances=2 hold_seconds=5`, count: 4, maxRetries: 0 };
        for (const client of [OURS, server]) {
          const results = await calls(client, `list://${stopped.address}`, 'Act', {}, order);
          const codes = results.map(({ errorCode }) => errorCode);
          assert.deepEqual(codes, [111, 112, 1018, 1018], client.name);
        }
      }
    },
  },
  {
    name: 'Retries on another server; backup requests',
    async run({ client, server }) {
      const { list } = await threeServers(server);
      const order = { balancer: 'rr', count: 9, maxRetries: 2 };
      assert.equal(
        timesEach(serversIn(await successes(client, list, 'Act', { only: 'a', errorCode: 2004 }, order)))[0],
        0,
      );
      assert.equal(
        timesEach(
          serversIn(
            await successes(client, list, 'Act', { only: 'b', sleepMs: 20_000 }, { ...order, backupMs: 100 }),
          ),
        )[1],
        0,
      );
    },
  },
  {
    name: 'A graceful stop finishes running calls, and answers new ones with 2003',
    async run({ client, server }) {
      const running = await server.serve();
      const results = calls(
        client,
        running.address,
        'Act',
        { sleepMs: 3000 },
        { count: 12, atOnce: true, staggerMs: 200 },
      );
      await until(async () =>
        /act_concurrency [1-9]/.test(await (await fetch(`http://${running.address}/brpc_metrics`)).text()),
      );
      const stopped = running.stop('SIGINT');
      const codes = (await results).map(({ errorCode }) => errorCode);
      assert.deepEqual([codes[0], codes.find(Boolean), (await stopped).code], [0, 2003, 0], String(codes));
    },
  },
  {
    name: 'Under load, one server killed and one stopped, then both restarted',
    oursIsClient: true,
    run: ({ server }) => survivesChurn(server.serve, { healthCheckPath: '/health', repeatable: true }),
  },
  {
    name: 'The circuit breaker; fan-out',
    oursIsClient: true,
    async run({ server }) {
      const { channel, Act } = ourClient((await threeServers(server)).list, {
        circuitBreaker: { windowSize: 10, errorPercent: 30 },
      });
      const everywhere = async (action, failLimit) =>
        fanOut(await channel.servers(), ({ address }, signal) => Act(action, { server: address, signal }), {
          failLimit,
        });
      const action = { only: 'b', errorCode: 4242 };
      for (const count of [1, 2])
        assert.deepEqual(
          (await everywhere(action, 2)).map(({ value }) => value?.message.server),
          ['a', undefined, 'c'],
          count,
        );
      await assert.rejects(everywhere(action, 1), failure('LIMIT_EXCEEDED', /4242/, { rpcCode: 1005 }));
      assert.deepEqual(
        (await channel.servers()).map(({ state }) => state),
        ['up', 'isolated', 'up'],
      );
    },
  },
  {
    name: 'A tensorwire gateway between two peers',
    java: true,
    oursIsClient: true,
    async run({ server }) {
      const { channel } = ourClient((await server.serve()).address);
      const gateway = new Server().setCatchAll((call) => channel.forward(call));
      defer(() => gateway.close());
      await echoes({ compressType: 2, attachment: pattern(1 << 20) })({
        client: server,
        server: { serve: () => gateway.listen() },
      });
    },
  },
  {
    name: '`/health` and the names of per-method metrics match those of brpc',
    oursIsClient: true,
    async run({ server }) {
      const [ours, theirs] = await Promise.all(
        [OURS, server].map(async (peer) => {
          const { address } = await peer.serve();
          await successes(OURS, address, 'Act', {});
          const page = async (path) => (await fetch(`http://${address}${path}`)).text();
          assert.equal(await page('/health'), 'OK');
          await until(async () => /matrix_act_count 1/.test(await page('/brpc_metrics')));
          return (await page('/brpc_metrics'))
            .replaceAll(`_${address.split(':')[1]}_`, '_')
            .match(/^rpc_server\S+/gm);
        }),
      );
      assert.deepEqual(
        ours.filter((name) => !theirs.includes(name)),
        ['rpc_server_connection_count'],
      );
    },
  },
];
