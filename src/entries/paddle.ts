export * from './codec.js';
export type { KeyedRows } from '../services/paddle/codec/ps-command.js';
export type { ServingValue, StringTensor } from '../services/paddle/codec/serving-tensor.js';
export { sgd, type Gradient, type Optimize, type Update } from '../services/paddle/fluid/gradients.js';
export {
  placeVariables,
  shardOf,
  type Block,
  type Placement,
  type PlaceOptions,
} from '../services/paddle/fluid/placement.js';
export { FluidServer, type FluidServerOptions } from '../services/paddle/fluid/server.js';
export {
  FluidTrainer,
  type FluidTrainerOptions,
  type TrainerCallOptions,
} from '../services/paddle/fluid/trainer.js';
export { PsClient } from '../services/paddle/ps/client.js';
export type {
  PsCallOptions,
  PsClientOptions,
  PullOptions,
  StoreOptions,
  TableStatistics,
} from '../services/paddle/ps/client.js';
export type { Floats, PushFacts } from '../services/paddle/ps/commands.js';
export type { Keys } from '../services/paddle/ps/keys.js';
export { parsePsConfig, type PsTable } from '../services/paddle/ps/tables.js';
export { SendAndRecvClient, SendAndRecvServer } from '../services/paddle/send-and-recv.js';
export type {
  SendAndRecvClientOptions,
  SendAndRecvHandler,
  SendAndRecvOptions,
  SendAndRecvServerOptions,
} from '../services/paddle/send-and-recv.js';
export {
  ServingClient,
  type PredictOptions,
  type ServingClientOptions,
} from '../services/paddle/serving/client.js';
export type { ModelOutputs, Prediction } from '../services/paddle/serving/method.js';
export { parseModelConfig } from '../services/paddle/serving/config.js';
export type {
  ModelConfig,
  ModelVariable,
  ServingInput,
  ServingInputs,
} from '../services/paddle/serving/config.js';
export { ServingServer } from '../services/paddle/serving/server.js';
export type {
  Predict,
  PredictRequest,
  PredictResult,
  ServingServerOptions,
} from '../services/paddle/serving/server.js';
export {
  VariableClient,
  type GetOptions,
  type SendOptions,
  type VariableClientOptions,
} from '../services/paddle/variable-client.js';
export { VariableServer, type VariableServerOptions } from '../services/paddle/variable-server.js';
export type { VariableStore } from '../services/paddle/variable-store.js';
