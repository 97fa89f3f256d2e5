import type { IOBuf } from '../../core/buffer/iobuf.js';
import type { TensorwireError } from '../../core/errors.js';
import { isStreaming } from '../../schema/service.js';
import type { ClientCall, ClientSettings, Exchange } from '../client.js';
import { MAX_BODY_SIZE } from '../limits.js';
import type { RequestMeta } from '../meta.js';
import type { Outgoing } from '../send-queue.js';
import type { Connection } from './connection.js';
import type { Handshake } from './stream/handshake.js';
import { offerOf } from './stream/stream-end.js';
import { newStreamId } from './stream/table.js';
import { encodeHead } from './wire/frame-head.js';
import { metaFor, type RpcMeta } from './wire/meta.js';

interface Carrier {
  readonly connection: Connection;
  fail(exchange: RequestFrame, error: TensorwireError): void;
}

/** The frame that sends a call once, and what has become of it. */
export class RequestFrame implements Exchange, Outgoing {
  readonly call: ClientCall;
  readonly id: number;
  readonly meta: RpcMeta;
  readonly attachment: IOBuf | undefined;
  readonly shares: boolean;
  head: Uint8Array;
  size: number;
  /** Set when it is started, with how much that connection had received by then. */
  carrier: Carrier | undefined;
  receivedBefore = 0;
  /** Where it ends in the connection's stream, once it is committed. */
  end = 0;
  oversized = false;
  readonly hasOwnCode = true;
  waiting: Outgoing['waiting'];
  handshake: Handshake | undefined;

  constructor(
    call: ClientCall,
    method: RequestMeta,
    id: number,
    { maxBodySize, maxMetaSize }: ClientSettings,
  ) {
    const { contentType = 0, streams, attachment } = call.request;
    const meta = (this.meta = metaFor(BigInt(id), call.settings, contentType));
    meta.request = method;
    const streamCount = isStreaming(call.method) ? 1 : streams?.count;
    if (streamCount) meta.streamSettings = offerOf(Array.from({ length: streamCount }, newStreamId));
    this.call = call;
    this.id = id;
    this.head = encodeHead(meta, call.body, attachment, maxBodySize, maxMetaSize);
    this.attachment = attachment.length > 0 ? attachment.slice() : undefined;
    this.shares = call.request.shares !== false;
    this.size = this.head.length + attachment.length;
  }

  get committed(): boolean {
    return this.end > 0;
  }

  get mayHaveArrived(): boolean {
    return this.committed && this.end - this.size < (this.carrier?.connection.delivered ?? 0);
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
    this.carrier?.fail(this, error);
  }
}
