export { bytesOfString } from '../core/protobuf/unchecked-text.js';
export { RpcCode } from '../core/rpc-codes.js';
export type {
  Describe,
  Interleaved,
  Layout,
  LayoutRequest,
  Padding,
  TensorDescription,
  Tensors,
} from '../schema/payload/layout.js';
export type { Packed, Payload } from '../schema/payload/raw.js';
export type { Attachments, MessageType, PackOptions, UnpackOptions } from '../schema/message-type.js';
export type { ProtoInput } from '../schema/proto-inputs.js';
export { loadProto, type LoadOptions, type Schema, type SchemaTypes } from '../schema/schema.js';
export type { AnyMethods, Service } from '../schema/service.js';
export type { Signature, TensorSignature } from '../schema/signature.js';
export type { ClientTlsOptions } from '../transport/connect.js';
export type { TransportName } from '../transport/link.js';
export { socketBackend, type SocketBackend } from '../transport/sockets.js';
export type { RdmaMode, RdmaOptions } from '../transport/rdma-options.js';
export type { Compression } from '../protocol/compression.js';
export type { ContentType } from '../schema/content-type.js';
export type { Traffic } from '../protocol/client.js';
export type { ConnectionStatus, ServerStatus } from '../rpc/client/connections.js';
export { Channel, type ChannelOptions } from '../rpc/client/channel.js';
export type { Client, Replies, Requests, StreamedReply } from '../rpc/client/client-types.js';
export type { Protocol } from '../protocol/protocols.js';
export { GrpcStatus } from '../protocol/status.js';
export type { CallOptions, ClientInterceptor, OutgoingCall, Reply } from '../rpc/client/interceptors.js';
export { fanOut, type FanOutOptions } from '../rpc/client/fan-out.js';
export { isRetriable } from '../rpc/client/options.js';
export type { LoadBalancer } from '../rpc/cluster/balancers.js';
export type { BreakerOptions } from '../rpc/cluster/breaker.js';
export type { NamingService, Target } from '../rpc/cluster/naming.js';
export type { CallEvent } from '../rpc/diagnostics.js';
export type { Checksum, HttpRequest } from '../protocol/meta.js';
export { grpcError, rpcError, type UserFields } from '../rpc/message-options.js';
export type { Authenticate, ServerOptions } from '../rpc/server/options.js';
export type {
  Handler,
  ServerCall,
  ServerInterceptor,
  ServerReply,
  StreamedRequest,
  StreamHandler,
  StreamItem,
} from '../rpc/server/server-call.js';
export { Server } from '../rpc/server/server.js';
export type {
  CloseOptions,
  Handlers,
  Listening,
  ListenOptions,
  ServiceOptions,
} from '../rpc/server/server.js';
export type { StreamOptions } from '../protocol/stream/options.js';
export type { NamedTensor, Stream } from '../rpc/stream.js';
