import { IOBuf } from '../../core/buffer/iobuf.js';
import { invalid } from '../../core/checks.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import type { ServerStream } from '../../protocol/call-stream.js';
import { COMPRESSIONS } from '../../protocol/compression.js';
import type { CallMeta } from '../../protocol/meta.js';
import { CALL_ENDED, cancelledError, type Refusal } from '../../protocol/status.js';
import type { AnsweredRequest } from '../../schema/payload/raw.js';
import { userFieldMap } from '../message-options.js';
import { replyError } from './faults.js';
import { ArrivingRequest } from './incoming-call.js';
import type { ServerLoad } from './load.js';
import { checkReply, compressTypeFor, packReply } from './pack-reply.js';
import type { ServerCall, ServerReply, StreamedRequest } from './server-call.js';
import type { ServedMethod } from './services.js';

function iteratorOf(replies: unknown): AsyncIterator<unknown, unknown> | Iterator<unknown, unknown> {
  const given = Object(replies) as AsyncIterable<unknown> | Iterable<unknown>;
  if (Symbol.asyncIterator in given) return given[Symbol.asyncIterator]();
  if (Symbol.iterator in given) return given[Symbol.iterator]();
  throw invalid('reply', replies, 'the replies are a stream, so a handler must yield each { message }');
}

/** The messages of one call to a method that is declared with `stream`. */
export class ServedStream {
  /** Why a request could not be read or a reply could not be sent. The call fails with it, whatever its handler does. */
  fault: TensorwireError | undefined;
  readonly #call: ServerCall;
  readonly #method: ServedMethod;
  readonly #meta: CallMeta;
  readonly #request: AnsweredRequest | undefined;
  readonly #load: ServerLoad;
  readonly #open: () => ServerStream;
  /** Opened only once the interceptors have let the call through, so that their refusals can be retried. */
  #stream: ServerStream | undefined;
  /** The request that the handler has, whose memory is charged until it asks for the next. */
  #current: ArrivingRequest | undefined;
  #closed = false;

  constructor(
    call: ServerCall,
    method: ServedMethod,
    meta: CallMeta,
    request: AnsweredRequest | undefined,
    load: ServerLoad,
    open: () => ServerStream,
  ) {
    this.#call = call;
    this.#method = method;
    this.#meta = meta;
    this.#request = request;
    this.#load = load;
    this.#open = open;
    if (method.requestStream) call.streamed = this.#requests();
  }

  /** Runs the handler, and sends its stream of replies if it has one. */
  async handle(): Promise<ServerReply> {
    this.#guard(() => this.#opened());
    const result = await this.#method.handle(this.#call as ServerCall<never>);
    if (!this.#method.responseStream) return result as ServerReply;
    const replies = iteratorOf(result);
    for (;;) {
      const step = await replies.next();
      if (step.done)
        return {
          message: undefined,
          userFields: (step.value as Partial<ServerReply> | undefined)?.userFields,
        };
      try {
        await this.#write(step.value);
      } catch (thrown) {
        await replies.return?.();
        throw thrown;
      }
    }
  }

  /** Ends the call in order. */
  async reply(reply: ServerReply): Promise<void> {
    const userFields = userFieldMap(checkReply(reply).userFields);
    if (reply.message !== undefined || !this.#method.responseStream) await this.#write(reply);
    this.#guard(() => {
      this.#opened().finish(userFields);
    });
  }

  /** False if the call has to be refused as any other is. */
  refuse(refusal: Refusal): boolean {
    this.#stream?.finish(undefined, refusal);
    return this.#stream !== undefined;
  }

  close(): void {
    this.#closed = true;
    this.#current?.abandon();
    this.#current = undefined;
  }

  #opened(): ServerStream {
    const failure = (this.fault ??= this.#call.cancelled);
    if (failure) throw failure;
    return (this.#stream ??= this.#open());
  }

  #guard<T>(action: () => T): T {
    try {
      return action();
    } catch (thrown) {
      throw this.#failedToSend(thrown);
    }
  }

  #failedToSend(thrown: unknown): TensorwireError {
    return (this.fault ??=
      thrown === CALL_ENDED ? (this.#call.cancelled ?? cancelledError()) : replyError(thrown));
  }

  async #write(item: unknown): Promise<void> {
    try {
      const [stream, reply] = [this.#opened(), checkReply(item, 'give')];
      const compressType = compressTypeFor(reply, this.#meta);
      const writing = stream.write(
        packReply(this.#method, reply, stream.contentType, this.#request),
        compressType,
      );
      await writing.finally(this.#call.onReplyTaken.bind(this.#call));
    } catch (thrown) {
      throw this.#failedToSend(thrown);
    }
  }

  async *#requests(): AsyncGenerator<StreamedRequest> {
    while (!this.#closed) {
      this.#current?.abandon();
      const request = (this.#current = new ArrivingRequest(this.#meta, this.#load, this.#method));
      let compressType: number | undefined;
      try {
        compressType = await this.#opened().read(request);
        if (compressType !== undefined) request.settle();
      } catch (thrown) {
        request.abandon();
        // A reader that outlives its handler has nobody to throw to.
        if (thrown === CALL_ENDED && !this.#call.cancelled) return;
        throw (this.fault ??= this.#call.cancelled ?? asError(thrown));
      }
      if (compressType === undefined || this.#current !== request) break;
      const { message, attachment = new IOBuf(), tensors = new Map<never, never>() } = request.take();
      yield { message, attachment, tensors, compression: COMPRESSIONS[compressType] ?? 'none' };
    }
    this.#current?.abandon();
  }
}
