import { NO_BYTES } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { checkFunction, invalid } from '../../core/checks.js';
import { asError, inContext, limitError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { checkChecksum, checksumOf, setChecksum, userFieldMap } from '../../rpc/message-options.js';
import { fault, isUnexpected, replyError } from '../../rpc/server/faults.js';
import type { ServerSettings } from '../../rpc/server/options.js';
import type { ServerReply } from '../../rpc/server/server-call.js';
import type { Method } from '../../rpc/server/services.js';
import { Stream } from '../../rpc/stream.js';
import { contentTypeOf } from '../../schema/content-type.js';
import { compressTypeOf } from '../compression.js';
import { MAX_BODY_SIZE } from '../limits.js';
import { plainFrame } from '../send-queue.js';
import { checkStreamOptions } from '../stream/options.js';
import { idsIn, offerOf, StreamEnd } from './stream/stream-end.js';
import { newStreamId, type StreamTable } from './stream/table.js';
import { seal, type Body } from './wire/body.js';
import { encodeHead } from './wire/frame-head.js';
import { newMeta, type RpcMeta } from './wire/meta.js';
import {
  encodeStreamHead,
  STREAM_OVERHEAD,
  type StreamSettings as WireSettings,
} from './wire/stream-meta.js';

/** Far below any client's limit on a meta. */
const MAX_ERROR_TEXT = 16 * 1024;
const NO_STREAM = -1n;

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

/** Writes the replies of one connection, and starts the streams that they accept. */
export class Responder {
  readonly #streams: StreamTable;
  readonly #settings: ServerSettings;
  readonly #peer: string;
  /** Set once the client has gone. */
  gone: TensorwireError | undefined;

  constructor(streams: StreamTable, settings: ServerSettings, peer: string) {
    this.#streams = streams;
    this.#settings = settings;
    this.#peer = peer;
  }

  /** Throws or rejects, having sent nothing, if the reply cannot be sent. A promise means that it is being sealed. */
  reply(request: RpcMeta, method: Method, reply: ServerReply | undefined): Promise<void> | undefined {
    if (typeof reply !== 'object' || (reply as unknown) === null || !('message' in reply))
      throw invalid('reply', reply, 'a handler must return { message }');
    const { compression, contentType, checksum } = reply;
    const meta = newMeta(request.correlationId);
    meta.response = { errorCode: 0 };
    meta.compressType = compression === undefined ? request.compressType : compressTypeOf(compression);
    meta.contentType = contentType === undefined ? request.contentType : contentTypeOf(contentType);
    meta.userFields = userFieldMap(reply.userFields);
    setChecksum(meta, checksum === undefined ? checksumOf(request) : checkChecksum(checksum));
    const answer = method.pack(reply, meta.contentType);
    const { attachment } = answer;
    try {
      const body = seal(meta, answer, attachment);
      if (body instanceof Promise) return this.#sendLater(request, reply, meta, body, attachment);
      this.#send(request, reply, meta, body, attachment);
      return undefined;
    } catch (thrown) {
      attachment?.dispose();
      throw thrown;
    }
  }

  refuse(request: RpcMeta, reason: TensorwireError, method?: Method): void {
    const error = isUnexpected(reason)
      ? fault('reading it failed', reason.cause, reason.rpcCode ?? RpcCode.EREQUEST)
      : reason;
    const { rpcCode = RpcCode.EREQUEST, errorText = error.message } = error;
    const meta = newMeta(request.correlationId);
    meta.response = { errorCode: rpcCode, errorText: errorText.slice(0, MAX_ERROR_TEXT) };
    meta.userFields = error.userFields && new Map(error.userFields);
    // The body limit is for payloads; a small one must not keep an error from being told.
    this.#streams.connection.send(
      plainFrame(framed(request, meta, encodeHead(meta, { message: NO_BYTES }, undefined, MAX_BODY_SIZE))),
    );
    if (method) method.stats.errors++;
    this.report('refused a call from', error, rpcCode);
  }

  report(action: string, error: TensorwireError, rpcCode = error.rpcCode): void {
    this.#settings.report(inContext(`${action} ${this.#peer}`, error, { endpoint: this.#peer, rpcCode }));
  }

  async #sendLater(
    request: RpcMeta,
    reply: ServerReply,
    meta: RpcMeta,
    body: Promise<Body>,
    attachment: IOBuf | undefined,
  ): Promise<void> {
    try {
      this.#send(request, reply, meta, await body, attachment);
    } catch (thrown) {
      attachment?.dispose();
      throw thrown;
    }
  }

  #send(
    request: RpcMeta,
    reply: ServerReply,
    meta: RpcMeta,
    body: Body,
    attachment: IOBuf | undefined,
  ): void {
    const { connection } = this.#streams;
    const [offer, onStream] = [request.streamSettings, reply.onStream];
    const ends = offer && onStream ? this.#accept(offer, reply, meta) : undefined;
    const limit = this.#settings.maxBodySize - (offer ? STREAM_OVERHEAD : 0);
    const head = framed(
      request,
      meta,
      encodeHead(meta, body, attachment, limit, this.#settings.maxMetaSize),
      attachment?.length,
    );
    // brpc 1.17.0's client learns an extra stream's connection only from a frame for it, and crashes without one.
    for (const streamId of (ends && offer?.extraStreamIds) ?? [])
      connection.send(
        plainFrame(encodeStreamHead({ streamId, frameType: 'unknown', hasContinuation: false }, 0)),
      );
    if (attachment?.length) {
      const onDetached = (error: TensorwireError): void => {
        this.refuse(request, replyError(error));
        for (const end of ends ?? []) end.fail(error);
      };
      connection.send({ head, attachment, size: head.length + attachment.length, onDetached });
    } else {
      attachment?.dispose();
      connection.send(plainFrame(head));
    }
    if (offer && ends && onStream) void this.#serveStreams(offer, ends, onStream);
  }

  #accept(offer: WireSettings, { onStream, streamOptions = {} }: ServerReply, meta: RpcMeta): StreamEnd[] {
    checkFunction('onStream', onStream);
    const settings = checkStreamOptions(streamOptions, this.#settings.maxBodySize);
    const count = this.#streams.size + 1 + offer.extraStreamIds.length;
    const { maxStreams } = this.#settings;
    if (count > maxStreams) throw limitError("a connection's streams", count, maxStreams, 'maxStreams');
    const ends = idsIn(offer).map(() => new StreamEnd(this.#streams, newStreamId(), settings, this.#peer));
    meta.streamSettings = offerOf(ends.map(({ id }) => id));
    return ends;
  }

  async #serveStreams(
    offer: WireSettings,
    ends: readonly StreamEnd[],
    onStream: NonNullable<ServerReply['onStream']>,
  ): Promise<void> {
    const ids = idsIn(offer);
    for (const [index, end] of ends.entries()) {
      this.#streams.set(end.id, end);
      end.connect({ ...offer, streamId: ids[index] ?? NO_STREAM });
      if (this.gone) end.fail(this.gone);
    }
    try {
      await onStream(...(ends.map((end) => new Stream(end)) as [Stream]));
    } catch (thrown) {
      const error = asError(thrown);
      // A handler that only lets its stream's own failure through has done nothing wrong.
      const ownFailure = thrown instanceof TensorwireError && ends.some((end) => end.over);
      for (const end of ends) end.abort(error);
      this.report(
        'a stream failed with',
        ownFailure ? error : fault('its handler failed', thrown, RpcCode.EINTERNAL),
      );
    }
    for (const end of ends) if (!end.outlivesHandler) end.finish(true);
  }
}
