// The client's side of a protocol: what it is given, and what it provides.
import type { IOBuf } from '../core/buffer/iobuf.js';
import type { Device } from '../core/device/device.js';
import { TensorwireError } from '../core/errors.js';
import { RpcCode } from '../core/rpc-codes.js';
import type { Destinations } from '../schema/payload/filling.js';
import type { ReaderFor } from '../schema/payload/raw.js';
import type { AnyMethod } from '../schema/service.js';
import type { ConnectSettings, Destination } from '../transport/connect.js';
import type { TransportName } from '../transport/link.js';
import type { ClientStream } from './call-stream.js';
import type { ConnectionSettings } from './connection-options.js';
import type { Encoding, MessageMeta, RequestMeta } from './meta.js';
import type { Body } from './seal.js';
import type { MessageStream } from './stream/message-stream.js';
import type { StreamSettings } from './stream/options.js';

/** What to send, and how to read the answer. */
export interface PackedRequest<T = unknown> extends Body {
  /** The call takes it, whether or not it succeeds. */
  readonly attachment: IOBuf;
  /** With false, its memory is copied even where a transport could pass it by reference. */
  readonly shares?: boolean | undefined;
  readonly contentType?: number;
  readonly reply: ReaderFor<T>;
  readonly into?: Destinations | undefined;
  readonly httpPath?: string | undefined;
  readonly httpMethod?: string | undefined;
  readonly streams?: { readonly count: number; readonly settings: StreamSettings } | undefined;
}

/** A call, which hears one outcome of each of its exchanges that it does not abandon. */
export interface ClientCall {
  readonly method: AnyMethod;
  readonly request: PackedRequest;
  /** The request's message as it travels: what `seal` gave. */
  readonly body: Body;
  readonly settings: Encoding & { readonly device: Device };
  onCommitted(): void;
  onReply(exchange: Exchange, payload: unknown, meta: MessageMeta, streams: readonly MessageStream[]): void;
  /** In place of `onReply`, for a method that is declared with `stream`. The exchange can still fail, and is abandoned at the end. */
  onOpened(exchange: Exchange, stream: ClientStream): void;
  onFailure(exchange: Exchange, error: TensorwireError): void;
}

/** One sending of a call, on one connection. */
export interface Exchange {
  /** Whether it is past being withdrawn, so that its bytes may have left. */
  readonly committed: boolean;
  /** Whether any of it may have reached the server. */
  readonly mayHaveArrived: boolean;
  /** Whether the server seems to have closed its connection for its size, so that sending it again would only close another. */
  readonly oversized: boolean;
  /** Whether the number of its refusal is the server's own. One that was inferred from a status promises nothing. */
  readonly hasOwnCode: boolean;
}

/** The byte counts of a channel's connections. */
export interface Traffic {
  /** The bytes that have been written to servers so far. */
  readonly sentBytes: number;
  /** The bytes that have been read from servers so far. */
  readonly receivedBytes: number;
  /** The bytes of calls that wait to be written. Tensors among them are referred to, not copied. */
  readonly queuedBytes: number;
}

export interface ClientConnection extends Traffic {
  /** Whether it takes new exchanges. */
  readonly usable: boolean;
  /** Undefined until it has connected. */
  readonly transport: TransportName | undefined;
  start(exchange: Exchange): void;
  /** Stops waiting for its reply, and lets go of its memory. */
  abandon(exchange: Exchange, error: TensorwireError | undefined): void;
  /** Takes no more exchanges, and closes once it has no work. */
  retire(): void;
  close(): void;
}

export interface ConnectionOwner {
  /** Its last call or stream has ended, and it can take more. */
  onIdle(connection: ClientConnection): void;
  /** It has nothing left to write. */
  onDrained(): void;
  /** A call has timed out with nothing received. */
  onSilent(): void;
  /** The server cannot be reached, has dropped work, or is stopping. */
  onDown(error: TensorwireError): void;
  onClosed(connection: ClientConnection): void;
}

export interface ClientSettings extends ConnectionSettings, ConnectSettings {
  /** Only a `single` connection carries several calls at once. */
  readonly connectionType: 'single' | 'pooled' | 'short';
  /** Asked once for each connection, even where every request carries it. */
  readonly credential: (() => Promise<Uint8Array>) | undefined;
}

export interface ClientProtocol {
  /** That of a call which names none. */
  readonly contentType: number;
  /** Whether a connection can carry several calls at once. */
  readonly multiplexes: boolean;
  /** Whether a call can choose its HTTP method and path, as REST needs. */
  readonly restful: boolean;
  /** Whether its connections can move from a socket to RDMA. */
  readonly takesRdma: boolean;
  /** Whether every call tells the server its deadline. */
  readonly deliversTimeout: boolean;
  /** Compresses and checksums once for all of a call's exchanges. Only slow work is a promise, and asks for a signal. */
  seal(call: ClientCall, settings: ClientSettings, signalFor: () => AbortSignal): Body | Promise<Body>;
  /** Throws if the call is over a limit. No other exchange of the channel has this `id`. */
  newExchange(call: ClientCall, method: RequestMeta, id: number, settings: ClientSettings): Exchange;
  /** Starts connecting. Exchanges can be started at once. */
  connect(destination: Destination, settings: ClientSettings, owner: ConnectionOwner): ClientConnection;
}

export const closedError = (): TensorwireError =>
  new TensorwireError('CLOSED', 'the client was closed', { rpcCode: RpcCode.ECANCELED });

/** Whether a call was given up because its time ran out, by its own deadline or by `AbortSignal.timeout`. */
export const ranOutOfTime = ({ rpcCode, remote, cause }: TensorwireError): boolean =>
  !remote &&
  (rpcCode === RpcCode.ERPCTIMEDOUT || (cause instanceof DOMException && cause.name === 'TimeoutError'));
