// bench.proto's client and server on grpc-js and protobufjs. The elements go in the message's `attachment` field.
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { drive } from './drive.js';

const schema = new protobuf.Root();
schema.resolvePath = (_, name) =>
  fileURLToPath(new URL(name === 'bench.proto' ? name : `../../proto/${name}`, import.meta.url));
const Batch = schema.loadSync('bench.proto').lookupType('Batch');

const [serialize, deserialize] = [
  (message) => Batch.encode(message).finish(),
  (bytes) => Batch.decode(bytes),
];
const method = (name) => ({
  path: `/bench.Batches/${name}`,
  requestSerialize: serialize,
  requestDeserialize: deserialize,
  responseSerialize: serialize,
  responseDeserialize: deserialize,
});
const service = { push: method('Push'), fetch: method('Fetch') };

const isWhole = ({ tensors: [{ dtype, shape }], attachment }) =>
  dtype === 'float32' && shape.reduce((bytes, size) => bytes * Number(size), 4) === attachment.length;

// The default window and session memory would hold large messages back.
const options = {
  'grpc.max_receive_message_length': -1,
  'grpc.enable_channelz': 0,
  'grpc.enable_retries': 0,
  'grpc.enable_http_proxy': 0,
  'grpc-node.flow_control_window': 64 << 20,
  'grpc-node.max_session_memory': 4096,
};

await drive({
  async serve(host) {
    const kept = new Map();
    const server = new grpc.Server(options);
    server.addService(service, {
      push({ request }, done) {
        if (request.tensors.length === 0) return done(null, {});
        if (!isWhole(request)) return done(new Error('the elements do not match the message'));
        kept.set(request.name, request);
        return done(null, {});
      },
      fetch: ({ request }, done) => done(null, kept.get(request.name)),
    });
    const port = await promisify(server.bindAsync).call(
      server,
      `${host}:0`,
      grpc.ServerCredentials.createInsecure(),
    );
    return `${host}:${port}`;
  },
  connect(address, values) {
    const Client = grpc.makeGenericClientConstructor(service, 'Batches');
    const client = new Client(address, grpc.credentials.createInsecure(), options);
    const [push, get] = [client.push, client.fetch].map((call) => promisify(call).bind(client));
    const tensor = values && {
      tensors: [{ name: 'x', dtype: 'float32', shape: [values.length] }],
      attachment: Buffer.from(values.buffer),
    };
    const message = { name: 'w', ...tensor };
    let fetched;
    const fetch = async () => (fetched = await get({ name: 'w' }));
    return {
      push: () => push(message),
      fetch,
      contents: async () => (fetched ?? (await fetch())).attachment,
      close: () => client.close(),
    };
  },
});
