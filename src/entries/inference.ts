export type { Signature, TensorSignature } from '../schema/signature.js';
export { BytesTensor, type Strings } from '../services/inference/bytes-tensor.js';
export { InferenceClient } from '../services/inference/client/client.js';
export type {
  InferenceClientOptions,
  InferOptions,
  InferReply,
  InferRequest,
  ModelMetadata,
  ModelOptions,
  QueryOptions,
  RequestOptions,
  StreamedInferReply,
} from '../services/inference/client/client.js';
export type { SharedRegion } from '../services/inference/client/region.js';
export type { Inference, ListedModel, Parameters, ServerMetadata } from '../services/inference/messages.js';
export type { Batching } from '../services/inference/server/batcher.js';
export type { ModelDefinition, RunContext } from '../services/inference/server/model.js';
export { InferenceServer } from '../services/inference/server/server.js';
export type { Value, Values } from '../services/inference/values.js';
