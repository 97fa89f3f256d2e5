import { performance } from 'node:perf_hooks';
import { ignore } from '../../core/abort.js';
import { checkFunction, invalid } from '../../core/checks.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { compressTypeOf } from '../../protocol/compression.js';
import { checkChecksum, checksumOf, type CallMeta } from '../../protocol/meta.js';
import type { ReplyOptions, ServerConnection, Session } from '../../protocol/server.js';
import type { MessageStream } from '../../protocol/stream/message-stream.js';
import { checkStreamOptions } from '../../protocol/stream/options.js';
import { contentTypeOf } from '../../schema/content-type.js';
import type { AnsweredRequest, Packed, Payload } from '../../schema/payload/raw.js';
import { payloadOf } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import { SERVER_END, SERVER_START, type CallEvent } from '../diagnostics.js';
import { userFieldMap } from '../message-options.js';
import { Stream } from '../stream.js';
import { Authentication, isThenable } from './authentication.js';
import { fault, handlerError, isUnexpected, replyError } from './faults.js';
import { ArrivingCall } from './incoming-call.js';
import type { ServerLoad } from './load.js';
import { ServerCall, type ServerReply } from './server-call.js';
import type { ServedMethod, Services } from './services.js';

type StreamHandler = NonNullable<ServerReply['onStream']>;
/** Why a call got no reply of its handler's, if it did not. */
type Failure = TensorwireError | undefined;

function unsent(reply: Packed | undefined, thrown: unknown): Failure {
  reply?.attachment.dispose();
  return replyError(thrown);
}

/** One connection's client: whether it has been authenticated, and its calls from their arrival until their reply. */
export class ClientSession implements Session {
  readonly peer: string;
  ended = false;
  refused = false;
  readonly #connection: ServerConnection;
  readonly #services: Services;
  readonly #load: ServerLoad;
  readonly #authentication: Authentication;
  readonly #onClosed: () => void;
  /** Calls whose handlers have yet to finish. */
  readonly #running = new Set<ServerCall>();
  /** Calls that were read while the credential was being checked. */
  #held: ArrivingCall[] = [];

  constructor(
    client: Client,
    connection: ServerConnection,
    services: Services,
    load: ServerLoad,
    onClosed: () => void,
  ) {
    this.peer = client.peer;
    this.#connection = connection;
    this.#services = services;
    this.#load = load;
    this.#authentication = new Authentication(load.settings.authenticate, client);
    this.#onClosed = onClosed;
  }

  get identity(): unknown {
    return this.#authentication.identity;
  }

  get authenticated(): boolean {
    return this.#authentication.state === 'open';
  }

  get paused(): boolean {
    return this.#held.length > 0;
  }

  get busy(): boolean {
    return this.#running.size > 0 || this.paused;
  }

  begin(meta: CallMeta, streamCount: number, late: boolean): ArrivingCall {
    const call = new ArrivingCall(meta, streamCount, this.#load, this.#onArrived);
    try {
      this.#authentication.present(meta.authenticationData);
      if (this.#authentication.state === 'refused') throw this.#authentication.refusal;
      if (late) throw new TensorwireError('CLOSED', 'the server is stopping', { rpcCode: RpcCode.ELOGOFF });
      call.method = this.#services.find(meta.request);
    } catch (thrown) {
      call.error = asError(thrown);
    }
    return call;
  }

  onReplyLost(meta: CallMeta, error: TensorwireError): void {
    this.#refuse(meta, replyError(error));
  }

  onClientGone(): void {
    this.ended = true;
    for (const call of this.#running) call.abort();
  }

  onClosed(error: TensorwireError | undefined): void {
    this.#onClosed();
    if (error) this.#report('closed the connection from', error);
  }

  /** Nothing is run or told, not even that a method is unknown, until the client has been authenticated. */
  readonly #onArrived = (call: ArrivingCall): void => {
    if (this.#authentication.state !== 'deciding' && !this.paused) this.#answer(call);
    else if (this.#held.push(call) === 1)
      void this.#authentication.decided?.then(() => {
        for (const held of this.#held) this.#answer(held);
        this.#held = [];
        this.#connection.onSessionChanged();
      });
  };

  #answer(call: ArrivingCall): void {
    const { meta, method, filling } = call;
    if (this.#authentication.state === 'refused') {
      call.abandon();
      if (!this.refused) this.#refuse(meta, this.#authentication.refusal);
      this.refused = true;
      return;
    }
    try {
      if (call.error || !method || !filling) throw call.error as TensorwireError;
      // Other calls may have begun while this one was arriving, or was held.
      this.#load.checkCalls(method);
      this.#run(call, method, payloadOf(method.request, filling.take()));
      filling.abandon();
    } catch (thrown) {
      call.abandon();
      this.#refuse(meta, asError(thrown), method);
    }
  }

  /** Answers the call, now or when its handler is done. */
  #run(arrived: ArrivingCall, method: ServedMethod, payload: Partial<Payload<unknown>>): void {
    const { meta } = arrived;
    const call = new ServerCall(payload, meta, arrived.streamCount, this);
    let event: CallEvent | undefined;
    if (meta.request && (SERVER_START.hasSubscribers || SERVER_END.hasSubscribers))
      SERVER_START.publish((event = { ...meta.request, peer: this.peer }));
    this.#load.running++;
    method.stats.running++;
    let outcome: Failure | Promise<Failure>;
    try {
      const result = this.#invoke(method, call, 0);
      outcome = isThenable(result)
        ? Promise.resolve(result).then(
            (reply) => this.#reply(arrived, method, payload, reply),
            (thrown: unknown) => handlerError(thrown, call.abandoned),
          )
        : this.#reply(arrived, method, payload, result);
    } catch (thrown) {
      outcome = handlerError(thrown, false);
    }
    if (!(outcome instanceof Promise)) {
      this.#finish(arrived, method, call, event, outcome);
      return;
    }
    this.#running.add(call);
    void outcome.then((error) => {
      this.#running.delete(call);
      this.#finish(arrived, method, call, event, error);
      this.#connection.onSessionChanged();
    });
  }

  #invoke(method: ServedMethod, call: ServerCall, index: number): ServerReply | Promise<ServerReply> {
    const interceptor = this.#load.settings.interceptors[index];
    return interceptor
      ? interceptor(call, async () => this.#invoke(method, call, index + 1))
      : method.handle(call as ServerCall<never>);
  }

  /** Gives the reason, having sent nothing, if the reply cannot be sent. */
  #reply(
    { meta, streamCount }: ArrivingCall,
    method: ServedMethod,
    request: Partial<Payload<unknown>>,
    reply: ServerReply | undefined,
  ): Failure | Promise<Failure> {
    let packed: Packed | undefined;
    try {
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
      packed =
        (options.contentType === 0 ? reply.prepacked?.share(reply.message) : undefined) ??
        method.response.packShared(
          reply.message as never,
          reply,
          options.contentType,
          request as AnsweredRequest,
        );
      const { message, attachment, messageTail } = packed;
      const body = { message, attachment, messageTail, shares: method.shares };
      return this.#connection
        .reply(meta, body, options)
        ?.then(ignore, (thrown: unknown) => unsent(packed, thrown));
    } catch (thrown) {
      return unsent(packed, thrown);
    }
  }

  /** Never throws. */
  #finish(
    { meta, memory }: ArrivingCall,
    method: ServedMethod,
    call: ServerCall,
    event: CallEvent | undefined,
    error: Failure,
  ): void {
    this.#load.running--;
    method.stats.running--;
    memory.release();
    if (error) this.#refuse(meta, error, method);
    else method.stats.succeeded(call.startedAt);
    try {
      call.finish();
    } catch (thrown) {
      this.#load.settings.report(asError(thrown));
    }
    if (event)
      SERVER_END.publish(Object.assign(event, { durationMs: performance.now() - call.startedAt, error }));
  }

  #refuse(meta: CallMeta, reason: TensorwireError, method?: ServedMethod): void {
    const error = isUnexpected(reason)
      ? fault('reading it failed', reason.cause, reason.rpcCode ?? RpcCode.EREQUEST)
      : reason;
    const { rpcCode = RpcCode.EREQUEST, errorText = error.message } = error;
    this.#connection.refuse(meta, rpcCode, errorText, error.userFields);
    if (method) method.stats.errors++;
    this.#report('refused a call from', error, rpcCode);
  }

  #report(action: string, error: TensorwireError, rpcCode = error.rpcCode): void {
    this.#load.settings.report(inContext(`${action} ${this.peer}`, error, { endpoint: this.peer, rpcCode }));
  }

  #acceptance(onStream: StreamHandler, { streamOptions = {} }: ServerReply): ReplyOptions['streams'] {
    checkFunction('onStream', onStream);
    const settings = checkStreamOptions(streamOptions, this.#load.settings.maxBodySize);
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
      this.#report(
        'a stream failed with',
        ownFailure ? error : fault('its handler failed', thrown, RpcCode.EINTERNAL),
      );
    }
    for (const end of ends) if (!end.outlivesHandler) end.finish(true);
  }
}
