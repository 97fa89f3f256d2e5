// Corners of protobuf's wire format, spelt out in bytes.
import assert from 'node:assert/strict';
import { encodeFrame } from 'tensorwire/wire';
import { voidReader } from '../../dist/services/paddle/codec/fluid-decode.js';
import { decodeWith } from '../../dist/schema/payload/raw.js';
import { schema } from '../interop/matrix/service.js';
import { failure, test } from '../support/harness.js';
import { header } from '../support/oracle.js';
import { parsePieces } from '../support/parse.js';

const bytesOf = (hex) => Buffer.from(hex.replaceAll(' ', ''), 'hex');
const Everything = schema.message('Everything');

function metaIn(hex, magic) {
  const meta = bytesOf(hex);
  const { frames, error } = parsePieces(Buffer.concat([header(meta.length, meta.length, magic), meta]));
  if (error) throw error;
  return frames[0].meta;
}

test("a meta's nested message may come in pieces, with its required fields in any of them", () => {
  assert.deepEqual(metaIn('0a03 0a0153  0a03 12014d').request, { service: 'S', method: 'M' });
  assert.equal(metaIn('4202 1001  4202 0807').streamSettings.streamId, 7n);
  assert.equal(metaIn('0801 1804  2a02 0809  2a00', 'STRM').consumedSize, 9n);
  assert.throws(() => metaIn('0a03 0a0153  0a00'), failure('BAD_FRAME', /method_name/));
});

test('pieces of a nested message must each be whole', () => {
  assert.equal(Everything.decode(bytesOf('ba0102 0805  ba0102 1803')).nested.sleepMs, 5);
  assert.throws(() => Everything.decode(bytesOf('ba0101 08  ba0101 05')), failure('BAD_MESSAGE'));
});

test('a packed field may not end inside a varint', () => {
  assert.throws(() => Everything.decode(bytesOf('8a0102 0180')), failure('BAD_MESSAGE', /inside a varint/));
});

test('a message that has no fields must still be protobuf', () => {
  assert.equal(decodeWith(voidReader, bytesOf('0801')), undefined);
  assert.throws(() => decodeWith(voidReader, bytesOf('08')), failure('BAD_MESSAGE'));
});

test('names that are nearly those of the call before are told apart', () => {
  for (const [service, method] of [
    ['a1z', 'a2z'],
    ['a2z', 'a1z'],
    ['a2z', 'a3z'],
    ['aéz', 'aÃ©z'],
    ['aéz', 'aèz'],
    ['', 'a3z'],
  ]) {
    const [{ meta }] = parsePieces(
      encodeFrame({ meta: { request: { service, method } } }).cutBytes(Infinity),
    ).frames;
    assert.deepEqual(meta.request, { service, method });
  }
});

test.run();
