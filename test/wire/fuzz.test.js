import assert from 'node:assert/strict';
import { fuzz } from '../../fuzz/mutate.js';
import { test } from '../support/harness.js';

test('20,000 mutated connections give typed errors only, the same however they are split', () => {
  const { brokenStreams, damagedFrames, variables } = fuzz(1, 20_000);
  // Mutations that all died at the first check would show nothing.
  assert.ok(Math.min(brokenStreams, damagedFrames, variables) > 500);
});

test.run();
