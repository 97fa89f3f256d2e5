// Freeing a buffer that another call still has bytes in would lose them.
import assert from 'node:assert/strict';
import { ReadBuffers } from '../../dist/protocol/http/read-buffers.js';
import { test } from '../support/harness.js';

const SIZE = 8192;

test('a buffer is freed only after Node has gone on, and if nothing but headers was left in it', () => {
  for (const [freed, ...chunks] of [
    [true, [0, SIZE]],
    [true, [9, 100], [109, SIZE - 9]],
    [false, [10, SIZE]],
    [false, [0, 100], [110, SIZE]],
    [false, [0, 100], [110, 200], [209, SIZE]],
    [false, [0, SIZE - 10]],
    [false, [0, SIZE], [0, SIZE]],
  ]) {
    const [buffers, bytes] = [new ReadBuffers(), new Uint8Array(SIZE)];
    for (const [start, end] of chunks) buffers.onCopied(bytes.subarray(start, end));
    assert.equal(bytes.length, SIZE);
    buffers.onCopied(new Uint8Array(1));
    assert.equal(bytes.length, freed ? 0 : SIZE, JSON.stringify(chunks));
  }
});

test.run();
