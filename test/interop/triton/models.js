// The four models of server.py, on our server.
import { Tensor } from 'tensorwire';
import { InferenceServer } from 'tensorwire/inference';
import { grpcError, GrpcStatus } from 'tensorwire/rpc';

export const DTYPES = {
  BOOL: 'bool',
  UINT8: 'uint8',
  UINT16: 'uint16',
  UINT32: 'uint32',
  UINT64: 'uint64',
  INT8: 'int8',
  INT16: 'int16',
  INT32: 'int32',
  INT64: 'int64',
  FP16: 'float16',
  BF16: 'bfloat16',
  FP32: 'float32',
  FP64: 'float64',
  BYTES: 'bytes',
};

const ofEachType = (prefix, more) =>
  Object.fromEntries(
    Object.entries(DTYPES).map(([name, dtype]) => [prefix + name, { dtype, shape: [-1, -1], ...more }]),
  );
const VECTOR = { dtype: 'float32', shape: [-1] };
const INTEGER = { dtype: 'int32', shape: [1] };
const onPurpose = (name) => grpcError(GrpcStatus[name] ?? GrpcStatus.INTERNAL, 'failed on purpose');

export function ourTriton() {
  const server = new InferenceServer();
  server.addModel('echo', {
    version: '1',
    inputs: ofEachType('in_', { optional: true }),
    outputs: ofEachType('out_', { optional: true }),
    run: (inputs) =>
      Object.fromEntries(Object.entries(inputs).map(([name, tensor]) => [name.replace('in', 'out'), tensor])),
  });
  server.addModel('add_sub', {
    version: '1',
    inputs: { a: VECTOR, b: VECTOR },
    outputs: { sum: VECTOR, difference: VECTOR },
    run({ a, b }) {
      if (a.size !== b.size) throw grpcError(GrpcStatus.INVALID_ARGUMENT, 'a and b differ in shape');
      const plus = (sign) => Tensor.wrap(a.data.map((value, index) => value + sign * b.data[index]));
      return { sum: plus(1), difference: plus(-1) };
    },
  });
  server.addModel('fail', {
    version: '1',
    inputs: { code: { dtype: 'bytes', shape: [1] } },
    outputs: { never: INTEGER },
    run({ code }) {
      throw onPurpose(code.texts()[0]);
    },
  });
  server.addModel('count', {
    version: '1',
    inputs: { n: INTEGER },
    outputs: { i: INTEGER },
    async *run({ n }) {
      const [count] = n.data;
      for (let i = 0; i < Math.abs(count); i++) yield { i: Tensor.wrap(Int32Array.of(i)) };
      if (count < 0) throw onPurpose('INTERNAL');
    },
  });
  return server;
}
