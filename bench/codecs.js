// Work with no socket.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { Tensor } from 'tensorwire';
import { decodeVariable, encodeVariable } from 'tensorwire/paddle';
import { encodeFrame, parseFrames } from 'tensorwire/wire';
import { root } from '../scripts/tools.js';
import { TUNED } from './calls.js';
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
  {
    name: 'crc32c',
    unit: 'GB/s',
    ours: (seconds) => inGigabytes(ourChecksum(seconds).value),
    peers: [{ ...TUNED, target: 1, sample: brpcChecksum }],
  },
];
