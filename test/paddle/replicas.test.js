// A target of several servers, for the variable client and for send and get.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { FluidTrainer, PsClient } from 'tensorwire/paddle';
import { fails, fileOf, scratch, succeeds } from '../support/commands.js';
import { failure, fixturePath, test, until } from '../support/harness.js';
import { clientOf, freePort, rawServer, serverWithClient } from '../support/network.js';
import { loadSafetensors, saveSafetensors } from '../support/safetensors.js';

const scalar = (value) => Tensor.wrap(Float32Array.of(value));
const stores = (count, options) =>
  Promise.all(Array.from({ length: count }, () => serverWithClient(options)));
const listOf = (...servers) => `list://${servers.map(({ address }) => address).join(',')}`;
const deadServer = async () => ({ address: `127.0.0.1:${await freePort()}` });
const namesOn = ({ server }) => server.store.names().sort();

async function valueOf(client, name, options) {
  const into = scalar(NaN);
  await client.get(name, { ...options, into });
  return into.data[0];
}

/** A naming service whose list the test sets. */
function registry() {
  let update;
  return {
    naming: (given) => void (update = given),
    list: (...servers) => update(servers.map(({ address }) => address)),
  };
}

test('send reaches every server once, and get gives what was last sent', async () => {
  const [a, b] = await stores(2);
  const client = clientOf([`${a.address} 1`, `${a.address} 2`, b.address]);
  const alone = clientOf(a.address);
  for (const value of [1, 2, 3]) {
    await client.send('w', scalar(value));
    const values = [client, client, a.client, b.client].map((reader) => valueOf(reader, 'w'));
    assert.deepEqual(await Promise.all(values), Array(4).fill(value));
  }
  const before = client.traffic.sentBytes;
  for (const sender of [client, alone]) await sender.send('large', Tensor.wrap(new Float32Array(1 << 16)));
  assert.equal(Math.round((client.traffic.sentBytes - before) / alone.traffic.sentBytes), 2);
});

test('signals go to every server, the fetch barrier among them', async () => {
  const servers = await stores(2);
  const client = clientOf(listOf(...servers));
  await client.notify('BATCH_BARRIER@RECV');
  await assert.rejects(client.get('FETCH_BARRIER@RECV'), failure('NOT_FOUND'));
  for (const { address } of servers) {
    const page = await (await fetch(`http://${address}/brpc_metrics`)).text();
    for (const method of ['send', 'get']) assert.match(page, new RegExp(`_${method}_variable_count 1$`, 'm'));
  }
});

test('a send names the servers that it missed, and get avoids their older values', async () => {
  const [full, good, dead] = [
    await serverWithClient({ maxStoreBytes: 2000 }),
    ...(await stores(1)),
    await deadServer(),
  ];
  full.server.store.set('w', scalar(1));
  await full.client.send('filler', scalar(0));
  const client = clientOf(listOf(full, good, dead));
  await assert.rejects(client.send('w', scalar(2)), (error) => {
    assert.deepEqual(
      error.cause.errors.map(({ endpoint }) => endpoint),
      [full.address, dead.address],
    );
    return failure(
      'REMOTE',
      new RegExp(`^missed 2 of 3 servers \\(${full.address}, ${dead.address}\\).*is full.*ECONNREFUSED`),
    )(error);
  });
  assert.equal(await valueOf(client, 'w'), 2);
  await good.server.close();
  await assert.rejects(client.get('w'), failure('CONNECTION', new RegExp(good.address)));
});

test('a send fails for as long as a listed server cannot be addressed', async () => {
  const [good] = await stores(1);
  const { naming, list } = registry();
  const client = clientOf(naming);
  list(good, { address: '127.0.0.1:80o1' });
  await assert.rejects(client.send('w', scalar(1)), /missed 1 of 2 servers \(127.0.0.1:80o1\)/);
  assert.equal(await valueOf(client, 'w'), 1);
  list(good);
  await until(() =>
    client.send('w', scalar(2)).then(
      () => true,
      () => false,
    ),
  );
});

test('get keeps to one server, and leaves it only when it is gone', async () => {
  const servers = await stores(3);
  for (const [index, { server }] of servers.entries()) server.store.set('w', scalar(index));
  servers[2].server.store.set('extra', scalar(9));
  const client = clientOf(listOf(...servers));
  const several = () => Promise.all(Array.from({ length: 4 }, () => valueOf(client, 'w')));
  assert.deepEqual(await several(), [0, 0, 0, 0]);
  await assert.rejects(client.get('extra'), failure('NOT_FOUND', new RegExp(servers[0].address)));
  await servers[0].server.close();
  assert.deepEqual(await several(), [1, 1, 1, 1]);
  assert.equal(await valueOf(client, 'w', { server: servers[2].address }), 2);
});

test('a server that joins is not read from until it has been sent the variable', async () => {
  const [old, joined] = await stores(2);
  joined.server.store.set('w', scalar(0));
  const { naming, list } = registry();
  const client = clientOf(naming);
  const listed = (...servers) => (
    list(...servers),
    until(async () => (await client.servers()).length === servers.length)
  );
  await listed(old);
  await client.send('w', scalar(1));
  await listed(joined, old);
  assert.equal(await valueOf(client, 'w'), 1);
  await listed(joined);
  await assert.rejects(client.get('w'), failure('NOT_FOUND', new RegExp(`last sent to ${old.address}`)));
  await client.send('w', scalar(2));
  assert.equal(await valueOf(client, 'w'), 2);
});

test('before the naming answers, a send holds its variable, its deadline and its signal', async () => {
  const servers = await stores(2);
  const { naming, list } = registry();
  const client = clientOf(naming);
  let releases = 0;
  const onRelease = () => releases++;
  await assert.rejects(
    client.send('w', scalar(1), { timeoutMs: 20, onRelease }),
    failure('TIMEOUT', /20 ms/, { rpcCode: 1008 }),
  );
  await assert.rejects(
    client.send('w', scalar(1), { signal: AbortSignal.timeout(20), onRelease }),
    failure('ABORTED'),
  );
  await assert.rejects(client.send('w', 'text', { onRelease }), failure('INVALID_ARGUMENT'));
  const [changed, disposed] = [scalar(5), Tensor.zeros('float32', [1 << 18])];
  const sent = [
    client.send('w', changed, { copy: true, onRelease }),
    client.send('z', disposed, { onRelease }),
  ];
  changed.data[0] = 6;
  disposed.dispose();
  list(...servers);
  await Promise.all(sent);
  for (const store of servers)
    assert.deepEqual([namesOn(store), await valueOf(store.client, 'w')], [['w', 'z'], 5]);
  await until(() => releases === 5);
  client.close();
  await assert.rejects(client.send('w', changed), failure('CLOSED'));
});

test('a loadBalancer spreads only reads, and a consistent hash or a server picks one server for any call', async () => {
  const [a, b] = await stores(2);
  const turns = clientOf(listOf(a, b), { loadBalancer: 'rr' });
  for (const name of ['x', 'y']) await turns.send(name, scalar(1));
  assert.deepEqual([namesOn(a).join(), namesOn(b).join()], ['x,y', 'x,y']);
  b.server.store.set('x', scalar(2));
  assert.deepEqual([await valueOf(turns, 'x'), await valueOf(turns, 'x')].sort(), [1, 2]);
  const hashed = clientOf(listOf(a, b), { loadBalancer: 'c_murmurhash' });
  await hashed.send('h', scalar(2), { requestCode: 'h' });
  assert.deepEqual(
    [await valueOf(hashed, 'h', { requestCode: 'h' }), a.server.store.size + b.server.store.size],
    [2, 5],
  );
  const client = clientOf(listOf(a, b));
  await client.send('s', scalar(3), { server: (await client.servers())[1].address });
  assert.deepEqual([a.server.store.has('s'), await valueOf(client, 's')], [false, 3]);
});

test('a get whose connection is lost is repeated, unless it is a barrier or the user forbids it', async () => {
  for (const [name, options, connections] of [
    ['w', {}, 2],
    ['w', { repeatable: false }, 1],
    ['FETCH_BARRIER@RECV', {}, 1],
  ]) {
    const server = await rawServer();
    const failed = assert.rejects(
      clientOf(server.address, { maxRetries: 1, ...options }).get(name),
      failure('CONNECTION'),
    );
    for (let index = 0; index < connections; index++) {
      await until(() => server.peers.length > index);
      await server.peers[index].frames(1);
      server.peers[index].socket.end();
    }
    await failed;
  }
});

test("a rank of a trainer's or a PsClient's servers is one address", async () => {
  for (const endpoint of ['list://a:1,b:2', 'dns://a:1', 'file://servers', ['a:1', 'b:2']]) {
    const refused = failure('INVALID_ARGUMENT', /^address is .*HOST:PORT/);
    assert.throws(() => new FluidTrainer([endpoint]), refused);
    assert.throws(() => new PsClient([endpoint], { tables: [] }), refused);
  }
  const config = fixturePath('paddle/ps-server.prototxt');
  await fails(2, ['ps', 'list://127.0.0.1:1,127.0.0.1:2', 'stats', '1', '--config', config], /HOST:PORT/);
});

const NAMES = Array.from({ length: 40 }, (_, index) => `t${index}`).sort();
const modelOf = (byte) =>
  Object.fromEntries(NAMES.map((name) => [name, ['F32', [1], Buffer.alloc(4, byte)]]));
const fileWith = (byte) => saveSafetensors(scratch(), modelOf(byte));

test('the send command puts the whole file on every server of a list or a file', async () => {
  for (const targetOf of [
    (a, b) => listOf(a, b, a),
    (a, b) => `file://${fileOf(`\ufeff# stores\r\n${a.address} 1\r\n\r\n${b.address}\r\n${a.address} 2`)}`,
  ]) {
    const servers = await stores(2);
    await succeeds(
      ['send', targetOf(...servers), fileWith(1)],
      /^sent 40 tensors, 160 B, to each of 2 servers/,
    );
    assert.deepEqual(servers.map(namesOn), [NAMES, NAMES]);
  }
  for (const balancer of ['rr', 'wrr', 'c_md5']) {
    const servers = await stores(2);
    await succeeds(['send', listOf(...servers), fileWith(1), '--load-balancer', balancer], /each of 2/);
    assert.deepEqual(servers.map(namesOn), [NAMES, NAMES]);
  }
  await fails(1, ['send', `file://${scratch('absent')}`, fileWith(1)], /no server is listed.*no such file/);
});

test('the send command names the servers that it missed, and delivers to the others', async () => {
  const [dead, silent, good] = [await deadServer(), await rawServer(), await serverWithClient()];
  await fails(
    1,
    ['send', listOf(dead, silent, good), fileWith(1), '--timeout', '2s'],
    new RegExp(`missed 2 of 3 servers \\(${dead.address}, ${silent.address}\\)`),
  );
  assert.deepEqual(namesOn(good), NAMES);
});

test('the send command counts a server as missed if its line cannot be read', async () => {
  const good = await serverWithClient();
  const target = `file://${fileOf(`${good.address}\n127.0.0.1:80o1\n`)}`;
  await fails(1, ['send', target, fileWith(1)], /missed 1 of 2 servers \(.*80o1\)/);
  assert.deepEqual(namesOn(good), NAMES);
});

test('the get command takes every name from one server, or fails naming each', async () => {
  const [a, b, dead, out] = [...(await stores(2)), await deadServer(), scratch()];
  await succeeds(['send', a.address, fileWith(1)], /sent/);
  await succeeds(['send', b.address, fileWith(2)], /sent/);
  const get = ['get', listOf(dead, a, b), ...NAMES, '-o', out];
  await succeeds(get, new RegExp(`from ${a.address}`));
  assert.deepEqual(loadSafetensors(out), modelOf(1));
  a.server.store.delete('t9');
  await succeeds(get, new RegExp(`from ${b.address}`));
  assert.deepEqual(loadSafetensors(out), modelOf(2));
  b.server.store.delete('t0');
  await fails(1, get, /failed on 3 servers.*ECONNREFUSED.*no variable "t9".*no variable "t0"/);
});

test.run();
