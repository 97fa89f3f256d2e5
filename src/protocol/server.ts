// The server's side of a protocol: what it is given, and what it provides.
import type { TensorwireError } from '../core/errors.js';
import type { MessageForm } from '../schema/attachment-field.js';
import type { AnyMethod, MethodName } from '../schema/service.js';
import type { Client, NewConnection } from '../transport/admission.js';
import type { PackedMessage, Receiver, ServerStream } from './call-stream.js';
import type { ConnectionSettings } from './connection-options.js';
import type { CallMeta, Encoding } from './meta.js';
import type { ReceiveBudget } from './receive-budget.js';
import type { Refusal } from './status.js';
import type { MessageStream } from './stream/message-stream.js';
import type { StreamSettings } from './stream/options.js';

/** While this much waits to be written to a connection, no more of its calls are read: a peer that never reads holds only this. */
export const MAX_QUEUED_BYTES = 16 * 1024 * 1024;
/**
 * How long a connection with no work stays open before we close it. A call that is on its way then gets 2003, and can be
 * sent elsewhere; a client whose connection just closes cannot always tell that its call did not run.
 */
export const LINGER_MS = 50;

/** A call that is being read. If `admitted` or `read` throws, the call is refused, which `end` must then be told. */
export interface IncomingCall extends Receiver {
  /** What it holds beyond its own bytes, once decompressed and decoded. */
  readonly decodedBytes: number;
  /** Its method, if there is room for it. */
  admitted(): AnyMethod;
  /** Charges a request that has been read whole, if it has to wait before its `end`. Throws if there is no room. */
  settle(): void;
  /** After its last byte, whether or not it was read. It is then answered, now or later. */
  end(fault: TensorwireError | undefined): void;
  /** Its connection has closed first. */
  abandon(): void;
  /** Nobody waits for its reply any more, which its handler is told. */
  cancel(reason: TensorwireError): void;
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
  /** Judges the credential of one call, and gives its `identity`. It rejects with the refusal. */
  identify(credential: Uint8Array): Promise<unknown>;
  /** Refuses a call that has not begun. */
  refuse(meta: CallMeta, reason: TensorwireError): void;
  /** A call is `late` if it began after the connection was told to finish. */
  begin(meta: CallMeta, streamCount: number, late: boolean): IncomingCall;
  /** The memory of a reply was taken away before it was written. */
  onReplyLost(meta: CallMeta, error: TensorwireError): void;
  /** The client will send no more. */
  onClientGone(): void;
  onClosed(error: TensorwireError | undefined): void;
}

export interface ReplyOptions extends Encoding {
  readonly contentType: number;
  readonly form: MessageForm;
  readonly httpStatus: number | undefined;
  /** Accepts the streams that the call offers. `onOpen` runs once the reply is on its way. */
  readonly streams: { readonly settings: StreamSettings; onOpen(streams: MessageStream[]): void } | undefined;
}

/** Each `meta` is one that it gave to `Session.begin`. */
export interface ServerConnection {
  /** As `/connections` lists it. */
  readonly protocol: string;
  /** Throws or rejects, having sent nothing, if the reply cannot be sent. Only slow work is a promise. */
  reply(meta: CallMeta, reply: PackedMessage, options: ReplyOptions): Promise<void> | undefined;
  refuse(meta: CallMeta, refusal: Refusal): void;
  /** For a method that is declared with `stream`: throws if this call cannot carry that. */
  checkStreams(meta: CallMeta, method: AnyMethod): void;
  /** From then on the call is answered through the stream alone. It may `cancel` the call. */
  openCallStream(meta: CallMeta, method: AnyMethod, call: IncomingCall): ServerStream;
  /** Its session's state has changed between two reads. */
  onSessionChanged(): void;
  /** Answers the calls in hand and the one being read, refuses later ones, and closes when all is written. */
  finish(): void;
  close(): void;
}

/** Who may reach a server from a browser. Each is in lower case, and `*` is any. */
export interface BrowserSettings {
  readonly allowedOrigins: readonly string[];
  readonly allowedHosts: readonly string[];
}

export interface PageText {
  readonly text: string;
  /** 200 and plain text, unless set. */
  readonly status?: number;
  readonly contentType?: string;
}

/** One of the pages in which a server describes itself. */
export type Page = (credential: Uint8Array, client: Client) => Promise<PageText>;

/** What a URL's path leads to: a page, or else the name of a method, which need not exist. */
export interface Target {
  readonly page?: Page;
  readonly name?: MethodName;
  readonly unresolvedPath: string;
  /** It is for probes, which have no credential. */
  readonly open?: boolean;
  /** The JSON that tells a failure over plain HTTP, where that is not brpc's line of text. */
  readonly refusalJson?: (errorText: string) => object;
}

export interface HostSettings extends ConnectionSettings, BrowserSettings {
  readonly idleTimeoutMs: number;
  readonly maxStreams: number;
  readonly maxConcurrency: number;
  readonly maxConnections: number;
  /** Unset if anyone may call. */
  readonly authenticate: unknown;
}

/** A server, as its protocols see it. */
export interface Host {
  readonly settings: HostSettings;
  readonly budget: ReceiveBudget;
  /** Whether it has been told to close, so that a new connection's calls are all late. */
  readonly stopping: boolean;
  /** With `identifiesEachCall`, the connection has to `identify` each call before it begins. */
  openSession(client: Client, connection: ServerConnection, identifiesEachCall: boolean): Session;
  /** Throws only for a path that is malformed, so that it tells a stranger nothing. */
  route(path: string): Target;
}

export interface ServerProtocol {
  /** Its connections start with one of these, in Latin-1. */
  readonly prefixes: readonly string[];
  serve(connection: NewConnection, host: Host): void;
}
