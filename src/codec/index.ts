export { decodeVariable, type DecodedVariable, type DecodeOptions } from './fluid-decode.js';
export { encodeVariable, type EncodedVariable, type EncodeOptions } from './fluid-encode.js';
export { decodeVariables, encodeVariables } from './multi-variable.js';
export type { DecodeVariablesOptions, EncodeVariablesOptions, MultiVariables } from './multi-variable.js';
