// What is particular to shm:// addresses. transports/shm.test.js runs the common suite over them.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { memoryStats, Tensor } from 'tensorwire';
import { Server } from 'tensorwire/rpc';
import { connect } from 'tensorwire/transfer';
import { encodeFrame } from 'tensorwire/wire';
import { scratch, served, succeeds } from '../support/commands.js';
import { defer, failure, hex, kept, test, testUnless, until } from '../support/harness.js';
import { clientOf } from '../support/network.js';
import { listenerFor, owned, pipePair } from '../support/pipes.js';
import { run, startServer } from '../support/processes.js';
import { matrixPair, matrixServer } from '../support/rpc.js';
import { loadSafetensors, saveSafetensors } from '../support/safetensors.js';
import { floats } from '../support/samples.js';
import { secure, shmAddress, withTls } from '../support/transports.js';

const MiB = 1024 * 1024;
const on = { sharedMemory: true };
const overShm = () => ({ listen: { address: shmAddress() } });
const shared = (size) => kept(Tensor.zeros('uint8', [size], { shared: true }));
const descriptors = () => readdirSync('/proc/self/fd').length;
const socketOf = (address) => `tensorwire/2/${process.geteuid()}/${address.slice('shm://'.length)}`;

function assertAliased(first, second) {
  assert.ok(second.shared);
  first.data[first.size - 1] += 7;
  assert.equal(second.data[second.size - 1], first.data[first.size - 1]);
}

withTls('it takes no TLS, and credentials still count', async () => {
  await assert.rejects(
    new Server(secure()[0]).listen({ address: shmAddress() }),
    failure('INVALID_ARGUMENT', /tls/),
  );
  await assert.rejects(
    (await matrixPair({ ...overShm(), authenticate: () => false })).Act({}),
    failure('REMOTE', /credential/),
  );
});

test('a client that is refused loses its connection, though it stays', async () => {
  const { address } = await matrixServer({ ...overShm(), authenticate: () => false });
  const frame = encodeFrame({ meta: { request: { service: 'Matrix', method: 'Act' } } }).cutBytes(Infinity);
  const { code, stderr } = await rogue(
    address,
    `fd = segment(); ring = mmap.mmap(fd, SIZE); send(1, 0, fd); s.settimeout(5)
    ring[4096:${4096 + frame.length}] = bytes.fromhex('${hex(frame)}'); ring[0] = ${frame.length}; send(0)`,
  );
  assert.equal(code, 0, stderr);
});

test('a call hands a shared tensor over, both ways, and copies any other once on each side', async () => {
  const { Relay } = await matrixPair(overShm());
  const echoed = async (w, options) =>
    kept((await Relay({}, { tensors: { w }, ...options })).tensors.get('w'));
  for (const size of [1, 32 * MiB]) {
    const [tensor, before] = [shared(size), memoryStats().bytesCopied];
    assertAliased(tensor, await echoed(tensor));
    assert.ok(memoryStats().bytesCopied - before < 1000);
    const into = await echoed(tensor, { into: { w: Tensor.wrap(new Uint8Array(size)) } });
    assert.ok(into.equals(tensor) && !into.shared);
  }
  const before = memoryStats().bytesCopied;
  for (let count = 0; count < 16; count++) assert.equal((await echoed(floats(4 * MiB))).shared, false);
  assert.equal(Math.round((memoryStats().bytesCopied - before) / MiB), 16 * 16);
  // What is validated is never left in memory that the peer can write.
  assert.equal((await echoed(shared(100), { checksum: 'with-attachment' })).shared, false);
});

test(
  'a call with more shared tensors than may be on their way hands them all over',
  async () => {
    const { Relay } = await matrixPair(overShm());
    const tensors = Array.from({ length: 300 }, () => shared(16));
    const reply = await Relay({}, { tensors });
    tensors.forEach((tensor, index) => assertAliased(tensor, kept(reply.tensors.get(`${index}`))));
  },
  { leavesGarbage: true },
);

test('a pipe hands over a tensor of any size, which outlives its sender; or copies it where told to', async () => {
  const [near, far] = await pipePair(overShm());
  const [huge, small] = [shared(3 * 2 ** 30), shared(10)];
  small.data.fill(3);
  for (const tensor of [small, small, huge]) await near.write({ tensors: [floats(4), tensor, floats(8)] });
  await near.close();
  await sleep(20);
  await far.readDescriptor();
  far.skip();
  await far.readDescriptor();
  const into = Tensor.wrap(new Uint8Array(10));
  await far.read({ tensors: [undefined, into, undefined] });
  assert.ok(into.equals(small));
  const { tensors } = await far.receive();
  assertAliased(huge, kept(tensors[1]));
  assert.ok(tensors[2].equals(floats(8)));
});

test('segments that nobody takes are bounded, and over a socket a shared tensor is simply sent', async () => {
  const [[near, far], tensor] = [await pipePair(overShm()), shared(5000)];
  tensor.data.fill(9);
  const before = descriptors();
  for (let count = 0; count < 300; count++) await near.write({ tensors: [tensor] });
  await until(() => descriptors() - before === 128);
  for (let count = 0; count < 300; count++) assert.ok(kept((await far.receive()).tensors[0]).equals(tensor));
  const [from, to] = await pipePair({}, { sharedMemory: false });
  await from.write({ tensors: [tensor] });
  const [copy] = (await to.receive()).tensors;
  assert.ok(copy.equals(tensor) && !copy.shared);
});

test('a pipe hands over again once its segments have been read, and frees those that it drops', async () => {
  const [[near, far], tensor] = [await pipePair(overShm()), shared(5000)];
  const before = descriptors();
  const writeAll = async () => {
    for (let count = 0; count < 128; count++) await near.write({ tensors: [tensor] });
    await until(() => descriptors() - before === 128);
  };
  await writeAll();
  for (let count = 0; count < 128; count++) {
    const [received] = (await far.receive()).tensors;
    assertAliased(tensor, received);
    received.dispose();
  }
  // This follows the feedback for all of those.
  await new Promise(setImmediate);
  await Promise.all([far.write({}), near.receive()]);
  await writeAll();
  await far.close();
  assert.ok(descriptors() <= before);
});

test('serve, send and get take shm://; idle, it uses no CPU; killed, it leaves nothing', async () => {
  const [address, input, output] = [shmAddress(), scratch(), scratch()];
  const server = await served('--listen', address);
  const model = { w: ['F32', [MiB], Buffer.from(floats(4 * MiB).bytes)] };
  saveSafetensors(input, model);
  await succeeds(['send', address, input], /1 tensor/);
  await succeeds(['get', address, 'w', '-o', output], /1 tensor/);
  assert.deepEqual(loadSafetensors(output), model);
  const [before, files] = [memoryStats().sharedBytes, descriptors()];
  const client = clientOf(address);
  await client.notify('x');
  const ticks = () =>
    readFileSync(`/proc/${server.child.pid}/task/${server.child.pid}/stat`, 'utf8')
      .split(' ')
      .slice(13, 15)
      .reduce((sum, each) => sum + Number(each), 0);
  await sleep(50);
  const start = ticks();
  await sleep(500);
  assert.ok(ticks() - start <= 2, `${ticks() - start} ticks`);
  await server.stop('SIGKILL');
  await until(() => memoryStats().sharedBytes <= before && descriptors() < files);
  assert.ok(!readFileSync('/proc/net/unix', 'utf8').includes(socketOf(address)));
  await assert.rejects(connect(address, { maxRetries: 0 }).ready(), failure('CONNECTION', /ECONNREFUSED/));
  assert.throws(() => connect('shm://a/b'), failure('INVALID_ARGUMENT', /1 to 64 letters/));
});

/** Python, because Node cannot pass a descriptor. `body` has a connected socket `s`. */
const rogue = (address, body, options) =>
  run('python3', [
    '-c',
    `
import fcntl, mmap, os, socket, struct
SIZE = 4096 + 2 * 2 ** 22
def segment(size=SIZE, seals=fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL):
    fd = os.memfd_create('rogue', os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd
def send(kind, value=0, *fds):
    socket.send_fds(s, [struct.pack('QQ', kind, value)], fds)
def taken(ring, count):
    while struct.unpack('Q', ring[136:144])[0] < count: pass
${options?.before ?? ''}
s = socket.socket(socket.AF_UNIX)
s.connect('\\0${socketOf(address)}')
try:
    ${body}
    while s.recv(16): pass
except ConnectionError:
    pass`,
  ]);

test('a peer that breaks the rules of the rings loses its connection, and no more', async () => {
  const { address, errors, Act } = await matrixPair(overShm());
  await Act({});
  const [files, mapped] = [descriptors(), memoryStats().sharedBytes];
  const rings = 'fd = segment(); ring = mmap.mmap(fd, SIZE); send(1, 0, fd)';
  for (const [body, complaint] of [
    ['send(1, 0, segment(seals=0))', /not sealed memory/],
    ["send(1, 0, os.open('/dev/null', os.O_RDWR))", /not sealed memory/],
    ['send(1, 0, segment(4096))', /of the wrong size/],
    ['send(1, 0, segment(), segment())', /several at once/],
    ["s.send(b'PRPC')", /part of a control message/],
    [
      `${rings}; ring[0:8] = struct.pack('Q', 2 ** 22 + 1); send(0)`,
      /leaves 4194305 bytes in a ring of 4194304/,
    ],
    [`${rings}; ring[8:16] = struct.pack('Q', 1); send(0)`, /a segment that it has not sent/],
    [`${rings}; send(2, 2 ** 40, segment(8))`, /outside the ring/],
    [`${rings}; [send(2, 1000, segment(8)) for _ in range(65)]`, /one segment too many/],
    [
      `${rings}; [(taken(ring, count), send(2, 0, segment(8))) for count in range(129)]`,
      /a message's segments is 129/,
    ],
    [`${rings}; send(3, 0, segment(8))`, /that is unknown/],
    [`${rings}; ring[4096:4108] = b'not a frame!'; ring[0] = 12; send(0)`, /magic is "not "/],
  ]) {
    errors.length = 0;
    const { code, stderr } = await rogue(address, body);
    assert.equal(code, 0, stderr);
    await until(() => errors.length > 0, body);
    assert.match(errors[0].message, complaint);
  }
  await Act({});
  assert.deepEqual([descriptors(), memoryStats().sharedBytes], [files, mapped]);
});

test('segments that come ahead of a frame that never ends count against maxReceivingBytes', async () => {
  const { address, errors, Act, server } = await matrixPair({ ...overShm(), maxReceivingBytes: 8 * MiB });
  const body = `fd = segment(); ring = mmap.mmap(fd, SIZE); send(1, 0, fd); s.settimeout(20)
    [send(2, 1000, segment(2 ** 25)) for _ in range(20)]; ring[8:16] = struct.pack('Q', 20); ring[4096:4098] = b'PR'; ring[0] = 2; send(0)`;
  const rogues = [rogue(address, body), rogue(address, body)];
  await until(() => errors.length > 0);
  assert.match(errors[0].message, /with 67108864\d bytes unfinished.*maxReceivingBytes/);
  await Act({});
  await Promise.all([server.close({ graceMs: 0 }), ...rogues]);
});

testUnless(process.geteuid() !== 0 && 'only root can act as another user')(
  'another user is refused, as a client and as a server',
  async () => {
    const { address, errors } = await matrixServer(overShm());
    await rogue(address, 'pass', { before: 'os.setuid(65534)' });
    await until(() => errors.length > 0);
    failure('CONNECTION', /is of user 65534/, { field: 'uid' })(errors[0]);
    const listener = await listenerFor({ sharedMemory: false });
    const squatted = [shmAddress(), `shm://tcp/${listener.address}`];
    const squatter = await startServer('python3', [
      '-c',
      `
import os, socket, time
os.setuid(65534)
sockets = [socket.create_server('\\0' + name, family=socket.AF_UNIX) for name in ${JSON.stringify(squatted.map(socketOf))}]
print('listening on both', flush=True)
time.sleep(60)`,
    ]);
    defer(() => squatter.stop());
    await assert.rejects(connect(squatted[0]).ready(), failure('CONNECTION', /is of user 65534/));
    const pipe = owned(connect(listener.address, on));
    await pipe.ready();
    assert.equal(pipe.peer, listener.address);
  },
);

test.run();
