// Layouts that depend on the request or on the attachment's size, and interleaved records.
import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { Channel, Server } from 'tensorwire/rpc';
import { defer, failure, hex, kept, test, unhex } from '../support/harness.js';
import { listening } from '../support/rpc.js';
import { pattern } from '../support/samples.js';
import { schemaOf, typeIn } from '../support/schemas.js';

const SOURCE = `syntax = "proto3";
  service Table { rpc Pull(Keys) returns (Rows); rpc Echo(M) returns (M); }
  message Keys { repeated uint64 keys = 1; }
  message Rows { uint32 dim = 1; }
  message M { int32 dim = 1; }`;
const withLayout = (layout) => typeIn(SOURCE, 'M', { layouts: { M: layout } });
const bytesOf = (shape, seed) => Tensor.wrap(pattern(shape[0] * shape[1], seed), shape);
const KEYS = { name: 'keys', dtype: 'uint16', shape: [null] };
const values = (dim) => ({ name: 'values', dtype: 'uint8', shape: [null, dim] });
const TWO = { keys: Tensor.wrap(Uint16Array.of(1, 2)), values: Tensor.wrap(unhex('aabbcc ddeeff'), [2, 3]) };

async function clientFor(layouts, handlers) {
  const service = schemaOf({ 'a.proto': SOURCE }, { layouts }).service('Table');
  const channel = new Channel(await listening(new Server().addService(service, handlers)), {
    timeoutMs: 20_000,
  });
  defer(() => channel.close());
  return channel.client(service);
}

function assertTrip(M, message, tensors, wire) {
  const packed = M.pack(message, { tensors });
  assert.equal(hex(kept(packed.attachment)), wire.replaceAll(' ', ''));
  const received = M.unpack(packed.message, packed.attachment).tensors;
  assert.deepEqual([...received.keys()], Object.keys(tensors));
  for (const [name, tensor] of received) assert.ok(kept(tensor).equals(tensors[name]), name);
}

const byKeys = ({ dim }, { message }) => [
  { name: 'rows', dtype: 'uint8', shape: [message.keys.length, dim] },
];

test('pack and unpack give a layout the request, with its tensors', () => {
  const Rows = typeIn(SOURCE, 'Rows', { layouts: { Rows: byKeys } });
  const [request, rows] = [{ message: { keys: [5, 6] } }, bytesOf([2, 3])];
  const { message, attachment } = Rows.pack({ dim: 3 }, { tensors: { rows }, request });
  assert.ok(Rows.unpack(message, kept(attachment), { request }).tensors.get('rows').equals(rows));
  assert.throws(
    () => Rows.unpack(message, attachment, { request: { message: { keys: [5] } } }),
    failure('BAD_VARIABLE', /attachment_size is 6; the message describes 3 bytes/),
  );
  assert.throws(
    () => Rows.unpack(message, attachment),
    failure('BAD_VARIABLE', /the layout/, { field: 'layout' }),
  );
  assert.throws(() => Rows.pack({}, { request: {} }), failure('INVALID_ARGUMENT', /request.message/));

  const Like = withLayout((_, { tensors }) => [{ dtype: 'uint8', shape: tensors.get('x').shape }]);
  const x = { type: 'uint8', data: rows.data, dims: [3, 2] };
  const received = Like.unpack(message, attachment, { request: { message: {}, tensors: { x } } });
  assert.deepEqual(received.tensors.get('0').shape, [3, 2]);
});

test('each reply is shaped by its own request, on the server and on the client', async () => {
  const { Pull } = await clientFor(
    { Rows: byKeys },
    {
      Pull: ({ message }) => ({ message: { dim: 3 }, tensors: { rows: bytesOf([message.keys.length, 3]) } }),
    },
  );
  const counts = [4, 0, 1000];
  const replies = await Promise.all(counts.map((count) => Pull({ keys: new BigUint64Array(count) })));
  for (const [index, { tensors }] of replies.entries())
    assert.ok(tensors.get('rows').equals(bytesOf([counts[index], 3])));
});

test('open tensors share the rows that the attachment has room for', () => {
  const tail = { name: 'tail', dtype: 'uint8', shape: [1] };
  const M = withLayout(({ dim }) => [{ ...KEYS, lengthPrefix: 'u32le' }, { padding: 1 }, values(dim), tail]);
  const last = Tensor.wrap(Uint8Array.of(9));
  assertTrip(M, { dim: 3 }, { ...TWO, tail: last }, '04000000 01000200 00 aabbccddeeff 09');
  const none = { keys: Tensor.zeros('uint16', [0]), values: Tensor.zeros('uint8', [0, 3]), tail: last };
  assertTrip(M, { dim: 3 }, none, '00000000 00 09');
  for (const size of [1, 7]) {
    assert.throws(
      () => M.unpack(M.encode({ dim: 3 }), new Uint8Array(size)),
      failure('BAD_VARIABLE', /the message describes 6 bytes and whole rows of 5 bytes/, { value: size }),
    );
  }
  assert.throws(
    () => M.pack({ dim: 3 }, { tensors: { ...none, keys: TWO.keys } }),
    failure('MISMATCH', /tensors\["values"\] is "uint8 \[0, 3\]"; the message describes uint8 \[2, 3\]/),
  );
});

test('records alternate the rows of their tensors, with zeros for padding', () => {
  const M = withLayout(({ dim }) => [{ interleave: [KEYS, { padding: 2 }, values(dim), { padding: 1 }] }]);
  assertTrip(M, { dim: 3 }, TWO, '0100 0000 aabbcc 00 0200 0000 ddeeff 00');
  assertTrip(M, { dim: 0 }, { ...TWO, values: Tensor.zeros('uint8', [2, 0]) }, '0100 000000 0200 000000');
  const counted = [{ ...KEYS, shape: [2] }, { padding: 1 }, { ...values(3), shape: [2, 3] }];
  assertTrip(
    withLayout(() => [{ padding: 1 }, { interleave: counted }]),
    {},
    TWO,
    '00 0100 00 aabbcc 0200 00 ddeeff',
  );
  const empty = withLayout(() => [{ interleave: [{ dtype: 'uint8', shape: [2 ** 50, 0] }] }]);
  assert.deepEqual(empty.unpack(new Uint8Array(0)).tensors.get('0').shape, [2 ** 50, 0]);
});

test('records of any size cross a connection, into new memory or the caller’s', async () => {
  const { Echo } = await clientFor(
    { M: ({ dim }) => [{ interleave: [KEYS, { padding: 3 }, values(dim), { padding: 1 }] }] },
    {
      Echo(call) {
        call.disposeAfterReply(...call.tensors.values());
        return { message: call.message, tensors: call.tensors };
      },
    },
  );
  for (const [rows, dim] of [
    [50_001, 7],
    [3001, 200],
    [5, 100_000],
  ]) {
    const keys = Tensor.wrap(pattern(2 * rows, 1), [rows], { dtype: 'uint16' });
    const [tensors, into] = [
      { keys, values: bytesOf([rows, dim]) },
      kept(Tensor.zeros('uint8', [rows, dim])),
    ];
    const reply = await Echo({ dim }, { tensors, into: { values: into } });
    assert.ok(kept(reply.tensors.get('keys')).equals(keys) && into.equals(tensors.values), `${rows} rows`);
  }
});

test('what cannot be laid out is refused', () => {
  const cases = [
    [[values(-1)], /shape\[1\] is -1/],
    [[{ ...KEYS, shape: [-1] }], /shape\[0\] is -1/],
    [[values(null)], /shape\[1\] is null/],
    [[values(0)], /attachment_size is 4; the message describes 0 bytes/],
    [[{ ...KEYS, byteLength: 2 }], /tensor "keys": byteLength is 2; uint16 \[2\] takes 4 bytes/],
    [[KEYS, { ...values(1), offset: 2 }], /offset is 2; it cannot follow a shape that starts with null/],
    [
      [{ interleave: [KEYS, { ...values(1), shape: [1, 1] }] }],
      /tensor "values": shape\[0\] is 1; interleaved/,
    ],
    [[{ interleave: [{ ...KEYS, shape: [] }] }], /interleaved tensors must have rows/],
    [[{ interleave: [{ ...KEYS, offset: 0 }] }], /an interleaved tensor cannot have one/],
    [[{ interleave: [{ padding: 4 }] }], /it must have a tensor/],
    [[{ interleave: [KEYS, { padding: 1 }] }], /attachment_size is 4; .* whole rows of 3 bytes/],
  ];
  for (const [parts, text] of cases)
    assert.throws(
      () => withLayout(() => parts).unpack(new Uint8Array(0), new Uint8Array(4)),
      failure('BAD_VARIABLE', text),
    );
  function* endless() {
    for (;;) yield { padding: 0 };
  }
  assert.throws(
    () => withLayout(() => [{ interleave: endless() }]).unpack(new Uint8Array(0)),
    failure('LIMIT_EXCEEDED', /65536/),
  );
});

test.run();
