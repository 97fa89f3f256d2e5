import assert from 'node:assert/strict';
import { deflateSync, gzipSync } from 'node:zlib';
import { IOBuf } from 'tensorwire';
import { encodeFrame, FrameParser, parseFrames } from 'tensorwire/wire';
import { failure, hex, kept, test, unhex } from '../support/harness.js';
import { decode, frame, header } from '../support/oracle.js';
import { comparable, parsePieces } from '../support/parse.js';
import { pattern } from '../support/samples.js';

const GOOD = frame({ correlation_id: 7 }, 'hi');
const bytesOf = (init, limits) => Buffer.from(encodeFrame(init, limits).cutBytes(Infinity));
const metaOf = (bytes) => decode('RpcMeta', bytes.subarray(12, 12 + bytes.readUInt32BE(8)));

/** Parses whole and a byte at a time, which must agree. */
function parse(bytes, limits) {
  const whole = parsePieces(bytes, undefined, limits);
  assert.deepEqual(comparable(parsePieces(bytes, () => 1, limits)), comparable(whole));
  return whole;
}

test('every meta field is written and read as protobufjs has it', () => {
  const meta = {
    request: {
      service: 's'.repeat(200),
      method: 'é',
      logId: -1n,
      traceId: 2n ** 63n - 1n,
      spanId: 0n,
      parentSpanId: -(2n ** 63n),
      requestId: 'r',
      timeoutMs: -1,
    },
    response: { errorCode: 0, errorText: 'fine' },
    compressType: 0,
    correlationId: 9007199254740993n,
    attachmentSize: 3,
    chunkInfo: { streamId: 1n, chunkId: 2n },
    authenticationData: Uint8Array.of(0, 255),
    streamSettings: { streamId: 0n, needFeedback: true, writable: false, extraStreamIds: [5n, -1n] },
    userFields: new Map([
      ['k', 'v'.repeat(20_000)],
      ['', ''],
    ]),
    contentType: 2,
    checksumType: 1,
    checksumValue: new Uint8Array(unhex('6c846238')),
    checksumWithAttachment: true,
  };
  const theirs = {
    request: {
      service_name: 's'.repeat(200),
      method_name: 'é',
      log_id: '-1',
      trace_id: '9223372036854775807',
      span_id: '0',
      parent_span_id: '-9223372036854775808',
      request_id: 'r',
      timeout_ms: -1,
    },
    response: { error_code: 0, error_text: 'fine' },
    compress_type: 0,
    correlation_id: '9007199254740993',
    attachment_size: 3,
    chunk_info: { stream_id: '1', chunk_id: '2' },
    authentication_data: 'AP8=',
    stream_settings: { stream_id: '0', need_feedback: true, writable: false, extra_stream_ids: ['5', '-1'] },
    user_fields: { k: 'v'.repeat(20_000), '': '' },
    content_type: 2,
    checksum_type: 1,
    checksum_value: 'bIRiOA==',
    checksum_with_attachment: true,
  };
  assert.deepEqual(
    metaOf(bytesOf({ meta, message: unhex('0a026869'), attachment: Buffer.from('XYZ') })),
    theirs,
  );
  assert.deepEqual(parse(frame(theirs, unhex('0a026869'), 'XYZ')).frames[0].meta, meta);
});

test('ids are exact at every width, and 0 is one', () => {
  const ids = Array.from({ length: 63 }, (_, bits) => 2n ** BigInt(bits)).flatMap((id) => [
    id - 1n,
    id + 1n,
    -id,
  ]);
  for (const correlationId of ids) {
    const bytes = bytesOf({ meta: { correlationId } });
    assert.equal(metaOf(bytes).correlation_id, String(correlationId));
    assert.equal(parse(bytes).frames[0].meta.correlationId, correlationId);
  }
  assert.equal(metaOf(bytesOf({ meta: { correlationId: 2n ** 64n - 1n } })).correlation_id, '-1');
});

test(
  'checksums have the reference values',
  () => {
    const value = (message) =>
      hex(
        parse(bytesOf({ meta: { checksumType: 1 }, message, attachment: pattern(5) })).frames[0].meta
          .checksumValue,
      );
    assert.deepEqual([Buffer.alloc(0), Buffer.from('123456789'), unhex('0a026869')].map(value), [
      'a282ead8',
      'c78ab0e5',
      '91fd8087',
    ]);
  },
  { leavesGarbage: true },
);

test('each compression round-trips a message, empty or large, and leaves the attachment alone', () => {
  for (const compressType of [1, 2, 3]) {
    for (const message of [Buffer.alloc(0), Buffer.alloc(300_000, 'abc')]) {
      const bytes = bytesOf({
        meta: { compressType, checksumType: 1 },
        message,
        attachment: Buffer.from('plain'),
      });
      assert.ok(bytes.length < 30_000 && bytes.toString('latin1').endsWith('plain'));
      assert.deepEqual(parse(bytes).frames[0].message, message);
    }
  }
});

test('an attachment is shared, and a large one survives any split', () => {
  const source = pattern(300_001);
  const attachment = kept(new IOBuf().appendRef(source));
  const encoded = kept(encodeFrame({ meta: {}, attachment }));
  source[0] = 99;
  assert.equal(attachment.length, source.length);
  for (const size of [999, 65_536, 1e6])
    assert.ok(parsePieces(encoded.toBytes(), () => size).frames[0].attachment.equals(source));
});

test("unknown fields of every wire type are skipped, and so is Java's use of field 7", () => {
  const unknown = 'a006 01  a106 0102030405060708  a206 02ffff  a306 0801 1b1c a406  a506 01020304';
  const request = '0a10 0a0173 12016d 3a03 0a01ff 3a03 0a016b';
  const [{ meta }] = parse(frame(unhex(`${unknown} ${request} 2005`))).frames;
  assert.deepEqual([meta.request.service, meta.request.method, meta.correlationId], ['s', 'm', 5n]);
  assert.equal(parse(frame(Buffer.alloc(0))).frames[0].meta.correlationId, 0n);
});

test('an error reply is not held to the compression and checksum that it names', () => {
  const [reply] = parse(
    frame({ response: { error_code: 1003 }, compress_type: 2, checksum_type: 1, attachment_size: 9 }, 'junk'),
  ).frames;
  assert.deepEqual([reply.kind, reply.meta.response.errorCode, reply.message.length], ['rpc', 1003, 0]);
});

const DAMAGED = {
  'an attachment over the payload': [
    frame({ attachment_size: 3 }, 'hi'),
    'BAD_FRAME',
    /attachment_size is 3/,
    { limit: 2 },
  ],
  'a negative attachment size': [frame({ attachment_size: -1 }, 'hi'), 'BAD_FRAME', /attachment_size is -1/],
  'a wrong checksum': [
    frame({ checksum_type: 1, checksum_value: unhex('a282ead8') }, 'hi', 'x'),
    'BAD_CHECKSUM',
    /"a282ead8"/,
  ],
  'a checksum of five bytes': [
    frame({ checksum_type: 1, checksum_value: unhex('a282ead800') }),
    'BAD_CHECKSUM',
  ],
  'a missing checksum': [frame({ checksum_type: 1 }), 'BAD_CHECKSUM'],
  'a changed attachment under a checksum': [
    frame(
      { checksum_type: 1, checksum_with_attachment: true, checksum_value: unhex('6c846238') },
      unhex('0a026869'),
      'XYz',
    ),
    'BAD_CHECKSUM',
  ],
  'an unknown checksum type': [frame({ checksum_type: 2 }), 'UNSUPPORTED', /checksum_type is 2/],
  lz4: [frame({ compress_type: 4 }, 'hi'), 'UNSUPPORTED', /compress_type is 4/],
  'gzip named as zlib': [frame({ compress_type: 3 }, gzipSync('hi')), 'BAD_MESSAGE', /not valid zlib/],
  'zlib named as gzip': [frame({ compress_type: 2 }, deflateSync('hi')), 'BAD_MESSAGE', /not valid gzip/],
  'cut gzip': [frame({ compress_type: 2 }, gzipSync('hi').subarray(0, -3)), 'BAD_MESSAGE'],
  'snappy with no length': [frame({ compress_type: 1 }), 'BAD_MESSAGE', /length/],
  'snappy shorter than it says': [frame({ compress_type: 1 }, unhex('05 04 6869')), 'BAD_MESSAGE'],
  'snappy longer than it says': [frame({ compress_type: 1 }, unhex('01 04 6869')), 'BAD_MESSAGE'],
  'snappy that claims what it cannot hold': [
    frame({ compress_type: 1 }, unhex('e807 00')),
    'BAD_MESSAGE',
    /cannot hold the 1000/,
  ],
  'a snappy bomb': [
    frame({ compress_type: 1 }, unhex('ffffffff0f 00')),
    'LIMIT_EXCEEDED',
    /maxDecompressedSize/,
    { value: 2 ** 32 - 1, limit: 1000 },
  ],
  'a gzip bomb': [
    frame({ compress_type: 2 }, gzipSync(Buffer.alloc(1001))),
    'LIMIT_EXCEEDED',
    /maxDecompressedSize/,
    { limit: 1000 },
  ],
  'a zlib bomb': [frame({ compress_type: 3 }, deflateSync(Buffer.alloc(500_000))), 'LIMIT_EXCEEDED', /1000/],
};

for (const [name, [bytes, ...expected]] of Object.entries(DAMAGED)) {
  test(`${name} damages one frame, and the next is read`, () => {
    const { frames, error } = parse(Buffer.concat([bytes, GOOD]), { maxBodySize: 1000 });
    assert.deepEqual(
      [frames.map(({ kind }) => kind), frames[1].offset, error],
      [['damaged', 'rpc'], bytes.length, undefined],
    );
    failure(...expected)(frames[0].error);
  });
}

const FATAL = {
  'another protocol': [Buffer.from('GET / HTTP/1.1\r\n'), 0, 'BAD_FRAME', /magic is "GET "/],
  'escape codes for magic': [header(0, 0, '\x1b[2J'), 0, 'BAD_FRAME', /"\\u001b\[2J"/],
  'a body over the limit': [
    header(1001, 0),
    4,
    'LIMIT_EXCEEDED',
    /body_size is 1001; the limit is 1000 \(maxBodySize\)/,
  ],
  'a body of 4 GiB': [header(2 ** 32 - 1, 0, 'STRM'), 4, 'LIMIT_EXCEEDED'],
  'a meta over the body': [header(5, 6), 8, 'BAD_FRAME', /meta_size is 6/],
  'a meta over its limit': [header(600, 501), 8, 'LIMIT_EXCEEDED', /maxMetaSize/],
  'a missing method': [frame(unhex('0a03 0a0173')), 17, 'BAD_FRAME', /request.method_name/],
  'a field longer than its message': [
    frame(unhex('0a03 0a0573 2001 2001')),
    16,
    'BAD_FRAME',
    /takes 5 bytes, and 1 remain/,
  ],
  'a cut varint': [frame(unhex('2080'), 'more'), 14, 'BAD_FRAME', /field 4: the bytes end inside a varint/],
  'an endless varint': [frame(unhex(`20${'80'.repeat(10)}00`)), 23, 'BAD_FRAME', /over 10 bytes/],
  'field number 0': [frame(unhex('0000')), 13, 'BAD_FRAME', /field number of 0/],
  'a wrong wire type': [frame(unhex('2200')), 13, 'BAD_FRAME', /wire type is 2, not 0/],
  'groups nested without end': [frame(unhex('7b'.repeat(400))), 113, 'BAD_FRAME', /nest over 100/],
  'a stream frame with no id': [header(0, 0, 'STRM'), 12, 'BAD_FRAME', /stream_id/],
  'a cut header': [GOOD.subarray(0, 5), 5, 'BAD_FRAME', /5 into a 12-byte header/],
  'a cut attachment': [frame({}, '', 'abc').subarray(0, -1), 16, 'BAD_FRAME', /in its attachment/],
};

for (const [name, [bytes, offset, code, pattern]] of Object.entries(FATAL)) {
  test(`${name} ends the stream at its offset, after the frames before it`, () => {
    const { frames, error } = parse(Buffer.concat([GOOD, bytes]), { maxBodySize: 1000, maxMetaSize: 500 });
    assert.equal(frames.length, 1);
    failure(code, pattern, { offset: GOOD.length + offset })(error);
  });
}

test('a body of exactly the limit passes, at both ends', () => {
  const bytes = bytesOf({ meta: {}, message: pattern(90) }, { maxBodySize: 100 });
  assert.equal(parseFrames(bytes, { maxBodySize: 100 })[0].size, 112);
  assert.throws(
    () => bytesOf({ meta: {}, attachment: pattern(89) }, { maxBodySize: 100 }),
    failure('LIMIT_EXCEEDED', /101/, { limit: 100 }),
  );
});

test('announcing 2 GiB allocates next to nothing, and a failed parser stays failed', () => {
  for (const meta of [Buffer.alloc(0), unhex('28 80feffff07')]) {
    const before = process.memoryUsage().arrayBuffers;
    const parser = new FrameParser(assert.fail, { maxBodySize: 2 ** 31 - 1 });
    parser.push(Buffer.concat([header(2 ** 31 - 1, meta.length), meta, pattern(1000)]));
    assert.ok(process.memoryUsage().arrayBuffers - before < 1 << 20);
    assert.throws(() => parser.end(), failure('BAD_FRAME'));
    assert.throws(() => parser.push(GOOD), failure('BAD_FRAME'));
  }
});

test('a meta that cannot be written is refused, not written as something else', () => {
  const metas = [
    { correlationId: 1 },
    { correlationId: 2n ** 64n },
    { correlation_id: 1n },
    { contentType: 0.5 },
    { request: { service: 's' } },
    { request: { service: '\ud800', method: 'm' } },
    { response: { errorCode: 2 ** 31 } },
    { userFields: { a: 'b' } },
    { userFields: new Map([['a', 1]]) },
    { authenticationData: 'text' },
    { streamSettings: { streamId: 1n } },
    undefined,
  ];
  for (const meta of metas)
    assert.throws(() => encodeFrame({ meta, attachment: pattern(1) }), failure('INVALID_ARGUMENT'));
  assert.throws(
    () => parseFrames(GOOD, { maxBodySize: 2 ** 31 }),
    failure('INVALID_ARGUMENT', /maxBodySize/, { limit: 2 ** 31 - 1 }),
  );
});

test.run();
