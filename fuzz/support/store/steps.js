// The steps of a script. Each makes its call from the model's state and from `pick(options)`, whose first option is always
// the sound one, so that a script of zeros is a well-behaved client and each other byte is one departure from that.
import assert from 'node:assert/strict';
import { crc32c } from '@node-rs/crc32';
import { record, variable } from '../../../test/support/oracle.js';
import { Pull, Push, summaryOf } from './model.js';

const MODELS = ['default', 'other'];
/** Small tensors are on the heap, and large ones in the pool, where an earlier one's bytes may lie. */
const CONTENTS = [{ a: 24, b: 40_000 }, { b: 40_000, c: 0, a: 8 }, { c: 100_000 }, { d: 4 }, {}];
const LIES = [
  { dtype: 'float3', size: NaN },
  { shape: [-1], size: NaN },
  { shape: [2 ** 40, 2 ** 40], size: NaN },
  { lod: [{ offsets: [1, 0] }], size: NaN },
  { name: 'a' },
  { name: 'z' },
];

const near = (pick, value) => pick([value, value + 1, value - 1, 0, -1, 2 ** 31 - 1, value + 4]);
const tensorOf = (name, size, bytes = Buffer.alloc(0)) => ({
  name,
  dtype: 'float32',
  shape: [size / 4],
  size,
  bytes,
});
const described = ({ name, dtype, shape }) => ({ name, dtype, shape });

function checkVersion({ model, version, tensorCount = 0, byteLength = 0 }, expected) {
  assert.deepEqual(
    { model, version, tensorCount, byteLength },
    summaryOf(expected),
    'that is another version',
  );
}

function writeOf({ run, lease, pick }) {
  const tensors = lease?.tensors ?? [];
  const next = Math.max(
    0,
    tensors.findIndex(({ size, bytes }) => bytes.length < size),
  );
  const parts = [];
  const ranges = pick([[next], [next, next + 1], [0], [next, next], [0, 1, 2], [-1], []]).map((tensor) => {
    const { size = 4, bytes = Buffer.alloc(0), lastStart = 0 } = tensors[tensor] ?? {};
    const [written, rest] = [bytes.length, size - bytes.length];
    const repeat = [lastStart, written - lastStart];
    const [start, count] = pick([
      [written, rest],
      [written, rest >> 1],
      repeat,
      [written + 1, rest - 1],
      [0, size],
    ]);
    const [offset, length] = [near(pick, start), near(pick, count)];
    parts.push(run.freshBytes(Math.max(0, Math.min(length, size + 4))));
    const crc = crc32c(Buffer.concat([bytes, parts.at(-1)]));
    return {
      tensor,
      offset,
      length,
      crc32c: offset + length === size ? pick([crc, undefined, 7]) : undefined,
    };
  });
  const data = Buffer.concat(parts);
  const sent = Buffer.concat([data], pick([data.length, data.length + 1, data.length >> 1]));
  return { ranges, data: sent.subarray(0, 200_000) };
}

export const STEPS = {
  async beginPush({ run, call, slot, lease, pick }) {
    const model = pick(MODELS);
    const contents = Object.entries(pick(CONTENTS));
    const latest = run.versions.find(model)?.number ?? 0;
    const request = {
      model: pick([model, '']),
      tensorCount: near(pick, contents.length),
      byteLength: near(
        pick,
        contents.reduce((sum, [, size]) => sum + size, 0),
      ),
      merge: pick([false, true]),
      expectedVersion: pick([undefined, latest, latest + 1, -1]),
    };
    const counted = request.tensorCount >= 0 && request.byteLength >= 0;
    const sound = request.model !== '' && counted && run.versions.allows(request);
    if (await call('BeginPush', request, lease ? lease instanceof Push : sound))
      slot.lease ??= Object.assign(new Push(request), { contents });
  },

  async declare({ call, lease, pick }) {
    const declared = lease?.tensors.length ?? 0;
    const from = pick([declared, 0]);
    const contents = (lease?.contents ?? [['a', 4]]).slice(from, pick([undefined, from + 1]));
    const page = contents.map(([name, size]) => ({
      ...tensorOf(name, pick([size, size + 4, size && size - 4])),
      ...pick([{}, ...LIES]),
    }));
    const first = near(pick, from);
    const effect = lease?.planDeclare?.(first, page);
    if (await call('Declare', { first, manifest: { tensors: page } }, effect)) effect();
  },

  async write(step) {
    const { ranges, data } = writeOf(step);
    const effect = step.lease?.planWrite?.(ranges, data);
    if (await step.call('Write', { ranges }, effect, data)) effect();
  },

  /** The rest of it is sent when its connection is next wanted, unless that has been closed. */
  writePart(step) {
    const { run, peer, slot, lease, pick } = step;
    const withheld = pick([1, 3, 10_000, 39_999]);
    const { ranges, data } = writeOf(step);
    const plan = () => slot.lease?.planWrite?.(ranges, data);
    // Whether a range is a repeat is settled when the frame starts, which the server may put off for a small one.
    if (!plan() || ranges.some(({ tensor, offset }) => offset !== lease.tensors[tensor].bytes.length)) return;
    const finish = peer.connection.start('Write', { lease: slot.id, ranges }, data, withheld);
    const { uses } = slot;
    peer.finish = async () => {
      const undisturbed = slot.uses === uses;
      await run.leaseIn(slot, peer.connection);
      const [effect, { refusal }] = [plan(), await finish()];
      if (refusal) assert.ok(!undisturbed || !effect, `a sound Write was refused: ${refusal}`);
      else (effect ?? assert.fail('a Write that must be refused was accepted'))();
    };
  },

  async commit({ run, call, lease }) {
    if (!lease?.whole) return void (await call('Commit', {}, false));
    const { request, tensors, outcome } = lease;
    const sound = outcome ? outcome.version : lease.intact && run.versions.allows(request);
    const reply = await call('Commit', { waitMs: 10_000 }, sound);
    lease.outcome ??= { version: reply && run.versions.add(request, tensors, true) };
    if (reply) checkVersion(reply.version, lease.outcome.version);
  },

  async beginPull({ run, call, slot, lease, pick }) {
    const model = pick(MODELS);
    const number = pick([0, (run.versions.find(model)?.number ?? 0) - 1, 1, 99]);
    const names = pick([[], ['a'], ['b', 'a', 'b'], ['z']]);
    const version = run.versions.find(model, number);
    const all = version?.tensors ?? new Map();
    const tensors = names.length > 0 ? names.map((name) => all.get(name)) : [...all.values()];
    const sound = lease ? lease instanceof Pull : version && !tensors.includes(undefined);
    const reply = await call('BeginPull', { model, version: number, names }, sound);
    if (!reply) return;
    slot.lease ??= new Pull(version, tensors);
    checkVersion(reply.version, slot.lease.version);
    assert.equal(reply.tensorCount ?? 0, slot.lease.tensors.length);
  },

  async listTensors({ call, lease, pick }) {
    const [first, maxBytes] = [near(pick, 0), pick([0, 1, -1])];
    const reply = await call('ListTensors', { first, maxBytes }, lease instanceof Pull && first >= 0);
    if (!reply) return;
    const expected = lease.tensors.slice(first, maxBytes === 1 ? first + 1 : undefined);
    assert.deepEqual(reply.manifest?.tensors.map(described) ?? [], expected.map(described));
  },

  async read({ call, lease, pick }) {
    const tensors = lease?.tensors ?? [];
    const filled = [...tensors.keys()].filter((index) => tensors[index].size > 0);
    const ranges = pick([filled, [0], [1, 0], [-1], [9]]).map((tensor) => {
      const { size = 4 } = tensors[tensor] ?? {};
      const offset = pick([0, size >> 1, size, -1]);
      return { tensor, offset, length: near(pick, size - offset) };
    });
    const [expected, checksums] = [lease?.read?.(ranges), pick([true, false])];
    const reply = await call('Read', { ranges, checksums }, expected);
    if (!reply) return;
    assert.ok(reply.data.equals(expected.data), 'a reader got bytes that are not its version');
    assert.deepEqual(reply.crc32c, checksums ? expected.crc32c : []);
  },

  async release({ call, slot }) {
    await call('Release', {}, true);
    slot.lease = undefined;
  },

  async delete({ run, call, pick }) {
    const model = pick(MODELS);
    const latest = run.versions.find(model)?.number ?? 0;
    const version = pick([0, latest, latest - 1, 99]);
    if (await call('Delete', { model, version }, run.versions.find(model, version)))
      run.versions.delete(model, version);
  },

  async listModels({ run, call, pick }) {
    const [listed, maxBytes] = [[], pick([0, 1])];
    let next = 0;
    do {
      const reply = await call('ListModels', { after: next, maxBytes }, true);
      listed.push(...reply.versions);
      next = reply.next;
    } while (next && listed.length <= run.versions.all.length);
    assert.equal(listed.length, run.versions.all.length, 'the store keeps other versions');
    for (const each of listed) checkVersion(each, run.versions.find(each.model, each.version));
  },

  async watch({ run, call, pick }) {
    const model = pick([...MODELS, '']);
    const latest = run.versions.find(model);
    const version = near(pick, latest?.number ?? 0);
    const reply = await call('Watch', { model, version, waitMs: pick([0, -1]) }, model !== '');
    if (latest && latest.number !== version) checkVersion(reply.version, latest);
    else assert.equal(reply?.version, undefined);
  },

  async sendVariable({ run, call, pick }) {
    const [varname, size] = [pick(['a', 'b', 'e']), pick([24, 40_000, 100_000])];
    const tensor = tensorOf(varname, size, run.freshBytes(size));
    const message = variable({ varname, data_type: 5, dims: tensor.shape });
    if (await call('SendVariable', message, true, record(8, tensor.bytes)))
      run.versions.add({ model: 'default', merge: true }, [tensor], false);
  },

  async getVariable({ run, call, pick }) {
    const varname = pick(['a', 'b', 'c', 'e']);
    const { data } = await call('GetVariable', variable({ varname }), true);
    const bytes = run.versions.find('default')?.tensors.get(varname)?.bytes ?? Buffer.alloc(0);
    assert.ok(data.subarray(12).equals(bytes), 'a reader got bytes that are not its version');
  },

  /** The frame that it was sending, if any, is cut. */
  disconnect({ peer }) {
    peer.connection.close();
    peer.connection = peer.finish = undefined;
  },
};
