// Work with no socket.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { Tensor } from 'tensorwire';
import { decodeVariable, encodeVariable } from 'tensorwire/paddle';
import { loadProto } from 'tensorwire/rpc';
import { encodeFrame, parseFrames } from 'tensorwire/wire';
import { root } from '../scripts/tools.js';
import { TUNED } from './contenders.js';
import { MiB } from './measure.js';

/** Runs of `action` a second. The clock is read once a `batch`, and `check` gets the last result. */
function sampler(action, check, batch = 1000) {
  return (seconds) => {
    const start = performance.now();
    let [count, result] = [0];
    for (; performance.now() - start < 500 * seconds; count += batch)
      for (let index = 0; index < batch; index++) result = action();
    const value = (1000 * count) / (performance.now() - start);
    check(result);
    return { value };
  };
}

/** Encoding can take the same time at any size only if it copies nothing. */
function encoding(bytes) {
  const tensor = Tensor.wrap(new Float32Array(bytes / 4));
  const encode = () => {
    const { attachment } = encodeVariable('w', tensor);
    const { length } = attachment;
    attachment.dispose();
    return length;
  };
  return sampler(encode, (length) => assert.ok(length > bytes));
}

// Both start with 256 floats and their shape, and end with a Float32Array of their own and its shape.
const SMALL = Tensor.wrap(Float32Array.from({ length: 256 }, Math.random), [16, 16]);
const isSmall = ({ data, dims }) => assert.deepEqual([data, dims], [SMALL.data, SMALL.dims]);
const Variable = protobuf.loadSync(join(root, 'proto/fluid.proto')).lookupType('VariableMessage');

function ourTrip() {
  const { message, attachment } = encodeVariable('w', SMALL);
  const { data, dims } = decodeVariable(message, attachment).value;
  attachment.dispose();
  return { data, dims };
}

function protobufTrip() {
  const bytes = Variable.encode({
    varname: 'w',
    dataType: 5,
    dims: SMALL.dims,
    serialized: SMALL.bytes,
  }).finish();
  const { dims, serialized } = Variable.decode(bytes);
  // The field lies at any offset, so a Float32Array needs a copy.
  return {
    data: new Float32Array(new Uint8Array(serialized).buffer),
    dims: dims.map((size) => size.toNumber()),
  };
}

const ITEMS_PROTO = `syntax = "proto3";
  message Item { int32 id = 1; string name = 2; double score = 3; bool in_stock = 4; }
  message Items { repeated Item items = 1; }`;

function loadItems() {
  const folder = mkdtempSync(join(tmpdir(), 'tensorwire-bench-'));
  try {
    writeFileSync(join(folder, 'items.proto'), ITEMS_PROTO);
    return loadProto(join(folder, 'items.proto')).message('Items');
  } finally {
    rmSync(folder, { recursive: true });
  }
}

// Messages take turns, and their names of 4 to 14 characters all differ, so that no cache of strings can help.
const item = (n) => ({
  id: 7 * n + 1,
  name: (2654435761 * (n + 1))
    .toString(36)
    .repeat(3)
    .slice(0, 4 + ((7 * n) % 11)),
  score: n + 0.5,
  inStock: true,
});
const LISTS = Array.from({ length: 64 }, (_, list) => ({
  items: Array.from({ length: 20 }, (_, index) => item(20 * list + index)),
}));
const [OurItems, TheirItems] = [loadItems(), protobuf.parse(ITEMS_PROTO).root.lookupType('Items')];
const WIRES = LISTS.map((list) => TheirItems.encode(list).finish());

/** protobufjs runs its generated code and nothing else: no `verify` or `toObject`, and its result is in Node's pool. */
function itemsWorkload(name, inputs, ours, theirs, check) {
  const inTurn = (action) => {
    let turn = 0;
    return sampler(
      () => action(inputs[(turn = (turn + 1) % inputs.length)]),
      (result) => check(result, turn),
    );
  };
  const peers = [{ name: 'protobufjs', target: 1, sample: inTurn(theirs) }];
  return { name, unit: 'messages/s', ours: inTurn(ours), peers };
}

const SUMMED = new Uint8Array(16 * MiB).map((_, index) => index % 251);
const inGigabytes = (rate) => ({ value: (rate * SUMMED.length) / 1e9 });

function checksummed() {
  const meta = { checksumType: 1, checksumWithAttachment: true };
  return encodeFrame({ meta, attachment: SUMMED });
}

let ourCrc;
const ourChecksum = sampler(
  () => checksummed().dispose(),
  () => {
    const masked =
      Buffer.from(parseFrames(checksummed().toBytes())[0].meta.checksumValue).readUInt32BE() - 0xa282ead8;
    ourCrc = ((masked >>> 17) | (masked << 15)) >>> 0;
  },
  1,
);

function brpcChecksum(seconds) {
  const output = execFileSync(TUNED.command[0], ['crc', SUMMED.length, seconds / 2].map(String));
  const [rate, crc] = String(output).split(' ').map(Number);
  assert.equal(crc, ourCrc);
  return inGigabytes(rate);
}

export const CODECS = [
  {
    name: 'encode-1GiB',
    unit: 'encodings/s',
    ours: encoding(1024 * MiB),
    peers: [{ name: '1MiB', target: 0.5, sample: encoding(MiB) }],
  },
  {
    name: 'small-variable',
    unit: 'round trips/s',
    ours: sampler(ourTrip, isSmall),
    peers: [{ name: 'protobufjs', target: 1, sample: sampler(protobufTrip, isSmall) }],
  },
  itemsWorkload(
    'encode-20-items',
    LISTS,
    (list) => OurItems.encode(list),
    (list) => TheirItems.encode(list).finish(),
    (bytes, turn) => assert.ok(WIRES[turn].equals(bytes)),
  ),
  itemsWorkload(
    'decode-20-items',
    WIRES,
    (bytes) => OurItems.decode(bytes),
    (bytes) => TheirItems.decode(bytes),
    ({ items }, turn) =>
      assert.deepEqual(
        items.map((each) => ({ ...each })),
        LISTS[turn].items,
      ),
  ),
  {
    name: 'crc32c',
    unit: 'GB/s',
    ours: (seconds) => inGigabytes(ourChecksum(seconds).value),
    peers: [{ ...TUNED, target: 1, sample: brpcChecksum }],
  },
];
