// A user's own service over gRPC, with the messages of grpc.js: a layout says that `serialized` holds the elements.
import { Tensor } from 'tensorwire';
import { Channel, loadProto, Server } from 'tensorwire/rpc';
import { drive } from './drive.js';

const DTYPES = { FP32: 'float32' };
const layouts = {
  VariableMessage: {
    fields: ['serialized'],
    describe: ({ dataType, dims }) =>
      dims.length === 0 ? [] : [{ name: 'value', dtype: DTYPES[dataType], shape: dims, field: 'serialized' }],
  },
};
const service = loadProto(new URL('../../proto/fluid.proto', import.meta.url), { layouts }).service(
  'SendRecvService',
);

await drive({
  async serve() {
    const store = new Map();
    const server = new Server().addService(service, {
      SendVariable({ message, tensors }) {
        if (tensors.size === 0) return { message: {} };
        store.get(message.varname)?.tensors.get('value').dispose();
        store.set(message.varname, { message, tensors });
        return { message: {} };
      },
      GetVariable: ({ message }) => store.get(message.varname),
    });
    return (await server.listen()).address;
  },
  connect(address, values) {
    const channel = new Channel(address, { protocol: 'h2:grpc' });
    const { SendVariable, GetVariable } = channel.client(service);
    const message = { varname: 'w', ...(values && { dataType: 'FP32', dims: [values.length] }) };
    const options = values && { tensors: { value: Tensor.wrap(values) } };
    return {
      push: () => SendVariable(message, options),
      contents: async () => (await GetVariable({ varname: 'w' })).tensors.get('value').bytes,
      close: () => channel.close(),
    };
  },
});
