// Handlers, interceptors, limits and stopping, with our own client.
import assert from 'node:assert/strict';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { IOBuf, memoryStats } from 'tensorwire';
import { rpcError, Server } from 'tensorwire/rpc';
import { parseFrames } from 'tensorwire/wire';
import { OURS } from '../interop/matrix/peers.js';
import { Matrix } from '../interop/matrix/service.js';
import { defer, failure, kept, test, until } from '../support/harness.js';
import { rawClient, recorder } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { gate, listening, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { pattern } from '../support/samples.js';

const remote = (rpcCode, text, more) => failure('REMOTE', text, { rpcCode, remote: true, ...more });
const hidden = (rpcCode) => remote(rpcCode, /: the server failed to handle the call; its log says why$/);
const NO_RETRY = { maxRetries: 0 };

test('whatever a handler throws or returns wrongly fails that call alone', async () => {
  const nowhere = matrixClient('unix:never-used');
  nowhere.channel.close();
  const cases = [
    [() => assert.fail('broken'), hidden(2001)],
    [() => Promise.reject(null), hidden(2001)],
    [
      () => Promise.reject(rpcError(4242, 'a\nb', { why: 'x' })),
      remote(4242, /a\\u000ab/, {
        errorText: 'a\nb',
        rpcName: undefined,
        userFields: new Map([['why', 'x']]),
      }),
    ],
    [() => nowhere.Act({}), hidden(2001)],
    [() => undefined, hidden(2002)],
    [async () => ({ server: 'x' }), hidden(2002)],
    [() => ({ message: { sever: 'x' } }), hidden(2002)],
    [() => ({ message: {}, attachment: new Uint8Array(2000) }), remote(2002, /maxBodySize/)],
  ];
  const { Act, Echo, Relay, errors } = await matrixPair({
    maxBodySize: 1000,
    handlers: { Act: ({ message }) => cases[message.sleepMs][0](), Relay: undefined },
  });
  await Promise.all(cases.map(([, check], sleepMs) => assert.rejects(Act({ sleepMs }), check)));
  await assert.rejects(Relay({}), remote(2001, /matrix.Matrix.Relay is not implemented/));
  assert.equal((await Echo({ i64: 5 })).message.i64, 5n);
  assert.equal(errors.length, cases.length + 1);
  const log = errors.map(({ message }) => message).join();
  for (const text of [/failed: broken/, /null/, /client was closed/, /must return/, /did you mean "server"/])
    assert.match(log, text);
});

test('an unknown name gets near matches, from a server and when adding a service', async () => {
  const { channel, server, address } = await matrixPair();
  await assert.rejects(
    channel.call('matrix.Matrix', 'ecko', pattern(0)),
    remote(1002, /no method "ecko"; did you mean "Echo"\?/, { endpoint: address, rpcName: 'ENOMETHOD' }),
  );
  await assert.rejects(
    channel.call('Matrics', 'Echo', pattern(0)),
    remote(1001, /did you mean "matrix.Matrix"/),
  );
  await assert.rejects(
    channel.call('Matrix', 'x'.repeat(500_000), pattern(0)),
    remote(1002, /choose "Echo"/),
  );
  assert.throws(
    () => new Server().addService(Matrix, { echo() {} }),
    failure('INVALID_ARGUMENT', /did you mean "Echo"/),
  );
  assert.throws(
    () => server.addService({ ...Matrix, name: 'other.Matrix' }, {}),
    failure('INVALID_ARGUMENT', /added already/),
  );
});

test('a gateway forwards calls, fields and errors, and copies no attachment', async () => {
  const upstream = await matrixPair({ sharedMemory: false });
  const { Echo, Act } = matrixClient(
    await listening(new Server().setCatchAll((call) => upstream.channel.forward(call))),
    { deliverTimeout: true, sharedMemory: false },
  );
  const attachment = pattern(16 << 20);
  const copied = memoryStats().bytesCopied;
  const reply = await Echo({ u64: 7 }, { attachment, userFields: { a: 'b' }, contentType: 'json' });
  assert.ok(memoryStats().bytesCopied - copied < 512 * 1024);
  assert.ok(kept(reply.attachment).equals(attachment));
  assert.deepEqual(
    [reply.message.u64, reply.contentType, reply.userFields],
    [7n, 'json', new Map([['a', 'b']])],
  );
  const { logId, timeoutMs } = (await Act({}, { logId: 9n, timeoutMs: 5000 })).message;
  assert.deepEqual([logId, timeoutMs], [9n, 5000n]);
  await assert.rejects(
    Act({ errorCode: 4242, errorText: 'as it was' }),
    remote(4242, /./, { errorText: 'as it was' }),
  );
  await assert.rejects(Act({ errorCode: 2003 }, NO_RETRY), remote(2004, /./));
  await upstream.server.close();
  await assert.rejects(Act({}, NO_RETRY), { errorText: 'the gateway could not complete the call' });
});

test("an IOBuf given to a call or a reply stays its owner's", async () => {
  const cached = kept(new IOBuf().appendCopy('cached'));
  const { Act } = await matrixPair({
    handlers: { Act: (call) => (call.attachment.dispose(), { message: {}, attachment: cached }) },
  });
  for (let count = 0; count < 2; count++)
    assert.equal(kept((await Act({}, { attachment: cached })).attachment).toString(), 'cached');
});

test('interceptors nest in order on both sides, and can change or refuse a call', async () => {
  const trail = [];
  const noting = (name) => async (call, next) => {
    trail.push(`${name} ${call.method}`);
    const reply = await next();
    trail.push(`/${name}`);
    return reply;
  };
  const guard = (call, next) =>
    call.userFields.get('token') === 'ok' ? next() : Promise.reject(rpcError(1018, 'no token'));
  const { Echo, address } = await matrixPair(
    { interceptors: [noting('s1'), guard, noting('s2')] },
    {
      interceptors: [
        noting('c1'),
        ({ options }, next) => next({ options: { ...options, userFields: { token: 'ok' } } }),
      ],
    },
  );
  await Echo({});
  assert.deepEqual(trail, ['c1 Echo', 's1 Echo', 's2 Echo', '/s2', '/s1', '/c1']);
  await assert.rejects(matrixClient(address).Echo({}), remote(1018, /no token/));
});

test('the limits on calls, bytes and one method give 2004, and lift as calls end', async () => {
  for (const limits of [
    { maxConcurrency: 2 },
    { maxConcurrentBytes: 2500 },
    { service: { maxConcurrency: { Act: 2 } } },
  ]) {
    const held = gate();
    const { Act } = await matrixPair({ ...limits, handlers: { Act: () => held } }, NO_RETRY);
    const call = () => Act({ errorText: 'x'.repeat(1000) });
    const running = [call(), call()];
    await assert.rejects(call(), remote(2004, /the server is busy.*maxConcurren/));
    held.open({ message: {} });
    await Promise.all(running);
    await call();
  }
});

test("a handler's signal fires when the client goes or its delivered deadline passes", async () => {
  let [started, aborted] = [0, 0];
  const Act = ({ signal }) =>
    new Promise(
      (_, reject) => (
        started++,
        signal.addEventListener('abort', () => reject(new Error(String(++aborted))))
      ),
    );
  const pair = await matrixPair({ handlers: { Act } });
  await assert.rejects(pair.Act({}, { timeoutMs: 300, deliverTimeout: true }));
  await until(() => aborted === 1);
  const lost = assert.rejects(pair.Act({}), failure('CLOSED', /./, { remote: false }));
  await until(() => started === 2);
  pair.channel.close();
  await Promise.all([lost, until(() => aborted === 2)]);
});

for (const [kind, wrap] of [
  ['at once', (judge) => judge],
  [
    'later',
    (judge) =>
      (...args) =>
        sleep(30).then(() => judge(...args)),
  ],
]) {
  test(`a credential judged ${kind}: once a connection, and nothing runs or is told before`, async () => {
    const asked = [];
    const authenticate = wrap(
      (credential) => (
        asked.push(String(credential)),
        String(credential) === 'throw' ? assert.fail('secret') : String(credential) === 'ok' && 'alice'
      ),
    );
    const { address } = await matrixServer({ authenticate });
    const { Act } = matrixClient(address, { credential: async () => 'ok' });
    const withdrawn = new AbortController();
    const first = assert.rejects(Act({}, { signal: withdrawn.signal }), failure('ABORTED'));
    const calls = [Act({}), Act({}), Act({})];
    withdrawn.abort();
    await first;
    assert.deepEqual(
      [(await Promise.all(calls)).map(({ message }) => message.user), asked],
      [['alice', 'alice', 'alice'], ['ok']],
    );
    for (const credential of ['bad', 'throw', undefined]) {
      const { channel } = matrixClient(address, { credential });
      const refused = (method) =>
        assert.rejects(
          channel.call('Matrix', method, pattern(0)),
          remote(1004, /: the credential was refused$/),
        );
      await Promise.all([refused('Nope'), refused('Act'), refused('Act')]);
    }
    assert.deepEqual(asked, ['ok', 'bad', 'throw', '']);
  });
}

test('a graceful stop waits for a handler, while its client goes elsewhere', async () => {
  const held = gate();
  let entered = 0;
  const [a, b] = [
    await matrixServer({ handlers: { Act: () => (entered++, held) } }),
    await matrixServer({ name: 'b' }),
  ];
  const { Act, channel } = matrixClient([a.address, b.address]);
  const slow = Act({}, { server: a.address });
  await until(() => entered === 1);
  const closed = a.server.close();
  for (let count = 0; count < 4; count++) assert.equal((await Act({})).message.server, 'b');
  assert.deepEqual(
    [a.errors.map(({ rpcCode }) => rpcCode), (await channel.servers())[0].state],
    [[2003], 'down'],
  );
  held.open({ message: { server: 'a' } });
  assert.equal((await slow).message.server, 'a');
  await closed;
});

test('idle connections are closed on request, and busy ones are not', async () => {
  const { address, Act } = await matrixPair({ idleTimeoutMs: 100 }, NO_RETRY);
  const [silent, spoken] = [await rawClient(address), await rawClient(address)];
  await spoken.write(frame({ request: { service_name: 'Matrix', method_name: 'Act' } }));
  await Promise.all([silent.rest(), spoken.rest(), Act({ sleepMs: 500 })]);
  assert.equal((await spoken.frames(1)).length, 1);
});

test('several processes share a port', async () => {
  const { address } = await OURS.serve({ name: 'a', reusePort: true });
  await OURS.serve({ name: 'b', reusePort: true, address });
  const { Act } = matrixClient(address, { connectionType: 'short' });
  const replies = await Promise.all(Array.from({ length: 40 }, () => Act({})));
  assert.deepEqual([...new Set(replies.map(({ message }) => message.server))].sort(), ['a', 'b']);
  await assert.rejects(new Server().listen({ address }), failure('CONNECTION', /EADDRINUSE/));
});

test('so do worker threads', async () => {
  const { address } = await matrixServer({ name: 'main', listen: { reusePort: true } });
  const worker = new Worker(new URL('../interop/matrix/serve.js', import.meta.url), {
    argv: [JSON.stringify({ name: 'worker', reusePort: true, address })],
    stdout: true,
  });
  defer(() => worker.terminate());
  await once(worker.stdout, 'data');
  const { Act } = matrixClient(address, { connectionType: 'short' });
  const replies = await Promise.all(Array.from({ length: 40 }, () => Act({})));
  assert.deepEqual([...new Set(replies.map(({ message }) => message.server))].sort(), ['main', 'worker']);
});

test('a checksum over the attachment covers the call and its reply', async () => {
  const { address, relayed } = await recorder((await matrixServer()).address);
  const { Echo, channel } = matrixClient(address, { checksum: 'with-attachment' });
  kept((await Echo({}, { attachment: pattern(9) })).attachment);
  channel.close();
  for (const bytes of Object.values(await relayed)) {
    bytes[bytes.length - 1] ^= 1;
    failure('BAD_CHECKSUM')(parseFrames(bytes)[0].error);
  }
});

test('calls are published on diagnostics_channel', async () => {
  const events = [];
  for (const name of ['client:start', 'server:start', 'server:end', 'client:end']) {
    const listener = ({ method, logId, error, durationMs, attempts }) =>
      events.push([name, method, logId, error?.rpcCode, durationMs > 0, attempts]);
    subscribe(`tensorwire:${name}`, listener);
    defer(() => unsubscribe(`tensorwire:${name}`, listener));
  }
  await assert.rejects((await matrixPair()).Act({ errorCode: 7 }, { logId: 3n }));
  assert.deepEqual(events, [
    ['client:start', 'Act', 3n, undefined, false, undefined],
    ['server:start', 'Act', 3n, undefined, false, undefined],
    ['server:end', 'Act', 3n, 7, true, undefined],
    ['client:end', 'Act', 3n, 7, true, 1],
  ]);
});

test('HTTP on the same port gives health, status and metrics, the last two only with the credential', async () => {
  const { address, Act } = await matrixPair(
    { authenticate: (given) => String(given) === 'key' && 'me' },
    { credential: 'key' },
  );
  await Act({ sleepMs: 20 });
  await assert.rejects(Act({ errorCode: 7 }));
  const get = async (path, init) => {
    const response = await fetch(`http://${address}${path}`, init);
    return `${response.status} ${await response.text()}`;
  };
  const known = { headers: { authorization: 'key' } };
  assert.equal(await get('/health?x=1'), '200 OK');
  assert.match(await get('/status'), /^403/);
  assert.match(
    await get('/status', known),
    /^200 connection_count: [2-4]\n[^]*\[matrix.Matrix.Act\]\ncount: 1\nerror: 1\nlatency: \d{5,}\n/,
  );
  assert.match(
    await get('/brpc_metrics', known),
    /_matrix_matrix_act\{quantile="0.99"\} \d{5,}\n[^]*_act_count 1\n.*\n.*_act_error 1\n/,
  );
  assert.match(await get('/Matrix/Act', { method: 'POST', body: '{}' }), /^401 .*credential was refused/);
  await assert.rejects(fetch(`http://${(await matrixServer({ http: false })).address}/health`));
});

test.run();
