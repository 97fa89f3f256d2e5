import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { root } from '../../scripts/tools.js';
import { fileOf, scratch } from '../support/commands.js';
import { defer, failure, test, until } from '../support/harness.js';
import { inNamespace, testWhereAllowed } from '../support/namespace.js';
import { freePort } from '../support/network.js';
import { frame } from '../support/oracle.js';
import { run } from '../support/processes.js';
import { gate, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { secure, withTls } from '../support/transports.js';

test('while a server stops, /health says 503 and a new connection gets 2003; then the port is closed', async () => {
  const [entered, held] = [gate(), gate()];
  const { server, address, Act } = await matrixPair({ handlers: { Act: () => (entered.open(), held) } });
  const health = () =>
    new Promise((resolve) =>
      get(`http://${address}/health`, { agent: false }, (reply) => resolve(reply.resume().statusCode)).on(
        'error',
        ({ code }) => resolve(code),
      ),
    );
  const call = Act({});
  await entered;
  assert.equal(await health(), 200);
  const closed = server.close({ graceMs: 60_000 });
  assert.equal(await health(), 503);
  await assert.rejects(matrixClient(address).Echo({}), failure('REMOTE', /stopping/, { rpcCode: 2003 }));
  held.open({ message: {} });
  await Promise.all([call, closed]);
  await until(async () => (await health()) === 'ECONNREFUSED');
});

for (const [name, check, secured] of [
  ['plain', test, false],
  ['TLS', withTls, true],
]) {
  check(`${name}: a connection's protocol is found even if its bytes come one at a time`, async () => {
    const [options, { tls }] = secured ? secure() : [{}, {}];
    const { address, errors } = await matrixServer({ ...options, stallTimeoutMs: 2000 });
    const answerTo = async (bytes) => {
      const target = { host: '127.0.0.1', port: Number(address.split(':')[1]), noDelay: true };
      const socket = (tls ? connectTls({ ...target, ...tls }) : connect(target)).on('error', () => {});
      defer(() => socket.destroy());
      await once(socket, tls ? 'secureConnect' : 'connect');
      const answer = new Promise((resolve) =>
        socket.on('data', resolve).on('close', () => resolve('closed')),
      );
      for (const byte of bytes.subarray(0, 5)) await sleep(20, socket.write(Buffer.of(byte)));
      socket.write(bytes.subarray(5));
      return String(await answer);
    };
    const http = (method) => Buffer.from(`${method} /health HTTP/1.1\r\nHost: h\r\n\r\n`);
    assert.match(await answerTo(http('GET')), /^HTTP\/1.1 200 /);
    assert.match(await answerTo(http('POST')), /^HTTP\/1.1 405 /);
    assert.match(await answerTo(frame({ request: { service_name: 'Matrix', method_name: 'Act' } })), /^PRPC/);
    assert.deepEqual(errors, []);
    assert.equal(await answerTo(Buffer.from('P')), 'closed');
    await until(() => errors.length > 0);
    failure('TIMEOUT', /stallTimeoutMs/)(errors[0]);
  });
}

for (const [kind, addressOf] of Object.entries({
  port: async () => `127.0.0.1:${await freePort()}`,
  'Unix socket': () => `unix:${scratch('socket')}`,
})) {
  test(`the workers of node:cluster share a ${kind}, and each stops in order`, async () => {
    const program = `import cluster from 'node:cluster';
      import { once } from 'node:events';
      import { Channel, Server } from '${import.meta.resolve('tensorwire/rpc')}';
      const address = '${await addressOf()}';
      if (cluster.isPrimary) {
        const workers = [cluster.fork(), cluster.fork()];
        await Promise.all(workers.map((worker) => once(worker, 'message')));
        const answerers = async () => {
          const seen = new Set();
          for (let count = 0; count < 20; count++)
            seen.add((await new Channel(address).call('s', 'm', Buffer.of())).message[0]);
          return [...seen].sort();
        };
        for (const worker of workers) {
          console.log(await answerers());
          worker.send('stop');
          await once(worker, 'exit');
        }
      } else {
        const server = new Server().setCatchAll(() => ({ message: Buffer.of(cluster.worker.id) }));
        await server.listen({ address });
        process.on('message', () => server.close().then(() => process.disconnect())).send('ready');
      }`;
    const { stdout, stderr } = await run(process.execPath, [fileOf(program, 'cluster.mjs')], { cwd: root });
    assert.deepEqual([stdout, stderr], ['[ 1, 2 ]\n[ 2 ]\n', '']);
  });
}

testWhereAllowed('echo 9999 > /proc/sys/net/core/somaxconn; ss -ltn')(
  "the queue of connections is as long as the system allows now, and not the compiler's",
  async () => {
    const listing = await inNamespace(async ({ Server, sh }) => {
      sh('echo 9999 > /proc/sys/net/core/somaxconn');
      await new Server().listen();
      return sh('ss -ltnH');
    });
    assert.match(listing, /^LISTEN +0 +9999 /);
  },
);

test.run();
