// One set of behaviours over every transport, then what is particular to each.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import { Tensor } from 'tensorwire';
import { Server } from 'tensorwire/rpc';
import { OURS } from '../interop/matrix/peers.js';
import { certificates, pems } from '../support/certificates.js';
import { fileOf, scratch } from '../support/commands.js';
import { detach, failure, kept, test, until } from '../support/harness.js';
import { rawClient } from '../support/network.js';
import { gate, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { floats, pattern } from '../support/samples.js';
import { secure, TRANSPORTS, withTls } from '../support/transports.js';

for (const [name, [check, optionsFor]] of Object.entries(TRANSPORTS)) {
  const pair = (more) => {
    const [server, client] = optionsFor();
    return matrixPair({ ...server, ...more }, { ...client, maxRetries: 0 });
  };

  check(`${name}: many calls of mixed sizes at once`, async () => {
    const { Relay } = await pair();
    await Promise.all(
      Array.from({ length: 300 }, async (_, index) => {
        const tensor = floats(index % 100 === 0 ? 12 << 20 : 4 * index * index, index);
        assert.ok(kept((await Relay({}, { tensors: [tensor] })).tensors.get('0')).equals(tensor));
      }),
    );
  });

  check(`${name}: a burst of small frames that overfills the link arrives whole`, async () => {
    const { Echo } = await pair();
    await Echo({});
    const texts = Array.from({ length: 8000 }, (_, index) => `${index}`.padEnd(1001, 'abcdefg'));
    const replies = await Promise.all(texts.map((plainText) => Echo({ plainText })));
    assert.deepEqual(
      replies.map(({ message }) => message.plainText),
      texts,
    );
  });

  check(`${name}: large tensors of odd sizes arrive whole, at any alignment`, async () => {
    const { Relay } = await pair();
    const bytes = pattern(6 << 20);
    const tensors = [1, 63, 70_001].map((start) => Tensor.wrap(bytes.subarray(start, -2 * start)));
    const reply = await Relay({}, { tensors });
    tensors.forEach((tensor, index) => assert.ok(kept(reply.tensors.get(`${index}`)).equals(tensor)));
  });

  check(`${name}: a stream echoes, and closes in order`, async () => {
    const [stream] = (await (await pair()).Act({}, { streams: 1 })).streams;
    const tensor = floats(20 << 20);
    const [, back] = await Promise.all([stream.writeTensor('w', tensor), stream.readTensor()]);
    assert.ok(kept(back.tensor).equals(tensor));
    await stream.close();
  });

  check(`${name}: a graceful stop delivers a large last reply, and a cut one fails its call`, async () => {
    for (const graceMs of [5000, 0]) {
      const [entered, held] = [gate(), gate()];
      const { Act, server } = await pair({ handlers: { Act: () => (entered.open(), held) } });
      const call = Act({}).catch((error) => error);
      await entered;
      const closed = server.close({ graceMs });
      if (graceMs === 0) await closed;
      held.open({ message: {}, attachment: pattern(24 << 20) });
      if (graceMs === 0) failure('CONNECTION')(await call);
      else assert.ok(kept((await call).attachment).equals(pattern(24 << 20)));
      await closed;
    }
  });

  check(
    `${name}: memory taken away in mid-send fails that call, and neither an earlier nor a later one`,
    async () => {
      let runs = 0;
      const held = gate();
      const [server, client] = optionsFor();
      const { Act, Echo, channel } = await matrixPair(
        { ...server, handlers: { Act: () => (runs++, held) } },
        client,
      );
      await Echo({});
      const attachment = new Uint8Array(60 << 20);
      const earlier = Act({});
      const call = assert.rejects(Act({}, { attachment }), failure('BUFFER_DETACHED'));
      const later = Act({});
      while (channel.traffic.sentBytes < 100_000) await new Promise(setImmediate);
      detach(attachment.buffer);
      await call;
      held.open({ message: {} });
      await Promise.all([earlier, later]);
      assert.equal(runs, 2);
    },
  );

  check(
    `${name}: memory that is reused after a call has failed in mid-send never reaches the server`,
    async () => {
      for (const [size, expected] of [
        [60 << 20, [false]],
        [100 << 20, []],
      ]) {
        const changed = [];
        const Act = ({ attachment }) => (
          changed.push(attachment.cutBytes(Infinity).includes(2)),
          { message: {} }
        );
        const [server, client] = optionsFor().map((options) => ({ ...options, maxBodySize: 2 * size }));
        const pair = await matrixPair({ ...server, handlers: { Act } }, client);
        await pair.Echo({});
        const [attachment, controller] = [new Uint8Array(size), new AbortController()];
        const call = assert.rejects(
          pair.Act({}, { attachment, signal: controller.signal }),
          failure('ABORTED'),
        );
        const later = pair.Echo({});
        while (pair.channel.traffic.sentBytes < 100_000) await new Promise(setImmediate);
        controller.abort();
        await call;
        attachment.fill(2);
        await later;
        assert.deepEqual(changed, expected);
      }
    },
  );
}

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
