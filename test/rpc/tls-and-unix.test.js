// What is particular to TLS and to Unix sockets.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { Server } from 'tensorwire/rpc';
import { OURS } from '../interop/matrix/peers.js';
import { certificates, pems } from '../support/certificates.js';
import { fileOf, scratch } from '../support/commands.js';
import { failure, test, until } from '../support/harness.js';
import { rawClient } from '../support/network.js';
import { matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { secure, withTls } from '../support/transports.js';

withTls(
  'TLS verifies the chain and the name unless told not to, and plain and HTTPS can share the port',
  async () => {
    const [serverOptions, { tls }] = secure();
    const { address } = await matrixServer({ ...serverOptions, requireTls: false });
    const call = (options, target = address) => matrixClient(target, { tls: options }).Act({});
    await assert.rejects(
      call(true),
      failure('CONNECTION', /cannot start TLS.*certificate/, { rpcName: 'ESSL' }),
    );
    await assert.rejects(call({ ...tls, servername: 'other.example' }), failure('CONNECTION', /ALTNAME/));
    await Promise.all([
      call({ rejectUnauthorized: false }),
      call(undefined),
      call(tls, address.replace('127.0.0.1', 'list://localhost')),
    ]);
    assert.equal(
      await text(
        await new Promise((resolve, reject) =>
          get(`https://${address}/health`, { ...tls, agent: false }, resolve).on('error', reject),
        ),
      ),
      'OK',
    );
    await assert.rejects(
      matrixClient(address.replace(/^/, 'https://')).Act({}),
      failure('CONNECTION', /certificate/),
    );
  },
);

withTls('a server with a certificate answers nothing in plain, on any transport', async () => {
  const { address, errors, Act } = await matrixPair(...secure());
  await Act({});
  for (const sharedMemory of [true, false])
    await assert.rejects(matrixClient(address, { sharedMemory }).Act({}), failure('CONNECTION'));
  await assert.rejects(fetch(`http://${address}/status`), /fetch failed/);
  assert.ok(errors.length >= 3 && errors.every(({ message }) => message.includes('it is not TLS')));
});

withTls('mutual TLS names the client, and cannot be bypassed in plain', async () => {
  const { ca, server, client, stranger } = certificates();
  const { address, errors } = await matrixServer({
    tls: { ...pems({ ...server, ca }), requestCert: true },
    authenticate: (_, { certificate }) => certificate.subject.CN,
  });
  const call = (paths) =>
    matrixClient(address, { tls: paths && pems({ ca, ...paths }), maxRetries: 0 }).Act({});
  assert.equal((await call(client)).message.user, 'client');
  for (const paths of [{}, stranger, undefined]) await assert.rejects(call(paths), failure('CONNECTION'));
  assert.match(errors.at(-1).message, /it is not TLS, which this server requires/);
});

withTls('a bad handshake, or TLS to a plain server, closes that connection only', async () => {
  const { address, Act, errors, server } = await matrixPair(...secure());
  const [bad, stalled] = [await rawClient(address), await rawClient(address)];
  await Promise.all([bad.write(Buffer.from('\x16garbage, and more of it')), stalled.write(Buffer.of(0x16))]);
  await Promise.all([bad.rest(), Act({}), until(() => errors.length > 0)]);
  await Promise.all([server.close(), stalled.rest()]);
  await assert.rejects(
    (await matrixPair({}, { tls: true, maxRetries: 0 })).Act({}),
    failure('CONNECTION', /cannot start TLS/),
  );
  assert.throws(() => new Server({ tls: { cert: 'no', key: 'no' } }), failure('INVALID_ARGUMENT', /^tls: /));
});

test("a Unix socket's file is removed on close and after a kill, but never a live one or another file", async () => {
  const address = `unix:${scratch('socket')}`;
  const killed = await OURS.serve({ address });
  await assert.rejects(new Server().listen({ address }), failure('CONNECTION', /EADDRINUSE/));
  await killed.stop('SIGKILL');
  const { server, Act } = await matrixPair({ listen: { address } });
  await Act({});
  await server.close();
  assert.ok(!existsSync(address.slice(5)));
  const file = fileOf('precious');
  await assert.rejects(new Server().listen({ address: `unix:${file}` }), failure('CONNECTION', /EADDRINUSE/));
  assert.equal(readFileSync(file, 'utf8'), 'precious');
});

test.run();
