export { RpcCode } from '../base/rpc-codes.js';
export type { Describe, Layout, Padding, TensorDescription, Tensors } from '../codec/layout.js';
export type { Packed, Payload } from '../codec/raw.js';
export type { Attachments, MessageType, UnpackOptions } from '../schema/message-type.js';
export { loadProto, type LoadOptions, type Schema, type SchemaTypes } from '../schema/schema.js';
export type { Service } from '../schema/service.js';
export type { ClientTlsOptions } from '../transport/connect.js';
export type { Compression } from '../wire/compression.js';
export type { ContentType } from '../wire/content-type.js';
export type { ServerStatus, Traffic } from './client/caller.js';
export { Channel } from './client/channel.js';
export type {
  CallOptions,
  ChannelOptions,
  Client,
  ClientInterceptor,
  OutgoingCall,
  Reply,
} from './client/channel.js';
export { fanOut, type FanOutOptions } from './client/fan-out.js';
export { isRetriable } from './client/options.js';
export type { LoadBalancer } from './cluster/balancers.js';
export type { BreakerOptions } from './cluster/breaker.js';
export type { NamingService, Target } from './cluster/naming.js';
export type { CallEvent } from './diagnostics.js';
export { rpcError, type Checksum, type UserFields } from './message-options.js';
export type { Authenticate, ServerOptions } from './server/options.js';
export type { Handler, ServerCall, ServerInterceptor, ServerReply } from './server/server-call.js';
export { Server } from './server/server.js';
export type { CloseOptions, Handlers, Listening, ListenOptions, ServiceOptions } from './server/server.js';
export type { StreamOptions } from './stream/options.js';
export type { NamedTensor, Stream } from './stream/stream.js';
