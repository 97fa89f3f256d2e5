// Small ONNX models, written from the format's field numbers.
import protobuf from 'protobufjs';

/** The element types that onnxruntime-node runs, with ONNX's numbers for them. */
export const ONNX_TYPES = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int16: 5,
  int32: 6,
  int64: 7,
  string: 8,
  bool: 9,
  float16: 10,
  float64: 11,
  uint32: 12,
  uint64: 13,
};

const Model = protobuf
  .parse(
    `
  syntax = "proto2";
  message Model { optional int64 irVersion = 1; optional Graph graph = 7; repeated Opset opsets = 8; }
  message Opset { optional int64 version = 2; }
  message Graph { repeated Node nodes = 1; optional string name = 2; repeated Value inputs = 11; repeated Value outputs = 12; }
  message Node { repeated string inputs = 1; repeated string outputs = 2; optional string op = 4; }
  message Value { optional string name = 1; optional Type type = 2; }
  message Type { optional TensorType tensor = 1; }
  message TensorType { optional int32 element = 1; optional Shape shape = 2; }
  message Shape { repeated Axis axes = 1; }
  message Axis { optional int64 size = 1; optional string name = 2; }
`,
  )
  .root.lookupType('Model');

/** Gives each input `x` back as `x_out`. An input is `[type, shape]`, in which a string is an open size; no shape means any. */
export function identityModel(inputs) {
  const values = (suffix) =>
    Object.entries(inputs).map(([name, [type, sizes]]) => {
      const axes = sizes?.map((size) => (typeof size === 'string' ? { name: size } : { size }));
      return {
        name: name + suffix,
        type: { tensor: { element: ONNX_TYPES[type], shape: axes && { axes } } },
      };
    });
  const nodes = Object.keys(inputs).map((name) => ({
    inputs: [name],
    outputs: [`${name}_out`],
    op: 'Identity',
  }));
  const graph = { name: 'identity', nodes, inputs: values(''), outputs: values('_out') };
  return Model.encode({ irVersion: 10, opsets: [{ version: 21 }], graph }).finish();
}
