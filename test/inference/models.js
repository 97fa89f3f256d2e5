// The four models that Triton is run with in the interop rows, as functions.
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

const everyType = (prefix) =>
  Object.fromEntries(
    Object.entries(DTYPES).map(([name, dtype]) => [
      prefix + name,
      { dtype, shape: [-1, -1], optional: true },
    ]),
  );

export const VECTOR = { dtype: 'float32', shape: [-1] };
const ONE_INT = { dtype: 'int32', shape: [1] };

export const floats = (...values) => Tensor.wrap(Float32Array.from(values));

export const serverWithModels = (options) =>
  new InferenceServer(options)
    .addModel('echo', {
      inputs: everyType('in_'),
      outputs: everyType('out_'),
      run: (inputs) => new Map(Object.entries(inputs).map(([name, value]) => [`out${name.slice(2)}`, value])),
    })
    .addModel('add_sub', {
      inputs: { a: VECTOR, b: VECTOR },
      outputs: { sum: VECTOR, difference: VECTOR },
      run({ a, b }) {
        if (a.size !== b.size) throw grpcError(GrpcStatus.INVALID_ARGUMENT, 'a and b differ in shape');
        const combine = (sign) => Tensor.wrap(a.data.map((value, index) => value + sign * b.data[index]));
        return { sum: combine(1), difference: combine(-1) };
      },
    })
    .addModel('fail', {
      inputs: { code: { dtype: 'bytes', shape: [1] } },
      outputs: { never: ONE_INT },
      run({ code }) {
        throw grpcError(GrpcStatus[code.texts()[0]] ?? GrpcStatus.INTERNAL, 'failed on purpose');
      },
    })
    .addModel('count', {
      inputs: { n: ONE_INT },
      outputs: { i: ONE_INT },
      async *run({ n }) {
        for (let i = 0; i < Math.abs(n.data[0]); i++) yield { i: Tensor.wrap(Int32Array.of(i)) };
        if (n.data[0] < 0) throw grpcError(GrpcStatus.INTERNAL, 'failed on purpose');
      },
    });

export const MODES = {
  grpc: {},
  baidu_std: { protocol: 'baidu_std' },
  binary: { protocol: 'http' },
  h2: { protocol: 'h2' },
  json: { protocol: 'http', binary: false },
};
