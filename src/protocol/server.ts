// The server's side of a protocol: what it is given, and what it provides.
import type { IOBuf } from '../core/buffer/iobuf.js';
import type { Sink } from '../core/buffer/sink.js';
import type { TensorwireError } from '../core/errors.js';
import type { Client, NewConnection } from '../transport/admission.js';
import type { Body } from './client.js';
import type { ConnectionSettings } from './connection-options.js';
import type { CallMeta, Encoding } from './meta.js';
import type { ReceiveBudget } from './receive-budget.js';
import type { MessageStream } from './stream/message-stream.js';
import type { StreamSettings } from './stream/options.js';

/** What a call takes on the wire, and what its meta takes once parsed. */
export interface CallSizes {
  readonly body: number;
  readonly attachment: number;
  readonly metaHeap: number;
  /** How much idle pool memory its next tensor may take: see `Placement`. */
  readonly warmBytes: number;
}

/** A call that is being read. */
export interface IncomingCall {
  /** What it holds beyond its own bytes, once decompressed and decoded. */
  readonly decodedBytes: number;
  /** Whether `read` can come before the end of the message, so that tensors in its fields are read into place. */
  takesMessageTail(): boolean;
  /**
   * Gives where the last `messageTail` bytes of the message go, and then the attachment. Throws if the call is refused,
   * which `end` must then be told.
   */
  read(message: Uint8Array, sizes: CallSizes, messageTail?: number): Sink;
  /** After its last byte, whether or not it was read. It is then answered, now or later. */
  end(fault: TensorwireError | undefined): void;
  /** Its connection has closed first. */
  abandon(): void;
}

/** Authenticates the client of one connection, and runs its calls. */
export interface Session {
  readonly authenticated: boolean;
  /** The client has been refused. Nothing more is to be read, and the connection closes once that has been said. */
  readonly refused: boolean;
  /** Calls wait for the verdict on the credential, so no more are to be read for now. */
  readonly paused: boolean;
  /** Whether any call has been read and not answered. */
  readonly busy: boolean;
  /** A call is `late` if it began after the connection was told to finish. */
  begin(meta: CallMeta, streamCount: number, late: boolean): IncomingCall;
  /** The memory of a reply was taken away before it was written. */
  onReplyLost(meta: CallMeta, error: TensorwireError): void;
  /** The client will send no more. */
  onClientGone(): void;
  onClosed(error: TensorwireError | undefined): void;
}

/** A reply's bytes. The connection takes the attachment. */
export interface PackedReply extends Body {
  readonly attachment?: IOBuf | undefined;
  /** With false, its memory is copied even where a transport could pass it by reference. */
  readonly shares?: boolean | undefined;
}

export interface ReplyOptions extends Encoding {
  readonly contentType: number;
  /** Accepts the streams that the call offers. `onOpen` runs once the reply is on its way. */
  readonly streams: { readonly settings: StreamSettings; onOpen(streams: MessageStream[]): void } | undefined;
}

/** Each `meta` is one that it gave to `Session.begin`. */
export interface ServerConnection {
  /** Throws or rejects, having sent nothing, if the reply cannot be sent. Only slow work is a promise. */
  reply(meta: CallMeta, reply: PackedReply, options: ReplyOptions): Promise<void> | undefined;
  refuse(
    meta: CallMeta,
    rpcCode: number,
    text: string,
    userFields: ReadonlyMap<string, string> | undefined,
  ): void;
  /** Its session's state has changed between two reads. */
  onSessionChanged(): void;
  /** Answers the calls in hand and the one being read, refuses later ones, and closes when all is written. */
  finish(): void;
  close(): void;
}

/** A server, as its protocols see it. */
export interface Host {
  readonly settings: ConnectionSettings & { readonly idleTimeoutMs: number; readonly maxStreams: number };
  readonly budget: ReceiveBudget;
  /** Whether it has been told to close, so that a new connection's calls are all late. */
  readonly stopping: boolean;
  openSession(client: Client, connection: ServerConnection): Session;
  /** The status and text of one of the pages in which it describes itself. */
  page(path: string, credential: Uint8Array, client: Client): Promise<[number, string]>;
}

export interface ServerProtocol {
  /** Its connections start with one of these, in Latin-1. */
  readonly prefixes: readonly string[];
  serve(connection: NewConnection, host: Host): void;
}
