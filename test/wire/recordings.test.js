// Traffic between real brpc 1.17.0 clients and servers. fixtures/README.md says what each recording holds.
import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { encodeFrame } from 'tensorwire/wire';
import { fixture, fixturePath, hex, kept, test } from '../support/harness.js';
import { comparable, parsePieces } from '../support/parse.js';
import { seeded } from '../support/random.js';

const TEXT = Array(6).fill('hello').join(' ');
const NOTE = Buffer.from(`\x0a\x23${TEXT}`);
const FILES = readdirSync(fixturePath('brpc')).filter((file) => file.endsWith('.bin'));

function framesOf(file) {
  const { frames, error } = parsePieces(fixture(`brpc/${file}`));
  assert.ifError(error);
  return frames;
}

const connection = (name) => [framesOf(`${name}.client.bin`), framesOf(`${name}.server.bin`)];

const ECHOES = {
  echo: {},
  'echo-attachment': { attachment: 'raw\0bytes' },
  'echo-snappy': { compressType: 1 },
  'echo-gzip': { compressType: 2 },
  'echo-zlib': { compressType: 3 },
  'echo-crc32c-attachment': { checksumType: 1, attachment: 'raw\0bytes' },
  'echo-snappy-crc32c': { checksumType: 1, compressType: 1 },
  'echo-json': { contentType: 1 },
  'echo-proto-json': { contentType: 2 },
  'echo-short-name': { service: 'Probe' },
  'echo-fields': {},
  'auth-ok': { calls: 2 },
};

for (const [name, expected] of Object.entries(ECHOES)) {
  test(`${name} is an echo with its own settings`, () => {
    const {
      service = 'probe.Probe',
      attachment = '',
      compressType = 0,
      checksumType = 0,
      contentType = 0,
      calls = 1,
    } = expected;
    const [requests, replies] = connection(name);
    assert.deepEqual([requests.length, replies.length], [calls, calls]);
    for (const [index, { meta }] of requests.entries()) {
      assert.deepEqual([meta.request.service, meta.request.method], [service, 'Echo']);
      assert.deepEqual(
        [replies[index].meta.response, replies[index].meta.correlationId],
        [{ errorCode: 0 }, meta.correlationId],
      );
    }
    for (const { kind, meta, message, attachment: bytes } of [...requests, ...replies]) {
      assert.deepEqual([kind, meta.compressType, meta.checksumType], ['rpc', compressType, checksumType]);
      // The server answered JSON in protobuf: a reply's settings are its own.
      assert.equal(meta.contentType, meta.request ? contentType : 0);
      assert.deepEqual(
        meta.contentType ? JSON.parse(message) : message,
        meta.contentType ? { text: TEXT } : NOTE,
      );
      assert.equal(bytes.toString(), attachment);
    }
  });
}

test('ids, the timeout and user fields are exact', () => {
  const [[{ meta }], [reply]] = connection('echo-fields');
  assert.deepEqual(meta.request, {
    service: 'probe.Probe',
    method: 'Echo',
    logId: 9007199254740993n,
    requestId: 'req-7',
    timeoutMs: 3000,
  });
  assert.equal(meta.correlationId, 2n ** 32n + 2n);
  assert.deepEqual(
    [meta.userFields, reply.meta.userFields],
    [new Map([['tenant', '蓝色']]), new Map([['served-by', 'probe']])],
  );
});

test('credentials and errors are as recorded', () => {
  const credentials = (name) =>
    connection(name)[0].map(
      ({ meta }) => meta.authenticationData && Buffer.from(meta.authenticationData).toString(),
    );
  assert.deepEqual(
    [credentials('auth-ok'), credentials('auth-refused')],
    [['open-sesame', undefined], ['wrong']],
  );
  const responses = ['auth-refused', 'handler-error', 'not-implemented'].map(
    (name) => connection(name)[1][0].meta.response,
  );
  assert.deepEqual(
    responses.map(({ errorCode }) => errorCode),
    [1004, 4242, 2001],
  );
  assert.match(responses[1].errorText, /\[E4242\]the handler refused$/);
});

for (const [name, pieces] of [
  ['stream', 3],
  ['stream-split', 5],
]) {
  test(`${name} opens a stream, sends three messages each way and closes`, () => {
    const [[opening, ...sent], received] = connection(name);
    const data = (frames) =>
      frames.filter(({ kind, meta }) => kind === 'stream' && meta.frameType === 'data');
    const joined = (frames) =>
      frames.map(({ meta, data }) => `${data}${meta.hasContinuation ? '' : '|'}`).join('');
    const [wrapped, ...echoed] = data(received);
    const [reply] = parsePieces(wrapped.data).frames;
    assert.equal(opening.message.toString(), '\x0a\x06stream');
    assert.equal(wrapped.meta.streamId, opening.meta.streamSettings.streamId);
    assert.equal(sent[0].meta.streamId, reply.meta.streamSettings.streamId);
    assert.equal(data(sent).length, pieces);
    for (const frames of [data(sent), echoed]) assert.equal(joined(frames), `one|${'x'.repeat(250)}|three|`);
    assert.ok(sent.some(({ meta }) => meta.frameType === 'close'));
  });
}

test('every recording parses the same however it is split', () => {
  assert.equal(FILES.length, 46);
  for (const file of FILES) {
    const bytes = fixture(`brpc/${file}`);
    const whole = comparable(parsePieces(bytes));
    const random = seeded(bytes.length);
    assert.equal(
      whole.frames.reduce((sum, { size }) => sum + size, 0),
      bytes.length,
    );
    for (let size = 1; size <= bytes.length; size++)
      assert.deepEqual(comparable(parsePieces(bytes, () => size)), whole, file);
    for (let round = 0; round < 10; round++)
      assert.deepEqual(comparable(parsePieces(bytes, () => random.below(30))), whole, file);
  }
});

// Compressors may differ and still be right, and brpc's refusal of a credential omits the fields it always writes elsewhere.
test("our encoder writes brpc's own bytes for every uncompressed call and reply", () => {
  let compared = 0;
  for (const file of FILES.filter((name) => name !== 'auth-refused.server.bin')) {
    for (const frame of framesOf(file).filter(
      ({ kind, meta }) => kind === 'rpc' && meta.compressType === 0,
    )) {
      assert.equal(
        hex(kept(encodeFrame(frame))),
        hex(fixture(`brpc/${file}`).subarray(frame.offset, frame.offset + frame.size)),
        file,
      );
      compared++;
    }
  }
  assert.equal(compared, 47);
});

test.run();
