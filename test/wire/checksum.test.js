import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { crc32c as reference } from '@node-rs/crc32';
import { crc32c } from '../../dist/protocol/checksum.js';
import { test } from '../support/harness.js';

test('CRC-32C has its check value', () => assert.equal(crc32c(Buffer.from('123456789')), 0xe3069283));

test("it is the library's at every alignment, around each length where the method changes", () => {
  const bytes = randomBytes(80_000);
  for (const length of [1, 7, 8, 9, 24_575, 24_576, 24_577, 49_152, 79_000]) {
    for (let start = 0; start < 9; start++) {
      const part = bytes.subarray(start, start + length);
      assert.equal(crc32c(part, 0xfffffff0 + start), reference(part, 0xfffffff0 + start));
    }
  }
});

test.run();
