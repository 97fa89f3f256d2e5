export { decodeVariable, type DecodedVariable, type DecodeOptions } from '../codec/fluid-decode.js';
export { encodeVariable, type EncodedVariable, type EncodeOptions } from '../codec/fluid-encode.js';
export {
  VariableClient,
  type GetOptions,
  type SendOptions,
  type VariableClientOptions,
} from './variable-client.js';
export { VariableServer, type VariableServerOptions } from './variable-server.js';
export type { VariableStore } from './variable-store.js';
