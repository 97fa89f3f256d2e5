import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { Tensor } from 'tensorwire';
import { readTensors, writeTensors } from 'tensorwire/files';
import { decoded, fileOf, scratch, served, sha256, succeeds } from '../support/commands.js';
import { defer, kept, test, testUnless, until } from '../support/harness.js';
import { seeded } from '../support/random.js';
import { cli, run } from '../support/processes.js';
import { storeCall, storeReply } from '../support/store-frames.js';

const lease = Buffer.from('a secret of 16 B');
const manifestOf = (sizes) => ({
  tensors: Object.entries(sizes).map(([name, size]) => ({ name, dtype: 'uint8', shape: [size] })),
});
const declare = (sizes, first = 0) => storeCall('Declare', { lease, first, manifest: manifestOf(sizes) });
const write = (tensor, offset, text, length = text.length) =>
  storeCall('Write', { lease, ranges: [{ tensor, offset, length }] }, Buffer.from(text));
const captureOf = (...frames) => fileOf(Buffer.concat(frames));
const digestsIn = ({ frames }) =>
  frames.map(({ variables }) => variables.map((each) => [each.name, each.sha256]));

test('a pushed tensor is listed once, with the range that completes it, however its ranges repeat', async () => {
  const page = declare({ a: 6, empty: 0 });
  const last = write(0, 2, 'cdef');
  const result = await decoded([captureOf(page, page, write(0, 0, 'abc'), write(0, 0, 'abc'), last, last)]);
  assert.deepEqual([result.code, result.stderr], [0, '']);
  assert.deepEqual(digestsIn(result), [[['empty', sha256('')]], [], [], [], [['a', sha256('abcdef')]], []]);
});

test('a pull may read its ranges in any order, and only some of its tensors', async () => {
  const read = (offset) => storeCall('Read', { lease, ranges: [{ tensor: 6, offset, length: 2 }] });
  const calls = captureOf(
    storeCall('ListTensors', { lease, first: 5 }),
    read(2),
    read(0),
    storeCall('Release', { lease }),
  );
  const replies = captureOf(
    storeReply('ListTensors', { manifest: manifestOf({ unread: 9, b: 4 }) }),
    ...['cd', 'ab'].map((text) => storeReply('Read', {}, Buffer.from(text))),
  );
  const result = await decoded([calls, '--replies', replies]);
  assert.deepEqual([result.code, digestsIn(result).flat()], [0, [['b', sha256('abcd')]]]);
});

test('a lease is shown by a number, and its id can serve a later push', async () => {
  const push = (text) => [storeCall('BeginPush', { lease }), declare({ a: 1 }), write(0, 0, text)];
  const capture = captureOf(...push('x'), ...push('y'));
  const result = await decoded([capture]);
  assert.deepEqual(result.frames.map(({ message }) => message.lease).join(), '#1,#1,#1,#2,#2,#2');
  assert.deepEqual(digestsIn(result).flat(), [
    ['a', sha256('x')],
    ['a', sha256('y')],
  ]);
  assert.match((await cli(['decode', capture])).stdout, /message, \d+ bytes: {"lease":"#1"}/);
});

test('a capture that starts late or is cut is reported, and its whole tensors are extracted', async () => {
  const out = scratch();
  const page = declare({ whole: 2, vast: 2 ** 50, unwritten: 1 }, 1);
  const capture = captureOf(page, write(0, 0, 'abc'), write(1, 0, 'ok'), write(2, 2 ** 49, 'x'));
  const { code, stderr } = await decoded([capture, '--extract', out]);
  assert.equal(code, 1);
  assert.match(stderr, /the push #1: 3 bytes are of tensors whose manifest is missing/);
  assert.match(stderr, /the push #1: the capture lacks bytes of 2 of its tensors: .*vast.*unwritten/);
  const [[name, tensor], ...others] = await readTensors(out);
  assert.deepEqual([name, Buffer.from(kept(tensor).bytes).toString(), others], ['whole', 'ok', []]);
});

test('a bad range or manifest spoils only its frame', async () => {
  const bad = [
    write(0, 1, 'xy'),
    write(0, -1, 'x'),
    write(0, 0, 'x', 2),
    declare({ b: -1 }, 1),
    declare({ b: 1 }, -1),
  ];
  const result = await decoded([captureOf(declare({ a: 2 }), ...bad, write(0, 0, 'ab'))]);
  assert.deepEqual(
    result.frames.map(({ error }) => error !== undefined),
    [false, ...bad.map(() => true), false],
  );
  assert.deepEqual([result.code, digestsIn(result).flat()], [1, [['a', sha256('ab')]]]);
});

test('manifests cannot fill the heap', async () => {
  const sizes = Object.fromEntries(Array.from({ length: 1000 }, (_, index) => [`t${index}`, 1]));
  const capture = captureOf(...Array.from({ length: 40 }, (_, page) => declare(sizes, 1000 * page)));
  const env = {
    ...process.env,
    NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ''} --max-old-space-size=64 --max-semi-space-size=4`,
  };
  const { code, stderr } = await cli(['decode', capture], { env });
  assert.equal(code, 1);
  assert.match(stderr, /the memory for tensors that are not yet whole/);
});

const probe = await run('tcpdump', ['-i', 'lo', '-L']).catch(() => undefined);
testUnless(probe?.code !== 0 && 'tcpdump is missing or may not capture')(
  'a tcpdump capture of send and get decodes to the model, and replays it into another store',
  async () => {
    const [capture, model, fetched, extracted, replayed] = ['store.pcap', ...Array(4).fill(undefined)].map(
      (name) => scratch(name),
    );
    const tensors = new Map([
      ['bias', Tensor.wrap(Float32Array.of(1, 2, 3))],
      ['weight', Tensor.wrap(seeded(1).bytes(300_000), [300, 1000])],
    ]);
    await writeTensors(model, tensors);
    // The weight takes several ranges.
    const { address } = await served('--max-body-size', '128KiB');
    const filter = `tcp port ${address.split(':').at(-1)}`;
    const tcpdump = spawn('tcpdump', ['-i', 'lo', '-B', '65536', '-U', '-Z', 'root', '-w', capture, filter]);
    defer(() => tcpdump.kill());
    await once(tcpdump.stderr, 'data');
    const env = { ...process.env, TENSORWIRE_SHM: '0' };
    for (const args of [
      ['send', address, model],
      ['get', address, '-o', fetched],
    ])
      assert.equal((await cli([...args, '--model', 'm'], { env })).code, 0);
    let result;
    const count = (name) => result.frames.filter(({ method }) => method === name).length;
    await until(
      async () => (result = await decoded([capture, '--extract', extracted])) && count('Release') === 4,
      'every frame',
    );
    assert.deepEqual([result.code, result.stderr, count('Write'), count('Read')], [0, '', 6, 6]);
    assert.ok(result.frames.every(({ message }) => message !== undefined));
    const digests = Array.from(tensors, ([name, { bytes }]) => [name, sha256(bytes)]);
    assert.deepEqual(digestsIn(result).flat().sort(), [...digests, ...digests].sort());

    const other = await served();
    await succeeds(['replay', other.address, capture], /./);
    await succeeds(['get', other.address, '--model', 'm', '-o', replayed], /version 1/);
    for (const path of [extracted, replayed]) {
      const found = await readTensors(path);
      assert.deepEqual(
        Array.from(found, ([name, each]) => [name, kept(each).equals(tensors.get(name))]),
        [
          ['bias', true],
          ['weight', true],
        ],
      );
    }
  },
);

test.run();
