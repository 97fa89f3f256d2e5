// Usage: node fuzz/cases.js [--seed N] [--count N] [--start N] [--target NAME]
// Holds our own decoders to the verdicts of tensorwire/fuzz. The count is shared evenly among the targets.
import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { memoryStats, TensorwireError } from 'tensorwire';
import { fuzzCases } from 'tensorwire/fuzz';
import { decodeVariable, decodeVariables } from 'tensorwire/paddle';
import { FrameParser } from 'tensorwire/wire';
import { decodePsCommand } from '../dist/tools/capture/ps-commands.js';
import { decodeWith } from '../dist/schema/payload/raw.js';
import { servingRequestReader } from '../dist/services/paddle/codec/serving.js';
import { disposeFrame } from '../dist/protocol/baidu-std/wire/frame-parser.js';
import { schema } from '../test/interop/matrix/service.js';
import { seeded } from '../test/support/random.js';

/** Above every valid case, and low enough that a bomb is cheap to stop. */
const LIMITS = { maxDecompressedSize: 128 * 1024 };
/** Its tensors are inside the message, at up to ten bytes an element. */
const SERVING_LIMITS = { maxDecompressedSize: 1024 * 1024 };

/** Cases between counts of the blocks. */
const BATCH = 128;

function protoTarget(method, type) {
  const messageType = schema.message(type);
  const decode = ({ message, attachment }) => {
    const payload = messageType.unpack(message, attachment);
    payload.attachment.dispose();
    return [...payload.tensors];
  };
  return { options: { schema, method }, decode };
}

/** `decode` takes a frame, and gives its tensors with their names. */
export const TARGETS = {
  fluid: {
    options: { dialect: 'fluid' },
    decode({ message, attachment }) {
      const { name, value } = decodeVariable(message, attachment);
      return value ? [[name, value]] : [];
    },
  },
  'send-and-recv': {
    options: { dialect: 'send-and-recv' },
    decode: ({ message, attachment }) => [...decodeVariables(message, attachment).variables],
  },
  ps: {
    options: { dialect: 'ps' },
    decode: ({ message, attachment }) => decodePsCommand(message, attachment).tensors,
  },
  serving: {
    options: { dialect: 'serving' },
    decode: ({ message, attachment }) =>
      decodeWith(servingRequestReader, message, attachment)
        .tensors.filter(({ value }) => value.type !== 'string')
        .map(({ alias, value }) => [alias, value]),
  },
  proto: protoTarget('Matrix.Echo', 'Everything'),
  layout: protoTarget('Matrix.Relay', 'Listed'),
  stream: { options: { dialect: 'stream' }, decode: () => [] },
};

function typed(error) {
  if (error instanceof TensorwireError && error.code !== 'INTERNAL') return error;
  throw error;
}

const sameBytes = (a, b) => Buffer.compare(a, b) === 0;

/** The frames, and the error that ended them. */
function parse({ bytes, dialect }, pieceSize) {
  const frames = [];
  const parser = new FrameParser(
    (frame) => frames.push(frame),
    dialect === 'serving' ? SERVING_LIMITS : LIMITS,
  );
  try {
    for (let at = 0; at < bytes.length;) parser.push(bytes.subarray(at, (at += pieceSize(at))));
    parser.end();
    return { frames };
  } catch (error) {
    return { frames, error: typed(error) };
  }
}

/** By a loop, since assert's deep comparison would take longer than everything else. */
function same(a, b) {
  if (a === b) return true;
  if (typeof a !== 'object' || typeof b !== 'object') return false;
  if (a instanceof Uint8Array) return sameBytes(a, b);
  if (a instanceof Error) return a.code === b.code && a.message === b.message && a.offset === b.offset;
  if (a instanceof Map) return same([...a], [...b]);
  if (a.equals) return a.equals(b);
  for (const key in a) if (!same(a[key], b[key])) return false;
  return Object.keys(a).length === Object.keys(b).length;
}

function asExpected([name, variable]) {
  const { dtype, shape, lod, bytes } = variable.values ?? variable;
  const { rows, height } = variable;
  return { name, dtype, shape, lod, bytes, ...(rows && { rows: [...rows], height }) };
}

/** Whether the frames and their payload were taken. */
function decodes({ frames, error }, { verdict, tensors }, decode) {
  for (const frame of frames) if (frame.error) typed(frame.error);
  if (error || frames[0]?.kind !== 'rpc') return false;
  let found;
  try {
    found = decode(frames[0]);
  } catch (thrown) {
    typed(thrown);
    return false;
  }
  if (verdict === 'accept' && frames[0].meta.streamSettings === undefined)
    assert.ok(same(found.map(asExpected), tensors), 'the tensors are not those that were sent');
  for (const [, variable] of found) variable.dispose?.();
  return true;
}

/** Throws if the decoder is wrong about the case. Returns whether it took it. */
export function check(fuzzCase, decode, random) {
  const { bytes, verdict } = fuzzCase;
  const whole = parse(fuzzCase, () => bytes.length);
  // Small pieces where the structure is, and large ones through long runs of elements.
  const most = random.below(8) === 0 ? 1 : 128;
  const split = parse(fuzzCase, (at) => 1 + random.below(most + (at >> 4)));
  try {
    assert.ok(same(whole, split), 'the result depends on how the bytes are split');
    const accepted = decodes(whole, fuzzCase, decode);
    if (verdict !== 'either' && accepted !== (verdict === 'accept'))
      throw new Error(`it was ${accepted ? 'accepted' : 'refused'}`);
    return accepted;
  } finally {
    for (const { frames } of [whole, split]) frames.forEach(disposeFrame);
  }
}

/** Counts what was accepted and refused, and gives the first failure of each name. */
export async function runCases({ seed = 1, count, start = 0, targets = TARGETS }) {
  const tally = { cases: 0, accepted: 0, refused: 0, failed: 0, failures: new Map() };
  const each = Math.ceil(count / Object.keys(targets).length);
  const { liveBlocks } = memoryStats();
  for (const [target, { options, decode }] of Object.entries(targets)) {
    let index = start;
    for (const fuzzCase of fuzzCases({
      ...options,
      seed,
      start,
      count: each,
      layers: ['frame', 'message', 'tensor'],
    })) {
      try {
        const accepted = check(fuzzCase, decode, seeded(index));
        tally[accepted ? 'accepted' : 'refused']++;
      } catch (error) {
        tally.failed++;
        const key = `${target} ${fuzzCase.name}`;
        const command = `--target ${target} --seed ${seed} --start ${index} --count 1`;
        const hex = Buffer.from(fuzzCase.bytes).toString('hex', 0, 400);
        if (!tally.failures.has(key)) tally.failures.set(key, `${error.message} (${command}): ${hex}`);
      }
      index++;
      if (++tally.cases % BATCH !== 0 && index < start + each) continue;
      // Before the event loop turns, since the addon's finalizers then run and would hide a leak.
      if (memoryStats().liveBlocks > liveBlocks)
        throw new Error(`a block is alive after the ${BATCH} cases of ${target} before index ${index}`);
      await setImmediate();
    }
  }
  return tally;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const text = { type: 'string' };
  const { values } = parseArgs({ options: { seed: text, count: text, start: text, target: text } });
  const { seed = 1, count = 200_000, start = 0, target } = values;
  assert.ok(!target || target in TARGETS, `the targets are ${Object.keys(TARGETS).join(', ')}`);
  // Most cases end in an error, and its stack would be a third of their cost.
  if (Number(count) > 1) Error.stackTraceLimit = 0;
  const targets = target ? { [target]: TARGETS[target] } : TARGETS;
  const { failures, ...tally } = await runCases({
    seed: Number(seed),
    count: Number(count),
    start: Number(start),
    targets,
  });
  for (const [key, failure] of failures) console.log(`${key}: ${failure}`);
  const { user, system } = process.cpuUsage();
  const peakMiB = Math.round(process.resourceUsage().maxRSS / 1024);
  console.log(JSON.stringify({ ...tally, cpuSeconds: Math.round((user + system) / 1e6), peakMiB }));
  process.exitCode = tally.failed > 0 ? 1 : 0;
}
