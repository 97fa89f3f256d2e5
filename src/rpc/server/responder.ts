import { checkFunction, invalid } from '../../core/checks.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { compressTypeOf } from '../../protocol/compression.js';
import { checkChecksum, checksumOf, type CallMeta } from '../../protocol/meta.js';
import type { ReplyOptions, ServerConnection } from '../../protocol/server.js';
import type { MessageStream } from '../../protocol/stream/message-stream.js';
import { checkStreamOptions } from '../../protocol/stream/options.js';
import { contentTypeOf } from '../../schema/content-type.js';
import type { AnsweredRequest, Payload } from '../../schema/payload/raw.js';
import { userFieldMap } from '../message-options.js';
import { Stream } from '../stream.js';
import type { CallMemory } from './call-memory.js';
import { fault, isUnexpected } from './faults.js';
import type { ServerSettings } from './options.js';
import type { ServerReply } from './server-call.js';
import type { ServedMethod } from './services.js';

/** A call that has been read whole. */
export interface Arrival {
  readonly meta: CallMeta;
  readonly method: ServedMethod;
  readonly payload: Partial<Payload<unknown>>;
  readonly streamCount: number;
  readonly memory: CallMemory;
}

type StreamHandler = NonNullable<ServerReply['onStream']>;

/** Turns what handlers return or throw into the replies of one connection, and runs the streams that those accept. */
export class Responder {
  readonly #connection: ServerConnection;
  readonly #settings: ServerSettings;
  readonly #peer: string;

  constructor(connection: ServerConnection, settings: ServerSettings, peer: string) {
    this.#connection = connection;
    this.#settings = settings;
    this.#peer = peer;
  }

  /** Throws or rejects, having sent nothing, if the reply cannot be sent. */
  reply(
    { meta, method, payload, streamCount }: Arrival,
    reply: ServerReply | undefined,
  ): Promise<void> | undefined {
    if (typeof reply !== 'object' || (reply as unknown) === null || !('message' in reply))
      throw invalid('reply', reply, 'a handler must return { message }');
    const { compression, contentType, checksum, onStream } = reply;
    const options: ReplyOptions = {
      compressType: compression === undefined ? meta.compressType : compressTypeOf(compression),
      contentType: contentType === undefined ? meta.contentType : contentTypeOf(contentType),
      checksum: checksum === undefined ? checksumOf(meta) : checkChecksum(checksum),
      userFields: userFieldMap(reply.userFields),
      streams: streamCount > 0 && onStream ? this.#acceptance(onStream, reply) : undefined,
    };
    const { message, attachment, messageTail } =
      (options.contentType === 0 ? reply.prepacked?.share(reply.message) : undefined) ??
      method.response.packShared(
        reply.message as never,
        reply,
        options.contentType,
        payload as AnsweredRequest,
      );
    const packed = { message, attachment, messageTail, shares: method.shares };
    try {
      return this.#connection.reply(meta, packed, options)?.catch((thrown: unknown) => {
        attachment.dispose();
        throw thrown;
      });
    } catch (thrown) {
      attachment.dispose();
      throw thrown;
    }
  }

  refuse(meta: CallMeta, reason: TensorwireError, method?: ServedMethod): void {
    const error = isUnexpected(reason)
      ? fault('reading it failed', reason.cause, reason.rpcCode ?? RpcCode.EREQUEST)
      : reason;
    const { rpcCode = RpcCode.EREQUEST, errorText = error.message } = error;
    this.#connection.refuse(meta, rpcCode, errorText, error.userFields);
    if (method) method.stats.errors++;
    this.report('refused a call from', error, rpcCode);
  }

  report(action: string, error: TensorwireError, rpcCode = error.rpcCode): void {
    this.#settings.report(inContext(`${action} ${this.#peer}`, error, { endpoint: this.#peer, rpcCode }));
  }

  #acceptance(onStream: StreamHandler, { streamOptions = {} }: ServerReply): ReplyOptions['streams'] {
    checkFunction('onStream', onStream);
    const settings = checkStreamOptions(streamOptions, this.#settings.maxBodySize);
    return { settings, onOpen: (ends) => void this.#serveStreams(ends, onStream) };
  }

  async #serveStreams(ends: readonly MessageStream[], onStream: StreamHandler): Promise<void> {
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
