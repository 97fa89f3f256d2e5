import { NO_BYTES } from '../../core/buffer/bytes.js';
import { limitError, type TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import type { PackedMessage } from '../call-stream.js';
import { MAX_BODY_SIZE } from '../limits.js';
import { seal, type Body } from '../seal.js';
import { plainFrame } from '../send-queue.js';
import type { Host, ReplyOptions, Session } from '../server.js';
import type { Refusal } from '../status.js';
import { checkStreamOptions, type StreamSettings } from '../stream/options.js';
import { idsIn, offerOf, StreamEnd } from './stream/stream-end.js';
import { newStreamId, type StreamTable } from './stream/table.js';
import { encodeHead } from './wire/frame-head.js';
import { metaFor, refusalMeta, type RpcMeta } from './wire/meta.js';
import { encodeStreamHead, STREAM_OVERHEAD, type StreamSettings as Offer } from './wire/stream-meta.js';

const NO_STREAM = -1n;
const NO_ENDS = Object.freeze([]);

/** A call that offers a stream gets its whole reply as that stream's first message, whether or not it is accepted. */
function framed(request: RpcMeta, reply: RpcMeta, head: Uint8Array, rest = 0): Uint8Array {
  if (request.streamSettings === undefined || reply.response?.errorCode === RpcCode.ERPCAUTH) return head;
  const sourceStreamId = reply.streamSettings?.streamId ?? NO_STREAM;
  return encodeStreamHead(
    { streamId: request.streamSettings.streamId, sourceStreamId, frameType: 'data', hasContinuation: false },
    rest,
    head,
  );
}

/** Writes the replies of one connection, and opens the streams that they accept. */
export class ReplyWriter {
  /** Set once the client has gone. */
  gone: TensorwireError | undefined;
  readonly #streams: StreamTable;
  readonly #settings: Host['settings'];
  readonly #session: Session;
  readonly #peer: string;

  constructor(streams: StreamTable, settings: Host['settings'], session: Session, peer: string) {
    this.#streams = streams;
    this.#settings = settings;
    this.#session = session;
    this.#peer = peer;
  }

  reply(request: RpcMeta, reply: PackedMessage, options: ReplyOptions): Promise<void> | undefined {
    const meta = metaFor(request.correlationId, options, options.contentType);
    if (request.replyHeaders)
      meta.userFields = new Map([...request.replyHeaders, ...(meta.userFields ?? [])]);
    meta.response = { errorCode: 0 };
    const body = seal(meta, reply, reply.attachment);
    const send = (sealed: Body): void => {
      const ends = this.#send(request, meta, sealed, reply, options.streams?.settings);
      if (ends.length > 0) options.streams?.onOpen([...ends]);
    };
    if (body instanceof Promise) return body.then(send);
    send(body);
    return undefined;
  }

  /** Accepts the one stream that a call offers, with a reply that is empty. */
  openStream(request: RpcMeta): StreamEnd {
    const meta = metaFor(
      request.correlationId,
      { compressType: 0, checksum: false, userFields: undefined },
      0,
    );
    meta.response = { errorCode: 0 };
    const settings = checkStreamOptions({}, this.#settings.maxBodySize);
    const empty = { message: NO_BYTES };
    return this.#send(request, meta, empty, empty, settings)[0] as StreamEnd;
  }

  refuse(request: RpcMeta, refusal: Refusal): void {
    const meta = refusalMeta(request.correlationId, refusal);
    // The body limit is for payloads; a small one must not keep an error from being told.
    const head = encodeHead(meta, { message: NO_BYTES }, undefined, MAX_BODY_SIZE);
    this.#streams.connection.send(plainFrame(framed(request, meta, head)));
  }

  /** With `streams` it accepts those that the call offers, and gives them. */
  #send(
    request: RpcMeta,
    meta: RpcMeta,
    body: Body,
    { attachment, shares = true }: PackedMessage,
    streams: StreamSettings | undefined,
  ): readonly StreamEnd[] {
    const { connection } = this.#streams;
    const { maxBodySize, maxMetaSize } = this.#settings;
    const offer = request.streamSettings;
    const ends = offer && streams && this.#accept(offer, streams, meta);
    const limit = maxBodySize - (offer ? STREAM_OVERHEAD : 0);
    const head = framed(
      request,
      meta,
      encodeHead(meta, body, attachment, limit, maxMetaSize),
      attachment?.length,
    );
    // brpc 1.17.0's client learns an extra stream's connection only from a frame for it, and crashes without one.
    for (const streamId of (ends && offer.extraStreamIds) ?? [])
      connection.send(
        plainFrame(encodeStreamHead({ streamId, frameType: 'unknown', hasContinuation: false }, 0)),
      );
    if (attachment?.length) {
      const onDetached = (error: TensorwireError): void => {
        this.#session.onReplyLost(request, error);
        for (const end of ends ?? []) end.fail(error);
      };
      connection.send({
        head,
        attachment,
        size: head.length + attachment.length,
        shares,
        onDetached,
      });
    } else {
      attachment?.dispose();
      connection.send(plainFrame(head));
    }
    if (ends === undefined || offer === undefined) return NO_ENDS;
    const ids = idsIn(offer);
    for (const [index, end] of ends.entries()) {
      this.#streams.set(end.id, end);
      end.connect({ ...offer, streamId: ids[index] ?? NO_STREAM });
      if (this.gone) end.fail(this.gone);
    }
    return ends;
  }

  #accept(offer: Offer, settings: StreamSettings, meta: RpcMeta): StreamEnd[] {
    const count = this.#streams.size + 1 + offer.extraStreamIds.length;
    const { maxStreams } = this.#settings;
    if (count > maxStreams) throw limitError("a connection's streams", count, maxStreams, 'maxStreams');
    const ends = idsIn(offer).map(() => new StreamEnd(this.#streams, newStreamId(), settings, this.#peer));
    meta.streamSettings = offerOf(ends.map(({ id }) => id));
    return ends;
  }
}
