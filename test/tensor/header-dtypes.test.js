// Holds the C++ header's tables to ours, on machines with no brpc too.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { DTYPE_NAMES, elementBits } from '../../dist/core/tensor/dtype.js';
import { MESSAGE_LIMITS } from '../../dist/schema/payload/limits.js';
import { test } from '../support/harness.js';

const header = readFileSync(new URL('../../include/tensorwire/tensors.h', import.meta.url), 'utf8');

test('the C++ header has our dtypes, with our sizes', () => {
  const [, table] = /kDTypes\[\] = \{([^;]*)\};/.exec(header);
  assert.deepEqual(
    [...table.matchAll(/\{"([^"]*)", (\d+)\}/g)].map(([, dtype, bits]) => `${dtype} ${bits}`).sort(),
    DTYPE_NAMES.map((dtype) => `${dtype} ${elementBits(dtype)}`).sort(),
  );
});

test('the C++ header has our limits', () => {
  const limit = (name) => Number(new RegExp(`kMax${name} = (\\d+);`).exec(header)[1]);
  const { maxRank, maxTensors, maxLodOffsets } = MESSAGE_LIMITS;
  assert.deepEqual(['Rank', 'Tensors', 'LodOffsets', 'Size'].map(limit), [
    maxRank,
    maxTensors,
    maxLodOffsets,
    Number.MAX_SAFE_INTEGER,
  ]);
});

test.run();
