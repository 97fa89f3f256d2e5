// The move from a socket to shared memory, which must change nothing that a program or a firewall sees.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { memoryStats, Tensor } from 'tensorwire';
import { FluidServer, FluidTrainer, sgd, VariableServer } from 'tensorwire/paddle';
import { root } from '../../scripts/tools.js';
import { shmTransport } from '../../dist/transport/shm/shm.js';
import { OURS } from '../interop/matrix/peers.js';
import { scratch } from '../support/commands.js';
import { defer, kept, test, until } from '../support/harness.js';
import { inNamespace, testWhereAllowed } from '../support/namespace.js';
import { clientOf, rawClient, recorder, serverWithClient } from '../support/network.js';
import { pipePair } from '../support/pipes.js';
import { run } from '../support/processes.js';
import { listening, matrixClient, matrixPair, matrixServer } from '../support/rpc.js';
import { floats } from '../support/samples.js';
import { secure, shmAddress, withTls } from '../support/transports.js';

const [on, off] = [{ sharedMemory: true }, { sharedMemory: false }];

function shared(value) {
  const tensor = kept(Tensor.zeros('float32', [1], { shared: true }));
  return (tensor.data.fill(value), tensor);
}

/** Whether the call's bytes went through a ring: copying them in and out is counted, and a socket's copies are not. */
async function movesWith({ Echo }) {
  await Echo({});
  const [size, before] = [1 << 20, memoryStats().bytesCopied];
  (await Echo({}, { attachment: new Uint8Array(size) })).attachment.dispose();
  return memoryStats().bytesCopied - before >= 2 * size;
}

test('two ends of ours on one host move, unless either says not to', async () => {
  const moves = async (server, client, target = (address) => address) =>
    movesWith(matrixClient(target((await matrixServer(server)).address), client));
  assert.deepEqual(
    [
      await moves(on, on),
      await moves(on, on, (address) => address.replace('127.0.0.1', 'localhost')),
      await moves({ ...on, listen: { address: `unix:${scratch('socket')}` } }, on),
      await moves(on, off),
      await moves(off, on),
      await moves({ ...on, listen: { reusePort: true } }, on),
    ],
    [true, true, true, false, false, false],
  );
});

test('the handler and authenticate see the address of the real connection', async () => {
  const pair = await matrixPair({ ...on, authenticate: (_, { peer }) => peer }, on);
  const { peer, user } = (await pair.Act({})).message;
  assert.ok(await movesWith(pair));
  assert.match(peer, /^127\.0\.0\.1:\d+$/);
  assert.equal(user, peer);
});

test('nothing is offered on the wire, and a proxy is not bypassed', async () => {
  const bytesWith = async (options) => {
    const { address, relayed } = await recorder((await serverWithClient(options)).address);
    const client = clientOf(address, options);
    await client.send('w', floats(8));
    client.close();
    return relayed;
  };
  assert.deepEqual(await bytesWith(on), await bytesWith(off));
});

withTls('TLS is never given up for it', async () => {
  const [server, client] = secure();
  const before = memoryStats().sharedBytes;
  await (await matrixPair({ ...on, ...server, requireTls: false }, { ...on, ...client })).Act({});
  assert.ok(memoryStats().sharedBytes <= before);
});

test('a shared tensor is copied by calls and pipes, wherever the peer runs', async () => {
  for (const options of [on, off]) {
    const tensor = shared(1);
    const [near, far] = await pipePair(options, options);
    await near.write({ tensors: [tensor] });
    const { Relay } = await matrixPair(options, options);
    const received = [
      ...(await far.receive()).tensors,
      ...(await Relay({}, { tensors: [tensor] })).tensors.values(),
    ];
    tensor.data[0] = 2;
    for (const each of received) assert.deepEqual([kept(each).data[0], each.shared], [1, false]);
  }
});

for (const [kind, where] of Object.entries({
  'host:port': () => ({}),
  'shm://': () => ({ address: shmAddress() }),
})) {
  test(`at a ${kind} address, a store shares memory with no sender and no reader, and pins no descriptor`, async () => {
    const server = new VariableServer(on);
    defer(() => server.store.clear());
    const client = clientOf(await listening(server, where()), on);
    const tensor = shared(1);
    await client.notify('w');
    const memfds = () => readFileSync('/proc/self/maps', 'utf8').match(/memfd:/g).length;
    const before = memfds();
    for (let count = 0; count < 200; count++) await client.send(`w${count}`, tensor);
    assert.equal(memfds(), before);
    tensor.data[0] = 2;
    server.store.set('own', shared(5));
    for (const name of ['w0', 'own']) kept(await client.get(name)).data[0] = 3;
    const stored = ['w0', 'own'].map((name) => kept(server.store.get(name)).data[0]);
    assert.deepEqual([...stored, tensor.data[0]], [1, 5, 2]);
  });

  test(`at a ${kind} address, a gradient is applied as it was when it was sent`, async () => {
    const parameters = { w: Tensor.wrap(Float32Array.of(10)) };
    const server = new FluidServer({ ...on, parameters, optimize: sgd(1), trainers: 1 });
    const trainer = new FluidTrainer([await listening(server, where())], { ...on, trainerId: 0 });
    defer(() => trainer.close());
    const gradient = shared(1);
    await trainer.fetchBarrier();
    await trainer.send({ 'w@GRAD': gradient });
    gradient.data[0] = 100;
    await trainer.sendBarrier();
    await until(() => server.step === 1);
    assert.equal(parameters.w.data[0], 9);
  });
}

for (const behaviour of ['closes', 'is silent', 'answers']) {
  test(`a process that holds the server's name and ${behaviour} gets no credential and no call`, async () => {
    const { address } = await matrixServer({ ...off, authenticate: String });
    let heard = Buffer.alloc(0);
    const onLink = (link) => {
      defer(() => link.close());
      const onReadable = () => {
        const bytes = Buffer.alloc(4096);
        const count = link.read(bytes, 0, Buffer.alloc(0), 0);
        if (count > 0) heard = Buffer.concat([heard, bytes.subarray(0, count)]);
        if (count < 0 || (count > 0 && behaviour === 'closes')) link.close();
        else if (count > 0 && behaviour === 'answers') link.write(bytes.subarray(32, 64), 'copy');
      };
      link.listener = { onReadable, onWritable() {}, onError() {} };
      link.watch(true, false);
    };
    defer(shmTransport.listen(`tcp/${address}`, { onLink, onError: assert.ifError }));
    const { Act } = matrixClient(address, { ...on, credential: 'the secret' });
    assert.equal((await Act({})).message.user, 'the secret');
    // A digest of the two addresses, and a challenge.
    assert.deepEqual([heard.length, heard.includes('secret')], [48, false]);
  });
}

test("a process that claims another's connection is not served in its place", async () => {
  const { address } = await OURS.serve(on);
  const { socket } = await rawClient(address);
  const link = shmTransport.connect(`tcp/${address}`);
  defer(() => link.close());
  const digest = createHash('sha256').update(`127.0.0.1:${socket.localPort} ${address}`).digest();
  const claim = Buffer.concat([digest, Buffer.alloc(16), Buffer.alloc(16, 'a guess')]);
  link.write(claim, 'copy');
  await until(() => link.read(Buffer.alloc(1), 0, Buffer.alloc(0), 0) < 0, 'the link to be closed');
});

testWhereAllowed(
  "nft 'add table ip t; add chain ip t c { type nat hook output priority 0; }; add rule ip t c tcp dport 1 redirect to 2; add rule ip t c tcp dport 3 reject'",
)('a redirect and a firewall are obeyed', async () => {
  const seen = await inNamespace(async ({ Channel, Server, sh }) => {
    for (const port of [8001, 8002, 8003]) {
      const server = new Server({ sharedMemory: true }).setCatchAll(() => ({
        message: Buffer.from(`${port}`),
      }));
      await server.listen({ port });
    }
    sh(`nft 'add table ip t; add chain ip t nat { type nat hook output priority 0; }
        add rule ip t nat tcp dport 8001 redirect to 8002
        add chain ip t filter { type filter hook output priority 0; }
        add rule ip t filter tcp dport 8003 reject'`);
    const reached = (port) =>
      new Channel(`127.0.0.1:${port}`, { sharedMemory: true }).call('s', 'm', Buffer.of()).then(
        ({ message }) => String(Buffer.from(message)),
        ({ rpcName }) => rpcName,
      );
    return Promise.all([8001, 8002, 8003].map(reached));
  });
  assert.deepEqual(seen, ['8002', '8002', 'ECONNREFUSED']);
});

/** The size of the reply, and whether shared memory is mapped after it. */
async function oneCall({ Channel, memoryStats, Server, sh }, setUp) {
  sh(setUp);
  const server = new Server({ sharedMemory: true }).setCatchAll(({ message }) => ({ message }));
  const channel = new Channel((await server.listen()).address, { sharedMemory: true, maxRetries: 0 });
  const { message } = await channel.call('s', 'm', Buffer.alloc(5));
  return [message.length, memoryStats().sharedBytes > 0];
}

testWhereAllowed('echo 2 > /proc/sys/vm/memfd_noexec')('it moves under vm.memfd_noexec', async () => {
  for (const level of [1, 2])
    assert.deepEqual(await inNamespace(oneCall, `echo ${level} > /proc/sys/vm/memfd_noexec`), [5, true]);
});

test('where no shared memory can be made, the connection stays on its socket', async () => {
  const source = `console.log(await (${oneCall})({ ...await import('tensorwire'), ...await import('tensorwire/rpc'), sh() {} }));
    process.exit();`;
  const script = 'ulimit -f 1; exec "$0" --input-type=module --eval "$1"';
  const { stdout, stderr } = await run('sh', ['-c', script, process.execPath, source], { cwd: root });
  assert.deepEqual([stdout, stderr], ['[ 5, false ]\n', '']);
});

test.run();
