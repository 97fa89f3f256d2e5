// The rows that are run against brpc over HTTP, h2 and gRPC, once for each of their `protocols`.
// docs/compatibility.md lists the same rows, which a test checks.
import assert from 'node:assert/strict';
import { certificates } from '../../support/certificates.js';
import { pattern } from '../../support/samples.js';
import { tapped } from '../tap.js';
import { calls, codeOf, EVERYTHING, LISTED, oneCall, successes, tensorsRow } from './calls.js';
import { BRPC, OURS, OURS_SHARED } from './peers.js';

const ALL = ['http', 'h2', 'h2:grpc'];
const PLAIN = ['http', 'h2'];
const GRPC = ['h2:grpc'];

/** The row, with a client that speaks `protocol`. */
export function speaking(protocol, row) {
  const connectionType = protocol.startsWith('http') ? 'pooled' : 'single';
  const obeying = (client) => ({ obey: (order) => client.obey({ protocol, connectionType, ...order }) });
  return {
    ...row,
    name: `${protocol}: ${row.name}`,
    run: ({ client, server }) =>
      row.run({ client: obeying(client), server: server === OURS ? OURS_SHARED : server, protocol }),
  };
}

/** Each pair is the number that the handler fails with, and the one that the caller gets. */
const errorsBecome =
  (pairs) =>
  async ({ client, server }) => {
    const { address } = await server.serve();
    for (const [errorCode, expected] of pairs) {
      const [result] = await calls(client, address, 'Act', { errorCode, errorText: 'no way' });
      assert.equal(result.errorCode, expected, result.errorText);
      assert.match(result.errorText, /no way/);
    }
  };

const MAPPINGS = '/v1/q/start => Echo, /v1/q/* => Act, /v1/q/*/stop => Act, *.flv => Act';

/** For each URL, the unresolved path that Act sees, or else the error's number. Echo's reply has no such field. */
const MAPPED = {
  '/v1/q/start': undefined,
  '/v1/q': '',
  '/v1/q/a/b': 'a/b',
  '/v1/q/start/more': 'start/more',
  '//v1//q/a/b/stop': 'a/b',
  '/films/one.flv': 'films/one',
  '/v1/other': 1002,
};

export const HTTP_ROWS = [
  {
    name: 'Every field type, in JSON and in protobuf',
    protocols: ['http', 'http:proto', 'h2', 'h2:json', 'h2:grpc', 'h2:grpc+json'],
    run: oneCall('Echo', EVERYTHING, {}, ({ message }) => assert.deepEqual(message, EVERYTHING)),
  },
  {
    name: "A message of 50 MB each way, as a connection's first call and as its second",
    protocols: ALL,
    async run({ client, server }) {
      const blob = pattern(50e6);
      const order = { count: 2, wideWindows: true, timeoutMs: 40_000 };
      const results = await successes(client, (await server.serve()).address, 'Echo', { blob }, order);
      for (const { message } of results) assert.equal(Buffer.compare(message.blob, blob), 0);
    },
  },
  {
    name: 'gzip',
    protocols: ALL,
    async run({ client, server }) {
      const { address, sent, received } = await tapped((await server.serve()).address);
      const plainText = 'again and '.repeat(20_000);
      const [{ message }] = await successes(client, address, 'Echo', { plainText }, { compressType: 2 });
      assert.equal(message.plainText, plainText);
      for (const chunks of [sent, received]) assert.ok(Buffer.concat(chunks).length < 5000);
    },
  },
  {
    name: "A handler's error text and number",
    protocols: PLAIN,
    run: errorsBecome([4242, 1003, 2004].map((code) => [code, code])),
  },
  {
    name: "A handler's error text, and the gRPC status for its number",
    protocols: GRPC,
    run: errorsBecome([
      ...[1, 125, 1002, 1004, 1008, 2004].map((code) => [code, code]),
      [1003, 22],
      [4242, 2001],
    ]),
  },
  {
    name: 'Credentials with every request',
    protocols: ALL,
    async run({ client, server, protocol }) {
      const credential = 'open-sesame';
      const { address } = await server.serve({ credential });
      const codes = async (order) =>
        (await calls(client, address, 'Act', {}, order)).map(({ errorCode }) => errorCode);
      assert.deepEqual(await codes({ credential, count: 3, repeatCredential: true }), [0, 0, 0]);
      assert.deepEqual(await codes({ credential, count: 2 }), [0, server === BRPC ? 0 : 1004]);
      // Over HTTP/1.1, brpc's refusal has no number.
      const refused = server === BRPC && protocol === 'http' ? 1010 : 1004;
      for (const order of [{}, { credential: 'wrong' }]) assert.deepEqual(await codes(order), [refused]);
    },
  },
  {
    name: 'Log, request and trace ids',
    protocols: ALL,
    async run({ client, server }) {
      const ids = { logId: 2n ** 64n - 2n, requestId: 'req-7', traceId: 2n ** 63n + 5n };
      const [{ message }] = await successes(client, (await server.serve()).address, 'Act', {}, ids);
      assert.deepEqual([message.logId, message.requestId, message.traceId], Object.values(ids));
    },
  },
  {
    name: 'The deadline reaches the handler, and ends a slow call',
    protocols: GRPC,
    async run({ client, server }) {
      const { address } = await server.serve();
      const [{ message }] = await successes(client, address, 'Act', {}, { timeoutMs: 7000 });
      assert.ok(message.timeoutMs > 5000 && message.timeoutMs <= 7000, `${message.timeoutMs} ms`);
      assert.equal(await codeOf(client, address, 'Act', { sleepMs: 3000 }, { timeoutMs: 200 }), 1008);
    },
  },
  {
    name: 'TLS, verified',
    protocols: ALL,
    async run({ client, server }) {
      const { ca, server: keys, stranger } = certificates();
      const { address } = await server.serve(keys);
      const blob = pattern(200_000);
      const [{ message }] = await successes(client, address, 'Echo', { blob }, { ca });
      assert.equal(Buffer.compare(message.blob, blob), 0);
      assert.notEqual(await codeOf(client, address, 'Act', {}, { ca: stranger.cert }), 0);
    },
  },
  {
    name: '100 calls at once, which share a connection on h2',
    protocols: ALL,
    async run({ client, server, protocol }) {
      const order = { count: 100, atOnce: true, timeoutMs: 5000 };
      // One after another, they would miss the deadline.
      const results = await successes(client, (await server.serve()).address, 'Act', { sleepMs: 200 }, order);
      assert.equal(new Set(results.map(({ message }) => message.peer)).size === 1, protocol !== 'http');
    },
  },
  {
    name: 'RESTful mappings choose the methods and the unresolved paths that brpc does',
    protocols: PLAIN,
    oursIsServer: true,
    async run({ client, server }) {
      for (const peer of [server, BRPC]) {
        const { address } = await peer.serve({ mappings: MAPPINGS });
        for (const [path, expected] of Object.entries(MAPPED)) {
          const [{ errorCode, message }] = await calls(client, address, 'Act', {}, { path });
          assert.equal(errorCode || message.unresolvedPath, expected, `${path} on ${peer.name}`);
        }
        // Only ours leaves a mapped method its own URL too.
        assert.equal(await codeOf(client, address, 'Act', {}), peer === BRPC ? 1002 : 0);
      }
    },
  },
  {
    name: 'A body as the attachment of a message with no fields',
    protocols: PLAIN,
    run: oneCall('Bare', {}, { attachment: pattern(200_000) }, ({ attachment }) =>
      assert.equal(Buffer.compare(attachment, pattern(200_000)), 0),
    ),
  },
  { name: 'Tensors in the `attachment` field', protocols: ALL, run: tensorsRow('Relay', LISTED, {}, LISTED) },
];
