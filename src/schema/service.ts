// The descriptor of a method, which is all that a channel or a server knows of one, whoever wrote it.
import { isMap } from 'node:util/types';
import { invalid } from '../core/checks.js';
import type { MessageForm } from './attachment-field.js';
import type { Attachments, MessageType } from './message-type.js';
import type { Destinations, PayloadReader } from './payload/filling.js';
import type { AnsweredRequest, Packed, Payload } from './payload/raw.js';
import type { Message } from './plan.js';
import type { Protos } from './proto-files.js';
import type { Type } from './reflection.js';
import type { Signature } from './signature.js';

/** How a request or a reply is packed from an `Input` and read as an `Output`. A `MessageType` is one. */
export interface Codec<Output = unknown, Input = never> {
  /** The message's bytes may share a slab. The attachment is the caller's to dispose of. */
  packShared(message: Input, options: Attachments, contentType: number, request?: AnsweredRequest): Packed;
  reader(contentType: number, request?: AnsweredRequest): PayloadReader<Payload<Output> | Output>;
  /** Its tensors are members of the message. So its reader gives the message alone, and it is packed before any interceptor runs. */
  readonly selfContained?: boolean;
  /** Takes a self-contained message that was packed as protobuf, and gives it in this content type. */
  convert?(packed: Packed, contentType: number): Packed;
  readonly form: MessageForm;
  /** Checks a call's `into`, where that is not tensors by name. */
  destinationsOf?(into: never): Destinations;
}

/** What the codec's reader gave, as a payload. */
export function payloadOf(codec: Codec, read: unknown): Partial<Payload<unknown>> {
  return codec.selfContained ? { message: read } : (read as Payload<unknown>);
}

/** Identifies a method by its service and its own name. */
export interface MethodName {
  /** The service's full name, including its package. */
  readonly service: string;
  /** The method's name within its service. */
  readonly method: string;
}

/** @internal The schema that a method came from, as much of it as describing the method takes. */
export interface Origin extends Protos {
  hasLayout(type: Type): boolean;
}

/** Describes one method of a service. */
export interface Method<Request = MessageType, Response = MessageType> {
  /** The names of the method and of its service. */
  readonly name: MethodName;
  /** The type of the method's requests. */
  readonly request: Request;
  /** The type of the method's replies. */
  readonly response: Response;
  /** Whether running the method twice is harmless, which a schema says with `idempotency_level`. */
  readonly idempotent: boolean;
  /** Whether the requests are declared as a `stream`. */
  readonly requestStream?: boolean;
  /** Whether the replies are declared as a `stream`. */
  readonly responseStream?: boolean;
  /** The tensors that the method takes and returns, where a server has been told them. */
  readonly signature?: Signature;
  /** @internal Its servers compress whatever a request lets them, so only a compressed call over HTTP does. */
  readonly compressesEagerly?: boolean;
  /** @internal With false, its tensors are copied both ways even at a `shm://` address, so no peer can reach them later. */
  readonly shares?: boolean;
  /** @internal The only content type that its calls are made with. */
  readonly contentType?: number;
  /** @internal Whether a gRPC call that succeeds with no message at all has an empty one for its reply. */
  readonly mayOmitReply?: boolean;
  /** @internal What its errors call it, if not by its name. */
  readonly label?: string;
  /** @internal Unset if it was written by hand. */
  readonly origin?: Origin;
}

export type AnyMethod = Method<Codec, Codec>;

export const isStreaming = (method: AnyMethod): boolean =>
  method.requestStream === true || method.responseStream === true;

/** A method as its caller sees it. */
export type MethodOf<Input, Output> = Method<Codec<unknown, Input>, Codec<Output>>;

/** The TypeScript types of one method's messages, as `tensorwire types` generates them. */
export interface MethodTypes {
  /** The request as a handler receives it. */
  readonly request: unknown;
  /** The request as a client may give it. */
  readonly requestInput: unknown;
  /** The reply as a client receives it. */
  readonly response: unknown;
  /** The reply as a handler may give it. */
  readonly responseInput: unknown;
  /** Whether the requests are a stream. */
  readonly requestStream?: boolean;
  /** Whether the replies are a stream. */
  readonly responseStream?: boolean;
}

/** The types of a method that has no generated declarations. */
type UntypedMethod = Record<'request' | 'requestInput' | 'response' | 'responseInput', Message>;

/** The methods of a schema that has no declarations. A client assumes that each has one request and one reply. */
export type UntypedMethods = Record<string, UntypedMethod>;

/** Methods with no declarations that may also stream. Use `channel.client<AnyMethods>(service)` to call those. */
export type AnyMethods = Record<
  string,
  UntypedMethod & Pick<MethodTypes, 'requestStream' | 'responseStream'>
>;

/** The key under which a `Service` carries its methods' types. It does not exist at run time. */
declare const methodTypes: unique symbol;

/** A service from `Schema.service`, to give to `Channel.client` or `Server.addService`. */
export interface Service<Methods = UntypedMethods> {
  /** The service's full name, including its package. */
  readonly name: string;
  /** The service's methods, by name. */
  readonly methods: ReadonlyMap<string, Method>;
  /** Carries the methods' types for TypeScript, and is never set. */
  readonly [methodTypes]?: Methods;
}

export function checkService(service: unknown): void {
  if (!isMap((service as Partial<Service> | undefined)?.methods))
    throw invalid('service', service, 'it must come from schema.service(NAME)');
}
