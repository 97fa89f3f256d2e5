export type { Descriptor, PayloadDescriptor, TensorDescriptor } from '../codec/pipe-descriptor.js';
export { connect, type ConnectOptions } from './pipe/connect.js';
export type { Allocation, Message } from './pipe/incoming.js';
export { listen, type Listener, type ListenOptions } from './pipe/listener.js';
export type { PipeOptions } from './pipe/options.js';
export type { OutgoingMessage, OutgoingPayload, OutgoingTensor } from './pipe/outgoing.js';
export type { ClosePipeOptions, Pipe } from './pipe/pipe.js';
export { processSource, workerSource } from './prefetch/children.js';
export { pipeSource, serveSource } from './prefetch/over-pipe.js';
export {
  prefetch,
  type Prefetcher,
  type PrefetchOptions,
  type PrefetchState,
} from './prefetch/prefetcher.js';
export type { ManagedSource, Source, SourceContext, SourceFunction } from './prefetch/source.js';
export { Rendezvous } from './rendezvous/rendezvous.js';
export type { ConsumeOptions, ReceiveOptions, RendezvousOptions } from './rendezvous/rendezvous.js';
