export { StoreClient } from '../services/store/client/client.js';
export type {
  DeleteOptions,
  Model,
  ModelInfo,
  PullFileOptions,
  PushFileOptions,
  WatchOptions,
} from '../services/store/client/client.js';
export type { StoreCallOptions } from '../services/store/client/lease.js';
export type { PullOptions, SelectOptions } from '../services/store/client/pull.js';
export { PushError, type Pushed, type PushOptions, type PushOutcome } from '../services/store/client/push.js';
export { DEFAULT_MODEL, type TensorInfo, type VersionInfo } from '../services/store/manifest.js';
export { StoreServer, type StoreServerOptions } from '../services/store/server/server.js';
