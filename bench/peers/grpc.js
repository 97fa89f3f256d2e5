// The same service over gRPC, as Paddle has it there: the elements go in the message's `serialized` field.
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import { drive } from './drive.js';

const FP32 = 5;
const schema = protobuf.loadSync(fileURLToPath(new URL('../../proto/fluid.proto', import.meta.url)));
const Variable = schema.lookupType('VariableMessage');

const method = (name, Reply) => ({
  path: `/sendrecv.SendRecvService/${name}`,
  requestSerialize: (message) => Variable.encode(message).finish(),
  requestDeserialize: (bytes) => Variable.decode(bytes),
  responseSerialize: (message) => Reply.encode(message).finish(),
  responseDeserialize: (bytes) => Reply.decode(bytes),
});
const service = {
  send: method('SendVariable', schema.lookupType('VoidMessage')),
  get: method('GetVariable', Variable),
};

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
  async serve() {
    const store = new Map();
    const server = new grpc.Server(options);
    server.addService(service, {
      send({ request }, done) {
        const { varname, dataType, dims, serialized } = request;
        if (dims.length === 0) return done(null, {});
        const described = dims.reduce((bytes, size) => bytes * Number(size), 4);
        if (dataType !== FP32 || described !== serialized.length) return done(new Error('bad variable'));
        store.set(varname, request);
        return done(null, {});
      },
      get: ({ request }, done) => done(null, store.get(request.varname)),
    });
    const port = await promisify(server.bindAsync).call(
      server,
      '127.0.0.1:0',
      grpc.ServerCredentials.createInsecure(),
    );
    return `127.0.0.1:${port}`;
  },
  connect(address, values) {
    const Client = grpc.makeGenericClientConstructor(service, 'SendRecvService');
    const client = new Client(address, grpc.credentials.createInsecure(), options);
    const [send, get] = [client.send, client.get].map((call) => promisify(call).bind(client));
    const tensor = values && {
      dataType: FP32,
      dims: [values.length],
      serialized: Buffer.from(values.buffer),
    };
    const message = { varname: 'w', ...tensor };
    return {
      push: () => send(message),
      contents: async () => (await get({ varname: 'w' })).serialized,
      close: () => client.close(),
    };
  },
});
