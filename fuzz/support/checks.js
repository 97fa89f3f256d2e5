// What every target asserts of errors and of tensors.
import assert from 'node:assert/strict';
import { TensorwireError } from 'tensorwire';
import { DTYPES, NARROW_FLOATS } from '../../test/support/samples.js';

const MAX_MESSAGE_LENGTH = 16 * 1024;

/** The engine's own errors mean a missing check, even when one of ours has been wrapped around them. */
const isAccident = (cause) => [TypeError, RangeError, ReferenceError].includes(cause?.constructor);

export function checkError(error) {
  if (!(error instanceof TensorwireError)) throw error;
  // A peer chooses the code that it sends.
  if ((error.code === 'INTERNAL' && !error.remote) || isAccident(error.cause)) throw error;
  assert.doesNotMatch(error.message, /\p{Cc}/u);
  assert.ok(
    error.message.length <= MAX_MESSAGE_LENGTH,
    `an error's message has ${error.message.length} characters`,
  );
}

/** The result, or undefined if the input was refused as it should be. */
export function unlessRefused(action) {
  try {
    const result = action();
    return result instanceof Promise ? result.catch(checkError) : result;
  } catch (error) {
    return checkError(error);
  }
}

/** The rules of a tensor or of selected rows, stated apart from the code that enforces them. */
export function checkVariable(variable, { maxRank = 64 } = {}) {
  if (variable.kind === 'nccl-id') return;
  const tensor = variable.kind === 'selected-rows' ? variable.values : variable;
  const { dims, lod = [], type, data } = tensor;
  assert.ok(dims.length <= maxRank, `a tensor has ${dims.length} dimensions`);
  assert.ok(
    dims.every((size) => Number.isSafeInteger(size) && size >= 0),
    `a shape is ${dims}`,
  );
  const count = dims.includes(0) ? 0 : dims.reduce((product, size) => product * size, 1);
  const size = DTYPES[tensor.dtype]?.[0] ?? NARROW_FLOATS[tensor.dtype]?.[0] / 8;
  if (type === 'string') assert.equal(data.length, count, 'the strings do not fill their shape');
  else assert.equal(data.byteLength, count * size, 'the elements do not fill their shape');
  for (const level of lod)
    assert.ok(
      level.every((offset, index) => Number.isSafeInteger(offset) && offset >= (level[index - 1] ?? 0)),
      'a LoD goes down',
    );
  if (tensor === variable) return;
  assert.equal(variable.rows.length, dims[0], 'there is not one id for each row');
  assert.ok(
    variable.rows.every((row) => row >= 0n && row < variable.height),
    'a row is outside the height',
  );
}

/** Checks and disposes of each variable, and returns what it held as plain data. */
export function settled(variables, limits) {
  return Array.from(variables, ([name, variable]) => {
    checkVariable(variable, limits);
    const { type, dims, lod, bytes, data } = variable.kind === 'selected-rows' ? variable.values : variable;
    const { rows, height } = variable;
    const plain = { name, type, dims, lod, rows, height, elements: bytes ? Buffer.from(bytes) : data };
    variable.dispose?.();
    return plain;
  });
}

/** `bytes` cut at random. Some ways cut at every byte of a short input, and none makes more than about 500 pieces. */
export function piecesOf(bytes, random) {
  const most = Math.max(bytes.length >> 8, random.pick([1, 5, 40, 300]));
  const pieces = [];
  for (let at = 0; at < bytes.length;) pieces.push(bytes.subarray(at, (at += 1 + random.below(most))));
  return pieces;
}
