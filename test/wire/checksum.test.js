import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { crc32c } from '../../dist/protocol/checksum.js';
import { ADDONS_OFF, test } from '../support/harness.js';

function bitByBit(bytes, start) {
  let crc = ~start;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc >>> 0;
}

const reference = ADDONS_OFF ? bitByBit : (await import('@node-rs/crc32')).crc32c;

test('CRC-32C has its check value', () => assert.equal(crc32c(Buffer.from('123456789')), 0xe3069283));

test("it is the reference's at every alignment, around each length where the method changes", () => {
  const bytes = randomBytes(80_000);
  for (const length of [1, 7, 8, 9, 24_575, 24_576, 24_577, 49_152, 79_000]) {
    for (let start = 0; start < 9; start++) {
      const part = bytes.subarray(start, start + length);
      assert.equal(crc32c(part, 0xfffffff0 + start), reference(part, 0xfffffff0 + start));
    }
  }
});

test.run();
