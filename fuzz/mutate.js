// Mutates real traffic and feeds it to the frame parser and the Fluid codec.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { memoryStats, TensorwireError } from 'tensorwire';
import { decodeVariable, encodeVariable } from 'tensorwire/paddle';
import { filesUnder, root } from '../scripts/tools.js';
import { comparable, parsePieces } from '../test/support/parse.js';
import { seeded } from '../test/support/random.js';

const CORPUS = filesUnder(['test/fixtures'], /\.(client|server)\.bin$/).map((file) =>
  readFileSync(join(root, file)),
);
const EDGES = [0, 1, 0x7f, 0x80, 0xff];

function mutated(random) {
  let bytes = Buffer.from(random.pick(CORPUS));
  for (let count = 1 + random.below(3); count > 0; count--) {
    const at = random.below(bytes.length);
    const splice = (dropped, added) =>
      (bytes = Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + dropped)]));
    // Most keep the length, since a change of length rarely gets past the frame's header.
    random.pick([
      () => (bytes[at] ^= 1 << random.below(8)),
      () => (bytes[at] = random.pick(EDGES)),
      () => (bytes[at] += random.pick([-1, 1])),
      () => bytes.fill(0xff, at, Math.min(bytes.length, at + random.below(10))),
      () => bytes.copy(bytes, at, random.below(bytes.length), Math.min(bytes.length, at + 16)),
      () => splice(random.below(8), random.bytes(random.below(8))),
    ])();
  }
  return bytes;
}

function assertTyped(error) {
  assert.ok(error instanceof TensorwireError && error.code !== 'INTERNAL', error.stack);
}

/** Whether it decoded to a value, which must then survive a second trip. */
function checkVariable({ message, attachment }) {
  let decoded;
  try {
    decoded = decodeVariable(message, attachment);
  } catch (error) {
    assertTyped(error);
    return false;
  }
  if (decoded.value === undefined) return false;
  const again = encodeVariable(decoded.name, decoded.value, { anyDtype: true });
  const { value } = decodeVariable(again.message, again.attachment);
  assert.ok(value.equals(decoded.value));
  for (const held of [value, decoded.value, again.attachment]) held.dispose();
  return true;
}

/** Runs the cases with seeds `first` to `first + count - 1`, and counts how far they got. */
export function fuzz(first, count) {
  const tally = { cases: count, brokenStreams: 0, damagedFrames: 0, variables: 0 };
  const { liveBlocks } = memoryStats();
  for (let seed = first; seed < first + count; seed++) {
    const random = seeded(seed);
    const bytes = mutated(random);
    try {
      const whole = parsePieces(bytes);
      assert.deepEqual(comparable(parsePieces(bytes, () => 1 + random.below(64))), comparable(whole));
      for (const { error } of [whole, ...whole.frames]) if (error) assertTyped(error);
      tally.brokenStreams += Number(whole.error !== undefined);
      tally.damagedFrames += whole.frames.filter(({ kind }) => kind === 'damaged').length;
      tally.variables += whole.frames.filter((frame) => frame.kind === 'rpc' && checkVariable(frame)).length;
      assert.ok(memoryStats().liveBlocks <= liveBlocks, 'a block is still alive');
    } catch (cause) {
      throw new Error(`seed ${seed} fails on ${bytes.toString('hex')}`, { cause });
    }
  }
  return tally;
}
