import type { IOBuf } from '../../core/buffer/iobuf.js';
import type { Device } from '../../core/device/device.js';
import type { TensorwireError } from '../../core/errors.js';
import type { Backend } from '../../rpc/cluster/backend.js';
import type { Stream } from '../../rpc/stream.js';
import type { Destinations } from '../../schema/payload/filling.js';
import type { ReaderFor } from '../../schema/payload/raw.js';
import { MAX_BODY_SIZE } from '../limits.js';
import type { Outgoing } from '../send-queue.js';
import type { StreamSettings } from '../stream/options.js';
import type { ClientConnection } from './client.js';
import type { Handshake } from './stream/handshake.js';
import type { Body } from './wire/body.js';
import { encodeHead } from './wire/frame-head.js';
import type { RequestMeta, RpcMeta } from './wire/meta.js';

/** What came with a reply's payload. */
export interface ReplyContext {
  readonly meta: RpcMeta;
  readonly endpoint: string;
  readonly streams: readonly Stream[];
}

/** What to ask, and how to read the answer. */
export interface Request<T = unknown, Result = T> {
  readonly method: RequestMeta;
  readonly message: Uint8Array;
  /** The call takes it, whether or not it succeeds. */
  readonly attachment: IOBuf;
  readonly messageTail?: number;
  readonly contentType?: number;
  /** Whether running its handler twice is harmless. */
  readonly idempotent?: boolean | undefined;
  readonly reply: ReaderFor<T>;
  readonly into?: Destinations | undefined;
  readonly streams?: { readonly count: number; readonly settings: StreamSettings } | undefined;
  /** Makes the call's result, if that is more than the payload. */
  finish?(payload: T, context: ReplyContext): Result;
}

export interface AttemptListener {
  readonly request: Request;
  /** The request's message as it travels. */
  readonly body: Body;
  readonly device: Device;
  onCommitted(): void;
  onReply(attempt: Attempt, payload: unknown, meta: RpcMeta, streams: readonly Stream[]): void;
  onFailure(attempt: Attempt, error: TensorwireError): void;
}

/** One sending of a call, on one connection. Its listener hears one outcome, unless it abandons it first. */
export class Attempt implements Outgoing {
  readonly call: AttemptListener;
  readonly id: number;
  readonly meta: RpcMeta;
  readonly backend: Backend;
  readonly connection: ClientConnection;
  readonly startedAt: number;
  readonly attachment: IOBuf | undefined;
  head: Uint8Array;
  size: number;
  /** Where it ends in the connection's stream, once it is committed. */
  end = 0;
  /** How much its connection had received when it began. */
  readonly receivedBefore: number;
  /** Set when its size is likely to be why its connection closed, so that sending it again would only close another. */
  oversized = false;
  waiting: Outgoing['waiting'];
  handshake: Handshake | undefined;

  constructor(call: AttemptListener, meta: RpcMeta, head: Uint8Array, backend: Backend, startedAt: number) {
    this.call = call;
    this.id = Number(meta.correlationId);
    this.meta = meta;
    this.backend = backend;
    this.connection = backend.pool.take();
    this.receivedBefore = this.connection.connection.reader.received;
    this.startedAt = startedAt;
    this.attachment = call.request.attachment.length > 0 ? call.request.attachment.slice() : undefined;
    this.head = head;
    this.size = head.length + call.request.attachment.length;
  }

  /** Whether any of it may have reached the server. */
  get mayHaveArrived(): boolean {
    return this.end > 0 && this.end - this.size < this.connection.connection.delivered;
  }

  /** Only before it is committed. Returns how much larger the frame has become. */
  addCredential(credential: Uint8Array): number {
    this.meta.authenticationData = credential;
    const head = encodeHead(this.meta, this.call.body, this.attachment, MAX_BODY_SIZE);
    const growth = head.length - this.head.length;
    this.head = head;
    this.size += growth;
    return growth;
  }

  onCommitted(end: number): void {
    this.end = end;
    this.call.onCommitted();
  }

  onDetached(error: TensorwireError): void {
    this.connection.fail(this, error);
  }
}
