// gRPC's standard interop cases, and a few of our own. A row runs in both directions against each peer, but for the
// servers that it names as `unable`. docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { certificates } from '../../support/certificates.js';
import { until } from '../../support/harness.js';
import { pattern } from '../../support/samples.js';
import { compressedFlags, tapped } from '../tap.js';
import { GRPC_JS } from './grpc-js.js';
import { GRPCIO } from './grpcio.js';
import { OURS } from './ours.js';
import { ECHO_INITIAL, ECHO_TRAILING, zeros } from './schema.js';

const PEERS = [GRPCIO, GRPC_JS];
const [OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND] = [0, 1, 2, 3, 4, 5];
const [UNIMPLEMENTED, UNAVAILABLE] = [12, 14];
const [YES, NO] = [{ value: true }, { value: false }];
const EXTRAS = { service: 'grpc.testing.Extras' };
const HEALTH = { service: 'grpc.health.v1.Health' };

/** Gives a function that makes a call, and requires it to end with the status `code`. */
function callerOf(client, address, ca) {
  const obey = client.connect(address, ca);
  return async (method, requests, { code = OK, ...order } = {}) => {
    const result = await obey({
      service: 'grpc.testing.TestService',
      method,
      requests,
      timeoutMs: 30_000,
      ...order,
    });
    assert.equal(result.code, code, `${method} ended with ${result.code}: ${result.details}`);
    return result;
  };
}

/** Makes a call through a tap of its own, and adds the `flags` of its messages to the result. */
async function watched({ client, address }, ...args) {
  const tap = await tapped(address);
  return { ...(await callerOf(client, tap.address)(...args)), flags: compressedFlags(tap) };
}

function assertZeros({ replies }, sizes) {
  assert.deepEqual(
    replies.map(({ payload }) => payload.body.length),
    sizes,
  );
  for (const [index, size] of sizes.entries())
    assert.ok(zeros(size).body.equals(replies[index].payload.body));
}

const untilIdle = (call) => until(async () => !(await call('IsBusy', [{}], EXTRAS)).replies[0].value);

const LARGE = { responseSize: 314159, payload: zeros(271828) };
const REQUEST_SIZES = [27182, 8, 1828, 45904];
const REPLY_SIZES = [31415, 9, 2653, 58979];
const PINGS = REPLY_SIZES.map((size, index) => ({
  responseParameters: [{ size }],
  payload: zeros(REQUEST_SIZES[index]),
}));

const echoesStatus =
  (message, methods) =>
  async ({ call }) => {
    for (const method of methods) {
      const { details } = await call(method, [{ responseStatus: { code: UNKNOWN, message } }], {
        code: UNKNOWN,
      });
      assert.equal(details, message);
    }
  };

const ramps = (step) => ({
  tensors: [
    { name: 'w', dtype: 'float32', shape: [300, 1000] },
    { name: 'b', dtype: 'float32', shape: [7] },
  ],
  attachment: Buffer.from(Float32Array.from({ length: 300_007 }, (_, index) => index * step).buffer),
});

function assertRamps({ replies }, steps) {
  assert.equal(replies.length, steps.length);
  for (const [index, { tensors, attachment }] of replies.entries()) {
    const expected = ramps(steps[index]);
    assert.deepEqual(
      tensors.map(({ name, dtype, shape }) => ({ name, dtype, shape: Array.from(shape, Number) })),
      expected.tensors,
    );
    assert.ok(expected.attachment.equals(attachment));
  }
}

export const GRPC_ROWS = [
  {
    name: '`empty_unary`',
    run: async ({ call }) => assert.deepEqual((await call('EmptyCall', [{}])).replies, [{}]),
  },
  { name: '`large_unary`', run: async ({ call }) => assertZeros(await call('UnaryCall', [LARGE]), [314159]) },
  {
    name: '`client_compressed_unary`',
    async run(pair) {
      // Only our server's handlers can tell whether a request was compressed.
      if (pair.server === OURS)
        await pair.call('UnaryCall', [{ ...LARGE, expectCompressed: YES }], { code: INVALID_ARGUMENT });
      for (const value of [true, false]) {
        const result = await watched(pair, 'UnaryCall', [{ ...LARGE, expectCompressed: { value } }], {
          gzip: [value],
        });
        assertZeros(result, [314159]);
        assert.deepEqual(result.flags.requests, [value]);
      }
    },
  },
  {
    name: '`server_compressed_unary`',
    unable: GRPC_JS,
    async run(pair) {
      for (const value of [true, false]) {
        const result = await watched(pair, 'UnaryCall', [{ ...LARGE, responseCompressed: { value } }]);
        assertZeros(result, [314159]);
        assert.deepEqual(result.flags.replies, [value]);
      }
    },
  },
  {
    name: '`client_streaming`',
    async run({ call }) {
      const { replies } = await call(
        'StreamingInputCall',
        REQUEST_SIZES.map((size) => ({ payload: zeros(size) })),
      );
      assert.deepEqual(replies, [{ aggregatedPayloadSize: 74922 }]);
    },
  },
  {
    name: '`client_compressed_streaming`',
    async run(pair) {
      // grpcio's client cannot exempt one message.
      const gzip = [true, pair.client === GRPCIO];
      const requests = [27182, 45904].map((size, index) => ({
        payload: zeros(size),
        expectCompressed: { value: gzip[index] },
      }));
      if (pair.server === OURS)
        await pair.call('StreamingInputCall', [requests[0]], { code: INVALID_ARGUMENT });
      const { replies, flags } = await watched(pair, 'StreamingInputCall', requests, { gzip });
      assert.deepEqual([replies, flags.requests], [[{ aggregatedPayloadSize: 73086 }], gzip]);
    },
  },
  {
    name: '`server_streaming`',
    async run({ call }) {
      const responseParameters = REPLY_SIZES.map((size) => ({ size }));
      assertZeros(await call('StreamingOutputCall', [{ responseParameters }]), REPLY_SIZES);
    },
  },
  {
    name: '`server_compressed_streaming`',
    unable: GRPC_JS,
    async run(pair) {
      const responseParameters = [
        { size: 31415, compressed: YES },
        { size: 92653, compressed: NO },
      ];
      const result = await watched(pair, 'StreamingOutputCall', [{ responseParameters }]);
      assertZeros(result, [31415, 92653]);
      assert.deepEqual(result.flags.replies, [true, false]);
    },
  },
  {
    name: '`ping_pong`',
    run: async ({ call }) =>
      assertZeros(await call('FullDuplexCall', PINGS, { lockstep: true }), REPLY_SIZES),
  },
  { name: '`empty_stream`', run: async ({ call }) => assertZeros(await call('FullDuplexCall', []), []) },
  {
    name: '`cancel_after_begin`',
    run: ({ call }) => call('StreamingInputCall', [], { holdOpen: true, cancelAfter: 0, code: CANCELLED }),
  },
  {
    name: '`cancel_after_first_response`, which the handler learns of',
    async run({ call }) {
      assertZeros(
        await call('FullDuplexCall', [PINGS[0]], { holdOpen: true, cancelAfter: 1, code: CANCELLED }),
        [31415],
      );
      await untilIdle(call);
    },
  },
  {
    name: '`timeout_on_sleeping_server`, which the handler learns of',
    async run({ call }) {
      // The standard 1 ms can pass before the call has left.
      for (const timeoutMs of [1, 200])
        await call('FullDuplexCall', [{ payload: zeros(27182) }], {
          holdOpen: true,
          timeoutMs,
          code: DEADLINE_EXCEEDED,
        });
      await untilIdle(call);
    },
  },
  {
    name: '`custom_metadata`',
    async run({ call }) {
      const metadata = { [ECHO_INITIAL]: 'test_initial_metadata_value', [ECHO_TRAILING]: 'q6ur' };
      const duplex = { responseParameters: [{ size: 314159 }], payload: LARGE.payload };
      for (const [method, request] of Object.entries({ UnaryCall: LARGE, FullDuplexCall: duplex })) {
        const { headers, trailers } = await call(method, [request], { metadata });
        assert.deepEqual([headers[ECHO_INITIAL], trailers[ECHO_TRAILING]], Object.values(metadata), method);
      }
    },
  },
  {
    name: '`status_code_and_message`',
    run: echoesStatus('test status message', ['UnaryCall', 'FullDuplexCall']),
  },
  {
    name: '`special_status_message`',
    run: echoesStatus('\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n', ['UnaryCall']),
  },
  {
    name: '`unimplemented_method`',
    run: ({ call }) => call('UnimplementedCall', [{}], { code: UNIMPLEMENTED }),
  },
  {
    name: '`unimplemented_service`',
    run: ({ call }) =>
      call('UnimplementedCall', [{}], { service: 'grpc.testing.UnimplementedService', code: UNIMPLEMENTED }),
  },
  {
    name: 'TLS with ALPN, verified',
    async run({ client, server }) {
      const { ca, server: keys, stranger } = certificates();
      const address = await server.serve(keys);
      const call = callerOf(client, address, ca);
      assertZeros(await call('UnaryCall', [LARGE]), [314159]);
      assertZeros(await call('FullDuplexCall', PINGS, { lockstep: true }), REPLY_SIZES);
      await callerOf(client, address, stranger.cert)('EmptyCall', [{}], { code: UNAVAILABLE });
    },
  },
  {
    name: 'A message of 50 MB each way',
    run: async ({ call }) =>
      assertZeros(
        await call('UnaryCall', [{ responseSize: 50e6, payload: { body: pattern(50e6) } }]),
        [50e6],
      ),
  },
  {
    name: 'The health service: `Check`, and a `Watch` that sees a change',
    unable: GRPC_JS,
    async run({ client, address, call }) {
      const statuses = ({ replies }) => replies.map(({ status }) => status);
      assert.deepEqual(statuses(await call('Check', [{}], HEALTH)), ['SERVING']);
      await call('Check', [{ service: 'no.Such' }], { ...HEALTH, code: NOT_FOUND });
      const tap = await tapped(address);
      const [watch] = await Promise.all([
        callerOf(client, tap.address)('Watch', [{}], { ...HEALTH, cancelAfter: 2, code: CANCELLED }),
        until(() => compressedFlags(tap).replies.length > 0).then(() =>
          callerOf(OURS, address)('SetServing', [NO], EXTRAS),
        ),
      ]);
      assert.deepEqual(statuses(watch), ['SERVING', 'NOT_SERVING']);
      assert.deepEqual(statuses(await call('Check', [{}], HEALTH)), ['NOT_SERVING']);
    },
  },
  {
    name: 'Tensors in the `attachment` field of stock stubs, in a call and in a stream',
    async run({ call }) {
      assertRamps(await call('Double', [ramps(1)], EXTRAS), [2]);
      assertRamps(await call('DoubleEach', [ramps(3), ramps(-0.5)], EXTRAS), [6, -1]);
    },
  },
];

/** For each peer, the directions that the row runs in. */
export const reachOf = ({ unable }) => PEERS.map((peer) => (peer === unable ? 'As server' : 'Both'));

function checksBetween(client, server) {
  const peer = `${client.name} > ${server.name}`;
  const obstacle = client.obstacle || server.obstacle;
  if (obstacle) return [{ peer, name: 'every row', obstacle }];
  return GRPC_ROWS.filter(({ unable }) => unable !== server).map(({ name, run }) => ({
    peer,
    name,
    async run() {
      const address = await server.serve();
      await run({ client, server, address, call: callerOf(client, address) });
    },
  }));
}

export const GRPC_CHECKS = PEERS.flatMap((peer) => [
  ...checksBetween(OURS, peer),
  ...checksBetween(peer, OURS),
]);
