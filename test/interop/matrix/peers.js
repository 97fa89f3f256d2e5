// The implementations that meet in the matrix. Each can `serve(options)` and `obey(order)`: see matrix.proto.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Channel, loadProto } from 'tensorwire/rpc';
import { root } from '../../../scripts/tools.js';
import { defer, scratchFolder } from '../../support/harness.js';
import { run, startServer } from '../../support/processes.js';
import { PROTO, schema } from './service.js';

async function started(file, args) {
  const server = await startServer(file, args, { cwd: scratchFolder() });
  defer(() => server.stop());
  return server;
}

async function obeyed(file, args, order) {
  const { code, bytes, stderr } = await run(file, args, {
    input: schema.message('Order').encode(order),
    cwd: scratchFolder(),
    timeout: 60_000,
  });
  assert.equal(code, 0, stderr);
  const { results } = schema.message('Outcome').decode(bytes);
  assert.equal(results.length, order.count ?? 1, stderr);
  return results;
}

async function echoes(stream, messages) {
  const received = [];
  const reading = (async () => {
    for (let message; received.length < messages.length && (message = await stream.read());)
      received.push(message.cutBytes(Infinity));
  })();
  await Promise.all([reading, ...messages.map((message) => stream.write(message))]);
  await stream.close();
  return received;
}

/** With no layouts of its own, so that an order's attachment is only bytes, as it is to the other peers. */
const plain = loadProto(PROTO);

async function obeyOurselves(given) {
  const order = schema.message('Order').decode(schema.message('Order').encode(given));
  const pem = (path) => path && readFileSync(path);
  const channel = new Channel(order.address, {
    loadBalancer: order.balancer,
    protocol: order.protocol,
    connectionType: order.connectionType,
    tls: order.ca && { ca: pem(order.ca), cert: pem(order.cert), key: pem(order.key) },
    credential: order.credential,
    compression: ['none', 'snappy', 'gzip', 'zlib'][order.compressType],
    contentType: ['protobuf', 'json', 'proto-json'][given.contentType],
    checksum: [false, true, 'with-attachment'][order.checksum],
    timeoutMs: order.timeoutMs,
    deliverTimeout: true,
    maxRetries: order.maxRetries ?? 0,
    backupRequestMs: order.backupMs,
  });
  defer(() => channel.close());
  const service = plain.service('Matrix');
  const { request, response } = service.methods.get(order.method);
  const method = channel.client({ ...service, name: order.shortName ? 'Matrix' : service.name })[
    order.method
  ];
  const { attachment, logId, requestId, userFields, windowSize } = order;
  const call = async (index) => {
    try {
      const options = { attachment, logId, requestId, userFields, requestCode: order.requestCodes[index] };
      const more = {
        ...(order.traceId && { traceId: order.traceId, spanId: 7n }),
        ...(order.streams && { streams: { count: order.streams, windowSize } }),
      };
      const reply = await method(request.decode(order.request), { ...options, ...more });
      const streamMessages = (
        await Promise.all(reply.streams.map((stream) => echoes(stream, order.streamMessages)))
      ).flat();
      const packed = response.pack(reply.message, { attachment: reply.attachment, tensors: reply.tensors });
      for (const part of [reply.attachment, ...reply.tensors.values()]) part.dispose();
      const contentType = ['protobuf', 'json', 'proto-json'].indexOf(reply.contentType);
      return {
        errorCode: 0,
        reply: packed.message,
        attachment: packed.attachment.cutBytes(Infinity),
        userFields: reply.userFields,
        contentType,
        streamMessages,
      };
    } catch (error) {
      if (error.rpcCode === undefined) throw error;
      return { errorCode: error.rpcCode, errorText: error.message };
    }
  };
  const results = [];
  while (results.length < order.count) {
    results.push(order.atOnce ? call(results.length) : await call(results.length));
    if (order.staggerMs) await sleep(order.staggerMs);
  }
  return Promise.all(results);
}

const SERVE = join(import.meta.dirname, 'serve.js');

export const OURS = {
  name: 'tensorwire',
  serve: (options = {}) => started(process.execPath, [SERVE, JSON.stringify(options)]),
  obey: obeyOurselves,
};

let shared;

/** For rows that neither stop nor count on their server: those that give it no options share one, to save its start. */
export const OURS_SHARED = {
  ...OURS,
  serve: (options) =>
    options ? OURS.serve(options) : (shared ??= startServer(process.execPath, [SERVE, '{}'])),
};

export const BRPC_PEER = join(root, 'build/Release/matrix_peer');
/** Small, so that brpc splits messages too. */
const BRPC_FLAGS = ['--minloglevel=2', '--stream_write_max_segment_size=1000000'];

export const BRPC = {
  name: 'brpc',
  serve: ({ address = '127.0.0.1:0', ...flags } = {}) =>
    started(BRPC_PEER, [
      ...BRPC_FLAGS,
      ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`),
      'serve',
      address,
    ]),
  obey: (order) => obeyed(BRPC_PEER, [...BRPC_FLAGS, 'call'], order),
};

export function javaPeer(classPath) {
  const args = [
    '--add-opens=java.base/java.lang=ALL-UNNAMED',
    '-XX:TieredStopAtLevel=1',
    '-cp',
    classPath,
    'MatrixPeer',
  ];
  return {
    name: 'brpc-java',
    serve: ({ name = 'server' } = {}) => started('java', [...args, 'serve', name]),
    obey: (order) => obeyed('java', [...args, 'call'], order),
  };
}
