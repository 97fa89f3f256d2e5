export { decodeSafetensors, encodeSafetensors } from '../files/safetensors-bytes.js';
export type { DecodedSafetensors, EncodeSafetensorsOptions } from '../files/safetensors-bytes.js';
export {
  decodeVariable,
  type DecodedVariable,
  type DecodeOptions,
} from '../services/paddle/codec/fluid-decode.js';
export {
  encodeVariable,
  type EncodedVariable,
  type EncodeOptions,
} from '../services/paddle/codec/fluid-encode.js';
export { decodeVariables, encodeVariables } from '../services/paddle/codec/multi-variable.js';
export type {
  DecodeVariablesOptions,
  EncodeVariablesOptions,
  MultiVariables,
} from '../services/paddle/codec/multi-variable.js';
