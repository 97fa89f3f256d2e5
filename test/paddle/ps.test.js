// The parameter server's client against Paddle's recordings and a test double. interop/paddle has real servers.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { parsePsConfig, PsClient } from 'tensorwire/paddle';
import { rpcError } from 'tensorwire/rpc';
import { parseFrames } from 'tensorwire/wire';
import { decoded, fails, fileOf, scratch, succeeds } from '../support/commands.js';
import { failure, fixture, fixturePath, hex, kept, test } from '../support/harness.js';
import { CONFIG, doubles, OK } from '../support/ps-doubles.js';
import { seeded } from '../support/random.js';
import { saveSafetensors } from '../support/safetensors.js';

const recorded = (name) =>
  parseFrames(fixture(`paddle/${name}.client.bin`)).map(
    ({ message, attachment }) => hex(message) + hex(kept(attachment)),
  );
const floatsIn = (bytes) => new Float32Array(new Uint8Array(bytes).buffer);

test("a fleet server's configuration gives its tables, alone or inside a log", () => {
  const tables = [
    {
      id: 0,
      name: 'sparse_embedding_0.w_0',
      kind: 'sparse',
      width: 4,
      accessor: 'SparseAccessor',
      shardNum: 1000,
    },
    { id: 1, name: 'MergedDense', kind: 'dense', size: 5, share: 3 },
    { id: 2, name: 'barrier_table', kind: 'barrier' },
  ];
  for (const text of [
    CONFIG,
    `I0101 it's starting {\r\n# downpour_server_param {\r\nserver_desc: ${CONFIG.replaceAll('\n', '\r\n')}\nsparse_table_maps: {'a': 0`,
  ]) {
    assert.deepEqual(parsePsConfig(text), tables);
  }
  assert.throws(
    () => parsePsConfig(CONFIG.slice(0, 900)),
    failure('BAD_FILE', /line \d+ of the configuration: expected/),
  );
  assert.throws(
    () => parsePsConfig(CONFIG.replace('fea_dim: 5', 'fea_dim: five')),
    failure('BAD_FILE', /fea_dim is "five"/),
  );
  assert.throws(
    () => new PsClient(['a:1'], { tables: CONFIG }),
    failure('INVALID_ARGUMENT', /would split table 1 into \[5\]/),
  );
});

test("our commands equal those of Paddle's trainer", async () => {
  const tables = parsePsConfig(CONFIG).map((table) => ({ ...table, share: undefined }));
  const { client, seen } = await doubles(1, { tables });
  const [set, pull, lookup, , , push] = recorded('ps-trainer');
  const keys = [3n, 7n, 7n, 2n ** 62n + 5n];
  await client.setDense(1, floatsIn(Buffer.from(set, 'hex').subarray(-24, -4)));
  await client.pullDense(1);
  await client.pullSparse(0, keys, { training: true });
  const rows = floatsIn(Buffer.from(push, 'hex').subarray(-84));
  const columns = (wanted) => rows.filter((_, index) => wanted(index % 7));
  await client.pushSparse(
    0,
    keys.toSpliced(1, 1),
    columns((at) => at >= 3),
    { shows: columns((at) => at === 1), clicks: columns((at) => at === 2) },
  );
  await client.pushDense(1, Float32Array.of(3, 0, 0, 0, 0));
  await client.stop();
  assert.deepEqual(
    seen.map(({ wire }) => wire),
    [set, pull, lookup, push, ...recorded('ps-dense-gradient'), '080c10ffffffff0f2000'],
  );
});

test('a lookup of any keys goes once to the right servers, under the limit, and comes back in order', async () => {
  const { client, seen } = await doubles(3, {
    maxBodySize: 5000,
    tables: [{ id: 0, kind: 'sparse', width: 4, shardNum: 1000 }],
  });
  const random = seeded(2);
  const distinct = [
    2n ** 64n - 1n,
    2n ** 63n,
    0n,
    ...new BigUint64Array(random.bytes(16_000).buffer),
    ...Array.from({ length: 500 }, (_, index) => BigInt(index + 1) << 32n),
  ];
  const keys = [...distinct, ...distinct.map(() => random.pick(distinct))];
  for (const given of [keys, BigUint64Array.from(keys), Tensor.wrap(BigInt64Array.from(keys))]) {
    seen.length = 0;
    const rows = kept(await client.pullSparse(0, given));
    assert.deepEqual(
      [...rows.data],
      keys.flatMap((key) => [Number(key & 0xffffn), Number((key % 1000n) / 334n), 0, 0]),
    );
    assert.equal(seen.flatMap((command) => [...command.keys]).length, distinct.length);
  }
  assert.deepEqual((await client.pullSparse(0, [])).shape, [0, 4]);
});

test(
  'dense shares are padded, and their tails ignored, even where a server has none',
  async () => {
    const { client, seen } = await doubles(3, { tables: [{ id: 0, kind: 'dense', size: 3 }] });
    assert.deepEqual([...(await client.pullDense(0)).data], [1, 1, 2]);
    await client.pushDense(0, Float32Array.of(7, 8, 9), { compression: 'snappy', checksum: true });
    await client.pushDense(0, Float32Array.of(7, 8, 9), { checksum: true });
    const pushes = seen.filter(({ cmdId }) => cmdId === 1).sort((a, b) => a.rank - b.rank);
    assert.deepEqual(
      pushes.map(({ data }) => [data[0], ...floatsIn(data.subarray(4))].join()),
      ['2,7,8', '2,7,8', '2,9,0', '2,9,0', '2,0,0', '2,0,0'],
    );
  },
  { leavesGarbage: true },
);

test('nothing inconsistent, and no shell syntax, is ever sent', async () => {
  const { client, seen } = await doubles(2);
  const refusals = [
    [() => client.pushDense(1, new Float32Array(6)), 'MISMATCH'],
    [() => client.setDense(1, new Float64Array(5)), 'MISMATCH'],
    [() => client.pushSparse(0, [1, 2], new Float32Array(7)), 'MISMATCH'],
    [() => client.pushSparse(0, [1, 2], Tensor.zeros('float32', [4, 2])), 'MISMATCH'],
    [() => client.pullSparse(0, [1], { into: Tensor.zeros('float32', [3]) }), 'MISMATCH'],
    [() => client.pullSparse(1, [1]), 'INVALID_ARGUMENT'],
    [() => client.pullSparse(0, [2 ** 53]), 'INVALID_ARGUMENT'],
    [() => client.pullSparse(0, [2n ** 64n]), 'INVALID_ARGUMENT'],
    [() => client.pullGeo(0), 'INVALID_ARGUMENT'],
    [() => client.pullDense('MergedDens'), 'NOT_FOUND'],
    ...['/tmp/a b', '/tmp/$(id)', 'a;b', 'a|b', '`a`', 'a\n', '-rf', '~', '/tmp/*', ''].flatMap((path) => [
      [() => client.save(path), 'INVALID_ARGUMENT'],
      [() => client.load(path, { table: 0 }), 'INVALID_ARGUMENT'],
    ]),
  ];
  for (const [call, code] of refusals) await assert.rejects(call(), failure(code));
  assert.deepEqual(seen, []);
});

test('a failure names its server; a save count is no failure; only reads are retried', async () => {
  const answers = {
    5: { message: { errCode: 7, errMsg: 'server internal error' } },
    7: { message: { errCode: -1, errMsg: 'table load failed' } },
    0: { message: OK, attachment: new Float32Array(2) },
  };
  const { client, addresses, seen } = await doubles(2, {}, ({ cmdId }, rank) => {
    if (rank === 1 && (cmdId === 2 || cmdId === 3)) throw rpcError(1014, 'busy');
    return rank === 1 ? answers[cmdId] : undefined;
  });
  const onSecond = { endpoint: addresses[1] };
  await client.save('/models/一', { table: 0, mode: 'base' });
  await assert.rejects(
    client.load('afs:/models', { table: 0 }),
    failure('REMOTE', /^loadOne to 127.*err_code -1: table load failed/, { ...onSecond, remote: true }),
  );
  await assert.rejects(
    client.pullDense(1),
    failure('MISMATCH', /attachment_size is 8; .* 12 bytes/, onSecond),
  );
  await assert.rejects(client.pullSparse(0, [1, 999]), failure('REMOTE', /busy/, onSecond));
  await assert.rejects(client.pushSparse(0, [999], new Float32Array(4)), failure('REMOTE', /busy/, onSecond));
  assert.deepEqual(
    [2, 3].map((id) => seen.filter(({ cmdId, rank }) => cmdId === id && rank === 1).length),
    [4, 1],
  );
});

test('the ps command looks rows up and shows statistics; encode and decode know the commands', async () => {
  const { addresses } = await doubles(2, {}, ({ cmdId }) =>
    cmdId === 20 ? { message: { ...OK, data: BigInt64Array.of(5n, 2n) } } : undefined,
  );
  const config = ['--config', fixturePath('paddle/ps-server.prototxt')];
  await succeeds(
    ['ps', addresses.join(), 'lookup', 'sparse_embedding_0.w_0', '18446744073709551615,3', ...config],
    /^18446744073709551615: \[65535, 1, 0, 0\]\n3: \[3, 0, 0, 0\]\n$/,
  );
  await succeeds(['ps', addresses.join(), 'stats', 0, ...config], /all +10 keys, 4 with embedx/);
  await succeeds(['ps', addresses.join(), 'tables', ...config], /1 {2}dense, 5 values: MergedDense/);
  await fails(2, ['ps', addresses.join(), 'lookup', 0, '1.5', ...config], /the key "1.5"/);

  const shapesIn = ({ frames }) =>
    frames.map(({ variables }) => variables.map(({ name, shape }) => `${name} ${shape}`).join('; '));
  const capture = await decoded([
    fixturePath('paddle/ps-trainer.client.bin'),
    '--replies',
    fixturePath('paddle/ps-trainer.server.bin'),
  ]);
  assert.deepEqual(
    [...new Set(shapesIn(capture))],
    ['values 6', '', 'keys 3; counts 3', 'keys 3; values 3,7', 'values 3,4'],
  );
  const input = saveSafetensors(scratch(), {
    keys: ['I64', [2], Buffer.from(BigInt64Array.of(1n, 999n).buffer)],
    gradients: ['F32', [2, 4], Buffer.alloc(32)],
  });
  const out = fileOf('');
  await succeeds(
    ['encode', input, '-o', out, '--dialect', 'ps', ...config, '--table', 0, '--servers', 2, '--rank', 1],
    /^encoded/,
  );
  assert.deepEqual(shapesIn(await decoded([out])), ['keys 1; values 1,7']);
});

test('clear fails if the servers report success and keep the keys of a sparse table', async () => {
  for (const [had, left, clears] of [
    [5n, 5n, false],
    [5n, 1n, true],
    [0n, 0n, true],
  ]) {
    for (const table of [0, undefined]) {
      let keys = had;
      const { client } = await doubles(2, {}, ({ cmdId }) => {
        if (cmdId === 20)
          return { message: { ...OK, data: new Uint8Array(BigInt64Array.of(keys, 0n).buffer) } };
        keys = left;
      });
      if (clears) await client.clear(table);
      else
        await assert.rejects(client.clear(table), failure('UNSUPPORTED', /^table is 0;.*still has 10 keys/));
    }
  }
});

test.run();
