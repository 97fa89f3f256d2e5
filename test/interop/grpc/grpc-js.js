// gRPC's test service and its client, on @grpc/grpc-js. schema.js describes a peer.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { root } from '../../../scripts/tools.js';
import { pems } from '../../support/certificates.js';
import { defer } from '../../support/harness.js';
import { ECHO_INITIAL, ECHO_TRAILING, PROTOS, zeros } from './schema.js';

const OPTIONS = {
  'grpc.max_receive_message_length': -1,
  'grpc.enable_http_proxy': 0,
  // So that a client's connection is its own, and ends with it.
  'grpc.use_local_subchannel_pool': 1,
};
/** The write flag that exempts one message from its channel's compression. */
const NO_COMPRESS = 2;

const types = new protobuf.Root();
types.resolvePath = (_, file) => (file === 'tensorwire.proto' ? join(root, 'proto', file) : file);
types.loadSync(PROTOS).resolveAll();

function definitionOf(service) {
  const encoder = (type) => (message) => type.encode(type.fromObject(message)).finish();
  const decoder = (type) => (bytes) =>
    type.toObject(type.decode(bytes), { longs: Number, enums: String, defaults: true });
  const entries = types.lookupService(service).methodsArray.map((method) => [
    method.name,
    {
      path: `/${service}/${method.name}`,
      requestStream: method.requestStream === true,
      responseStream: method.responseStream === true,
      requestSerialize: encoder(method.resolvedRequestType),
      requestDeserialize: decoder(method.resolvedRequestType),
      responseSerialize: encoder(method.resolvedResponseType),
      responseDeserialize: decoder(method.resolvedResponseType),
    },
  ]);
  return Object.fromEntries(entries);
}

function metadataOf(entries) {
  const metadata = new grpc.Metadata();
  for (const [key, value] of entries)
    metadata.set(key, key.endsWith('-bin') ? Buffer.from(value, 'base64') : value);
  return metadata;
}

const entriesOf = (metadata) =>
  Object.entries(metadata.getMap()).map(([key, value]) => [key, value.toString('base64')]);

/** Sends the headers, and returns the trailers. */
function echoMetadata(call) {
  const only = (wanted) => metadataOf(entriesOf(call.metadata).filter(([key]) => key === wanted));
  call.sendMetadata(only(ECHO_INITIAL));
  return only(ECHO_TRAILING);
}

const statusOf = ({ code, message }) => ({ code, details: message });

function replyTo(call, { responseStatus, responseParameters }) {
  if (responseStatus) call.emit('error', statusOf(responseStatus));
  for (const { size } of responseParameters) call.write({ payload: zeros(size) });
}

function doubled({ tensors, attachment }) {
  const values = new Float32Array(Uint8Array.from(attachment).buffer).map((value) => 2 * value);
  return { tensors, attachment: Buffer.from(values.buffer) };
}

async function serve(keys) {
  let busy = 0;
  const server = new grpc.Server(OPTIONS);
  defer(() => server.forceShutdown());
  server.addService(definitionOf('grpc.testing.TestService'), {
    EmptyCall: (_, done) => done(null, {}),
    UnaryCall(call, done) {
      const { responseStatus, responseSize } = call.request;
      if (responseStatus) done(statusOf(responseStatus));
      else done(null, { payload: zeros(responseSize) }, echoMetadata(call));
    },
    StreamingOutputCall(call) {
      replyTo(call, call.request);
      call.end();
    },
    StreamingInputCall(call, done) {
      let aggregatedPayloadSize = 0;
      call.on('data', ({ payload }) => (aggregatedPayloadSize += payload.body.length));
      call.on('end', () => done(null, { aggregatedPayloadSize }));
    },
    FullDuplexCall(call) {
      const trailers = echoMetadata(call);
      busy++;
      call.on('data', (request) => replyTo(call, request)).on('end', () => call.end(trailers));
      call.once('close', () => busy--);
    },
  });
  server.addService(definitionOf('grpc.testing.Extras'), {
    Double: ({ request }, done) => done(null, doubled(request)),
    DoubleEach: (call) =>
      call.on('data', (request) => call.write(doubled(request))).on('end', () => call.end()),
    IsBusy: (_, done) => done(null, { value: busy > 0 }),
  });
  const { cert, key } = pems(keys ?? {});
  const credentials = keys
    ? grpc.ServerCredentials.createSsl(null, [{ cert_chain: cert, private_key: key }])
    : grpc.ServerCredentials.createInsecure();
  return `127.0.0.1:${await promisify(server.bindAsync).call(server, '127.0.0.1:0', credentials)}`;
}

function obey(client, order) {
  const { requests, gzip = [], timeoutMs, cancelAfter } = order;
  const { requestStream, responseStream } = client[order.method];
  const replies = [];
  let [sent, headers] = [0, {}];
  const call = client[order.method](
    ...(requestStream ? [] : requests),
    metadataOf(Object.entries(order.metadata ?? {})),
    { deadline: Date.now() + timeoutMs },
    ...(responseStream ? [] : [(error, reply) => error ?? replies.push(reply)]),
  );
  const advance = () => {
    for (; requestStream && sent < requests.length && !(order.lockstep && sent > replies.length); sent++)
      call.write(requests[sent], gzip[sent] ? undefined : String(NO_COMPRESS));
    if (replies.length === cancelAfter) call.cancel();
    else if (requestStream && sent === requests.length && !order.holdOpen) call.end();
  };
  call.on('metadata', (metadata) => (headers = Object.fromEntries(entriesOf(metadata))));
  call.on('data', (reply) => advance(replies.push(reply)));
  // The status says the same.
  call.on('error', () => {});
  advance();
  return new Promise((resolve) =>
    call.on('status', ({ code, details, metadata }) =>
      resolve({ code, details, replies, headers, trailers: Object.fromEntries(entriesOf(metadata)) }),
    ),
  );
}

function connect(address, ca) {
  const credentials = ca ? grpc.credentials.createSsl(readFileSync(ca)) : grpc.credentials.createInsecure();
  return (order) => {
    const Client = grpc.makeGenericClientConstructor(definitionOf(order.service), order.service);
    const client = new Client(address, credentials, {
      ...OPTIONS,
      'grpc.ssl_target_name_override': 'localhost',
      'grpc.default_compression_algorithm':
        grpc.compressionAlgorithms[order.gzip?.includes(true) ? 'gzip' : 'identity'],
    });
    defer(() => client.close());
    return obey(client, order);
  };
}

export const GRPC_JS = { name: 'grpc-js', serve, connect };
