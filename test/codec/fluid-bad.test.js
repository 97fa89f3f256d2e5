import assert from 'node:assert/strict';
import { decodeVariable } from 'tensorwire/paddle';
import { BAD_VARIABLES, IRREGULAR_LODS } from '../support/bad-variables.js';
import { failure, test, unhex } from '../support/harness.js';

for (const [name, [message, attachment, text, details, code = 'BAD_VARIABLE']] of Object.entries(
  BAD_VARIABLES,
)) {
  test(`${name} is refused`, () => {
    assert.throws(() => decodeVariable(message, attachment), failure(code, text, details));
  });
}

test('an irregular LoD passes unless the mode is strict', () => {
  for (const [message, attachment, text] of IRREGULAR_LODS) {
    assert.ok(decodeVariable(message, attachment).value.lod.length > 0);
    assert.throws(
      () => decodeVariable(message, attachment, { strictLod: true }),
      failure('BAD_VARIABLE', text),
    );
  }
});

test('a LoD is cut off at its limit, not decoded whole', () => {
  const message = Buffer.concat([unhex('0a0177 2801 32 85808010 0a 80808010'), Buffer.alloc(1 << 25)]);
  assert.throws(
    () => decodeVariable(message),
    failure('LIMIT_EXCEEDED', /LoD offsets/, { value: 2 ** 22 + 1, limit: 2 ** 22 }),
  );
});

test.run();
