import assert from 'node:assert/strict';
import { Tensor } from 'tensorwire';
import { failure, kept, test } from '../support/harness.js';

const widen = (dtype, bits) => [...kept(Tensor.wrap(bits, undefined, { dtype }).convert('float64')).data];
const narrow = (dtype, values) => [...kept(Tensor.wrap(Float64Array.from(values)).convert(dtype)).data];
const upTo = (length) => Uint16Array.from({ length }, (_, bits) => bits);

test('known bit patterns have their values', () => {
  const half = Uint16Array.of(0x3800, 0xc000, 0x7bff, 0x0001, 0x0400, 0x8000, 0x7c00, 0xfc00, 0x7e00);
  assert.deepEqual(widen('float16', half), [
    0.5,
    -2,
    65504,
    2 ** -24,
    2 ** -14,
    -0,
    Infinity,
    -Infinity,
    NaN,
  ]);
  assert.deepEqual(widen('float8e4m3fn', Uint8Array.of(0x38, 0x7e, 0x78, 0x01, 0xff)), [
    1,
    448,
    256,
    2 ** -9,
    NaN,
  ]);
  assert.deepEqual(widen('float8e5m2', Uint8Array.of(0x3c, 0x7b, 0x01, 0xfc, 0x7d)), [
    1,
    57344,
    2 ** -16,
    -Infinity,
    NaN,
  ]);
});

test('the floats without -0, without a mantissa, and under 8 bits have their values', () => {
  const bits = Uint8Array.of(0x00, 0x01, 0x40, 0x7f, 0x80, 0xff);
  assert.deepEqual(widen('float8e4m3fnuz', bits), [0, 2 ** -10, 1, 240, NaN, -240]);
  assert.deepEqual(widen('float8e5m2fnuz', bits), [0, 2 ** -17, 1, 57344, NaN, -57344]);
  assert.deepEqual(widen('float8e8m0', bits), [2 ** -127, 2 ** -126, 2 ** -63, 1, 2, NaN]);
  assert.deepEqual(widen('float4e2m1', Uint8Array.of(0x21, 0x87, 0xf0)), [0.5, 1, 6, -0, 0, -6]);
  // The codes 0x01, 0x1f, 0x20 and 0x3f, lowest bits first.
  const sixes = Uint8Array.of(0xc1, 0x07, 0xfe);
  assert.deepEqual(widen('float6e2m3', sixes), [0.125, 7.5, -0, -7.5]);
  assert.deepEqual(widen('float6e3m2', sixes), [0.0625, 28, -0, -28]);
});

test('every bfloat16 is the top half of a float32', () => {
  const whole = new Float32Array(Uint32Array.from(upTo(65536), (bits) => bits << 16).buffer);
  assert.deepEqual(widen('bfloat16', upTo(65536)), [...whole]);
});

for (const [dtype, infinity] of [
  ['float16', 0x7c00],
  ['bfloat16', 0x7f80],
]) {
  test(`${dtype} rounds every value, tie and near tie to the nearest, ties to even`, () => {
    const bits = [...upTo(infinity)];
    const values = widen(dtype, upTo(infinity));
    const next = (index) => values[index + 1] ?? 2 * values[index] - values[index - 1];
    const ties = values.map((value, index) => (value + next(index)) / 2);
    assert.deepEqual(narrow(dtype, values), bits);
    assert.deepEqual(
      narrow(
        dtype,
        values.map((value) => -value),
      ),
      bits.map((b) => b | 0x8000),
    );
    assert.deepEqual(
      narrow(dtype, ties),
      bits.map((b) => b + (b % 2)),
    );
    // These are too close to a tie for float32 to tell, so rounding by way of it would get them wrong.
    assert.deepEqual(
      narrow(
        dtype,
        ties.map((tie) => tie * (1 + 2 ** -40)),
      ),
      bits.map((b) => b + 1),
    );
    assert.deepEqual(
      narrow(
        dtype,
        ties.map((tie) => tie * (1 - 2 ** -40)),
      ),
      bits,
    );
    assert.deepEqual(narrow(dtype, [1e300, -Infinity, 5e-324]), [infinity, infinity | 0x8000, 0]);
    assert.deepEqual(widen(dtype, Uint16Array.from(narrow(dtype, [NaN]))), [NaN]);
  });
}

test('converting keeps the shape and LoD, and takes floats only', () => {
  const half = Tensor.wrap(Float32Array.of(1, 2), [2, 1], { lod: [[0, 2]] }).convert('float16');
  assert.deepEqual(
    [half.dtype, half.shape, half.lod, [...half.data]],
    ['float16', [2, 1], [[0, 2]], [0x3c00, 0x4000]],
  );
  assert.throws(() => half.convert('int8'), failure('INVALID_ARGUMENT', /"int8"/));
  assert.throws(() => Tensor.zeros('int64', [1]).convert('float32'), failure('UNSUPPORTED', /"int64"/));
});

test.run();
