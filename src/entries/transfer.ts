export type {
  Descriptor,
  PayloadDescriptor,
  TensorDescriptor,
} from '../services/transfer/pipe/descriptor.js';
export { connect, type ConnectOptions } from '../services/transfer/pipe/connect.js';
export type { Allocation, Message } from '../services/transfer/pipe/incoming.js';
export { listen, type Listener, type ListenOptions } from '../services/transfer/pipe/listener.js';
export type { PipeOptions } from '../services/transfer/pipe/options.js';
export type { OutgoingMessage, OutgoingPayload, OutgoingTensor } from '../services/transfer/pipe/outgoing.js';
export type { ClosePipeOptions, Pipe } from '../services/transfer/pipe/pipe.js';
export { processSource, workerSource } from '../services/transfer/prefetch/children.js';
export { pipeSource, serveSource } from '../services/transfer/prefetch/over-pipe.js';
export {
  prefetch,
  type Prefetcher,
  type PrefetchOptions,
  type PrefetchState,
} from '../services/transfer/prefetch/prefetcher.js';
export type {
  ManagedSource,
  Source,
  SourceContext,
  SourceFunction,
} from '../services/transfer/prefetch/source.js';
export { Rendezvous } from '../services/transfer/rendezvous/rendezvous.js';
export type {
  ConsumeOptions,
  ReceiveOptions,
  RendezvousOptions,
} from '../services/transfer/rendezvous/rendezvous.js';
