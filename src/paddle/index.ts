export * from '../codec/index.js';
export type { KeyedRows } from '../codec/ps-command.js';
export type { ServingValue, StringTensor } from '../codec/serving-tensor.js';
export { sgd, type Gradient, type Optimize, type Update } from './fluid/gradients.js';
export { placeVariables, shardOf, type Block, type Placement, type PlaceOptions } from './fluid/placement.js';
export { FluidServer, type FluidServerOptions } from './fluid/server.js';
export { FluidTrainer, type FluidTrainerOptions, type TrainerCallOptions } from './fluid/trainer.js';
export { PsClient } from './ps/client.js';
export type {
  PsCallOptions,
  PsClientOptions,
  PullOptions,
  StoreOptions,
  TableStatistics,
} from './ps/client.js';
export type { Floats, PushFacts } from './ps/commands.js';
export type { Keys } from './ps/keys.js';
export { parsePsConfig, type PsTable } from './ps/tables.js';
export { SendAndRecvClient, SendAndRecvServer } from './send-and-recv.js';
export type {
  SendAndRecvClientOptions,
  SendAndRecvHandler,
  SendAndRecvOptions,
  SendAndRecvServerOptions,
} from './send-and-recv.js';
export { ServingClient } from './serving/client.js';
export type { ModelOutputs, Prediction, PredictOptions, ServingClientOptions } from './serving/client.js';
export { parseModelConfig } from './serving/config.js';
export type { ModelConfig, ModelVariable, ServingInput, ServingInputs } from './serving/config.js';
export { ServingServer } from './serving/server.js';
export type { Predict, PredictRequest, PredictResult, ServingServerOptions } from './serving/server.js';
export {
  VariableClient,
  type GetOptions,
  type SendOptions,
  type VariableClientOptions,
} from './variable-client.js';
export { VariableServer, type VariableServerOptions } from './variable-server.js';
export type { VariableStore } from './variable-store.js';
