// What a server says about itself to probes and scrapers.
import assert from 'node:assert/strict';
import { Channel, loadProto, rpcError } from 'tensorwire/rpc';
import { defer, failure, test } from '../support/harness.js';
import { ask } from '../support/http.js';
import { gate } from '../support/rpc.js';
import { tickerClient, tickerPair, tickerServer } from '../support/ticker.js';

const Health = loadProto(new URL('../../proto/grpc_health.proto', import.meta.url)).service('Health');

function healthOf(address, options) {
  const channel = new Channel(address, { protocol: 'h2:grpc', ...options });
  defer(() => channel.close());
  return channel.client(Health);
}

test('the ready hook decides /health and gRPC health, which need no credential and pass no limit', async () => {
  let ready = () => false;
  const held = gate();
  const options = {
    ready: async () => ready(),
    authenticate: (given) => given.length > 0,
    maxConcurrency: 1,
  };
  const { address, errors } = await tickerServer({ ...options, handlers: { One: () => held } });
  const call = tickerClient(address, { credential: 'x' }).One({});
  const { Check, Watch } = healthOf(address);
  const both = async (service) => [
    (await ask(address, '/health')).status,
    (await Check({ service })).message.status,
  ];
  assert.deepEqual(await both(''), [503, 'NOT_SERVING']);
  ready = () => true;
  assert.deepEqual(await both('test.Ticker'), [200, 'SERVING']);
  ready = () => assert.fail('the database is down');
  assert.deepEqual(await both(''), [503, 'NOT_SERVING']);
  assert.match(errors[0].message, /ready hook failed: the database is down/);
  await assert.rejects(
    Check({ service: 'Other' }),
    failure('REMOTE', /no service "Other"/, { grpcStatus: 5 }),
  );
  await assert.rejects(Watch({}).next(), failure('REMOTE', /credential/, { grpcStatus: 16 }));
  held.open({ message: {} });
  await call;
});

test('a watcher hears of each change, and does not hold up a server that closes', async () => {
  let ready = false;
  const { address, server } = await tickerServer({ ready: () => ready });
  const seen = [];
  let closed;
  for await (const { message } of healthOf(address).Watch({})) {
    if (seen.push(message.status) === 1) ready = true;
    else closed ??= server.close({ graceMs: Infinity });
  }
  await closed;
  assert.deepEqual(seen, ['NOT_SERVING', 'SERVING', 'NOT_SERVING']);
});

test('while a server drains, probes on new connections are told so', async () => {
  const [entered, held] = [gate(), gate()];
  const { address, server, One } = await tickerPair(
    { handlers: { One: () => (entered.open(), held) } },
    { protocol: 'http' },
  );
  const call = One({});
  await entered;
  const closed = server.close();
  assert.equal((await healthOf(address).Check({})).message.status, 'NOT_SERVING');
  assert.deepEqual(
    [(await ask(address, '/health')).text, (await ask(address, '/Ticker/One')).status],
    ['stopping', 503],
  );
  held.open({ message: {} });
  await Promise.all([call, closed]);
});

test('metrics have labels for the protocol and the outcome, and a histogram', async () => {
  const One = ({ message: { n } }) => (n ? Promise.reject(rpcError(n, 'no')) : { message: {} });
  const { address } = await tickerServer({ handlers: { One } });
  for (const protocol of ['baidu_std', 'h2:grpc', 'h2:grpc'])
    await tickerClient(address, { protocol }).One({});
  const client = tickerClient(address, { protocol: 'http' });
  for (let n = 4000; n < 4070; n++) await assert.rejects(client.One({ n }));
  const lines = (await ask(address, '/metrics')).text.split('\n');
  const labels = 'service="test.Ticker",method="One"';
  for (const line of [
    `calls_total{${labels},protocol="baidu_std",code="0"} 1`,
    `calls_total{${labels},protocol="h2:grpc",code="0"} 2`,
    `calls_total{${labels},protocol="http",code="4000"} 1`,
    `calls_total{${labels},protocol="http",code="other"} 7`,
    `calls_in_progress{${labels}} 0`,
    `call_duration_seconds_bucket{${labels},le="60"} 73`,
    `call_duration_seconds_bucket{${labels},le="+Inf"} 73`,
    `call_duration_seconds_count{${labels}} 73`,
  ])
    assert.ok(lines.includes(`tensorwire_server_${line}`), line);
});

test("brpc's /version, /vars and /connections", async () => {
  const { address, One } = await tickerPair({}, { protocol: 'h2' });
  await One({});
  const textAt = async (path) => (await ask(address, path)).text;
  assert.match(await textAt('/connections'), /^CreatedTime.*\n\S+Z \| 127\.0\.0\.1:\d+ \| h2\n.* \| http\n$/);
  assert.equal(await textAt('/version'), 'test.Ticker');
  assert.equal((await ask((await tickerServer({ version: '1.2' })).address, '/version')).text, '1.2');
  const name = `rpc_server_${address.split(':')[1]}_test_ticker_one_count`;
  assert.match(await textAt('/vars'), new RegExp(`^${name} : 1$`, 'm'));
  assert.equal(await textAt('/vars/pid;*on$_count'), `pid : ${process.pid}\n${name} : 1\n`);
  assert.equal((await ask(address, `/vars/${'*a'.repeat(400)}z`)).status, 404);
  assert.equal((await ask(address, '/vars', { body: '' })).status, 405);
});

test.run();
