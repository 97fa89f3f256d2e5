import { performance } from 'node:perf_hooks';
import { ignore } from '../../core/abort.js';
import { checkFunction, checkInteger } from '../../core/checks.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { checkChecksum, checksumOf, type CallMeta } from '../../protocol/meta.js';
import type { ReplyOptions, ServerConnection, Session } from '../../protocol/server.js';
import { refusalOf } from '../../protocol/status.js';
import type { MessageStream } from '../../protocol/stream/message-stream.js';
import { checkStreamOptions } from '../../protocol/stream/options.js';
import { contentTypeOf } from '../../schema/content-type.js';
import type { AnsweredRequest, Packed } from '../../schema/payload/raw.js';
import { isStreaming } from '../../schema/service.js';
import type { Client } from '../../transport/admission.js';
import { SERVER_END, SERVER_START, type CallEvent } from '../diagnostics.js';
import { bequeath, type Inheritance } from '../inherited.js';
import { userFieldMap } from '../message-options.js';
import { Stream } from '../stream.js';
import { Authentication, identify, isThenable } from './authentication.js';
import { fault, handlerError, isFault, isUnexpected, replyError } from './faults.js';
import { ArrivingCall } from './incoming-call.js';
import type { ServerLoad } from './load.js';
import { checkReply, compressTypeFor, packReply } from './pack-reply.js';
import { ServedStream } from './served-stream.js';
import { ServerCall, type ServerReply } from './server-call.js';
import type { ServedMethod, Services } from './services.js';

type StreamHandler = NonNullable<ServerReply['onStream']>;
/** Why a call got no reply of its handler's, if it did not. */
type Failure = TensorwireError | undefined;

/** A call whose handler is running. */
interface Run {
  readonly arrived: ArrivingCall;
  readonly method: ServedMethod;
  readonly call: ServerCall;
  /** What its reply answers, unless the requests are a stream. */
  readonly request: AnsweredRequest | undefined;
  readonly stream: ServedStream | undefined;
  readonly inheritance: Inheritance | undefined;
  event: CallEvent | undefined;
}

/** A handler that only lets its stream's own failure through has done nothing wrong. */
function failureOf({ call, stream }: Run, thrown: unknown): TensorwireError {
  const error = stream?.fault ?? handlerError(thrown, call.abandonedWith);
  return isFault(error) ? error : (call.cancelled ?? error);
}

function unsent(reply: Packed | undefined, thrown: unknown): Failure {
  reply?.attachment.dispose();
  return replyError(thrown);
}

/** One connection's client: whether it has been authenticated, and its calls from their arrival until their reply. */
export class ClientSession implements Session {
  readonly peer: string;
  readonly transport: Client['transport'];
  ended = false;
  refused = false;
  readonly #client: Client;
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
    identifiesEachCall: boolean,
    onClosed: () => void,
  ) {
    this.peer = client.peer;
    this.transport = client.transport;
    this.#connection = connection;
    this.#services = services;
    this.#load = load;
    this.#authentication = new Authentication(
      identifiesEachCall ? undefined : load.settings.authenticate,
      client,
    );
    this.#client = client;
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

  identify(credential: Uint8Array): Promise<unknown> {
    return identify(this.#load.settings.authenticate, credential, this.#client);
  }

  /** Gives the number that it has answered with. */
  refuse(meta: CallMeta, reason: TensorwireError, stream?: ServedStream): number {
    const error = isUnexpected(reason)
      ? fault('reading it failed', reason.cause, reason.rpcCode ?? RpcCode.EREQUEST)
      : reason;
    const refusal = refusalOf(error);
    if (!stream?.refuse(refusal)) this.#connection.refuse(meta, refusal);
    this.#report('refused a call from', error, refusal.rpcCode);
    return refusal.rpcCode;
  }

  begin(meta: CallMeta, streamCount: number, late: boolean): ArrivingCall {
    const call = new ArrivingCall(meta, streamCount, this.#load, this.#onArrived);
    try {
      this.#authentication.present(meta.authenticationData);
      if (this.#authentication.state === 'refused') throw this.#authentication.refusal;
      if (late && !this.#services.isOpen(meta.request))
        throw new TensorwireError('CLOSED', 'the server is stopping', { rpcCode: RpcCode.ELOGOFF });
      call.method = this.#services.find(meta.request);
      if (isStreaming(call.method)) this.#connection.checkStreams(meta, call.method);
    } catch (thrown) {
      call.error = asError(thrown);
    }
    return call;
  }

  onReplyLost(meta: CallMeta, error: TensorwireError): void {
    this.refuse(meta, replyError(error));
  }

  onClientGone(): void {
    this.ended = true;
    for (const call of this.#running) call.abort();
  }

  onClosed(error: TensorwireError | undefined): void {
    this.#onClosed();
    // A client that closes in order, without waiting for its replies, has only left.
    if (error && error.rpcCode !== RpcCode.EPIPE) this.#report('closed the connection from', error);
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
    const { meta, method } = call;
    if (this.#authentication.state === 'refused') {
      call.abandon();
      if (!this.refused) this.refuse(meta, this.#authentication.refusal);
      this.refused = true;
      return;
    }
    try {
      // Other calls may have begun while this one was arriving, or was held.
      this.#run(call, call.admitted());
    } catch (thrown) {
      call.abandon();
      const rpcCode = this.refuse(meta, asError(thrown));
      method?.stats.failed(meta.protocol, rpcCode);
    }
  }

  /** Answers the call, now or when its handler is done. */
  #run(arrived: ArrivingCall, method: ServedMethod): void {
    const { meta } = arrived;
    const payload = arrived.take();
    const call = (arrived.running = new ServerCall(payload, meta, arrived.streamCount, this));
    const request = method.requestStream ? undefined : (payload as AnsweredRequest);
    const stream = isStreaming(method)
      ? new ServedStream(call, method, meta, request, this.#load, () =>
          this.#connection.openCallStream(meta, method, arrived),
        )
      : undefined;
    const run: Run = {
      arrived,
      method,
      call,
      request,
      stream,
      inheritance: bequeath(call, meta.userFields),
      event: undefined,
    };
    if (meta.request && (SERVER_START.hasSubscribers || SERVER_END.hasSubscribers))
      SERVER_START.publish((run.event = { ...meta.request, peer: this.peer }));
    this.#load.running++;
    method.stats.running++;
    let outcome: Failure | Promise<Failure>;
    try {
      const result = run.inheritance ? run.inheritance.run(() => this.#invoke(run, 0)) : this.#invoke(run, 0);
      outcome = isThenable(result)
        ? Promise.resolve(result).then(
            (reply) => this.#reply(run, reply),
            (thrown: unknown) => failureOf(run, thrown),
          )
        : this.#reply(run, result);
    } catch (thrown) {
      outcome = failureOf(run, thrown);
    }
    if (!(outcome instanceof Promise)) {
      this.#finish(run, outcome);
      return;
    }
    this.#running.add(call);
    void outcome.then((error) => {
      this.#running.delete(call);
      this.#finish(run, error);
      this.#connection.onSessionChanged();
    });
  }

  #invoke(run: Run, index: number): ServerReply | Promise<ServerReply> {
    const { method, call, stream } = run;
    const interceptor = method.open ? undefined : this.#load.settings.interceptors[index];
    if (interceptor) return interceptor(call, async () => this.#invoke(run, index + 1));
    return stream ? stream.handle() : (method.handle(call as ServerCall<never>) as ServerReply);
  }

  /** Gives the reason, having sent nothing, if the reply cannot be sent. */
  #reply({ arrived, method, call, request, stream }: Run, reply: ServerReply): Failure | Promise<Failure> {
    if (stream)
      return stream.reply(reply).then(ignore, (thrown: unknown) => stream.fault ?? replyError(thrown));
    if (call.cancelled) return call.cancelled;
    const { meta, streamCount } = arrived;
    let packed: Packed | undefined;
    try {
      const { contentType, checksum, onStream, httpStatus } = checkReply(reply);
      const options: ReplyOptions = {
        compressType: compressTypeFor(reply, meta),
        contentType: contentType === undefined ? meta.contentType : contentTypeOf(contentType),
        checksum: checksum === undefined ? checksumOf(meta) : checkChecksum(checksum),
        userFields: userFieldMap(reply.userFields),
        streams: streamCount > 0 && onStream ? this.#acceptance(onStream, reply) : undefined,
        form: method.response.form,
        httpStatus: httpStatus === undefined ? undefined : checkInteger('httpStatus', httpStatus, 200, 599),
      };
      const body = (packed = packReply(method, reply, options.contentType, request));
      return this.#connection
        .reply(meta, body, options)
        ?.then(ignore, (thrown: unknown) => unsent(packed, thrown));
    } catch (thrown) {
      return unsent(packed, thrown);
    }
  }

  /** Never throws. */
  #finish({ arrived, method, call, stream, inheritance, event }: Run, error: Failure): void {
    const { meta } = arrived;
    this.#load.running--;
    method.stats.running--;
    arrived.memory.release();
    arrived.running = undefined;
    inheritance?.end();
    if (error) method.stats.failed(meta.protocol, this.refuse(meta, error, stream), call.startedAt);
    else method.stats.succeeded(meta.protocol, call.startedAt);
    try {
      stream?.close();
      call.finish();
    } catch (thrown) {
      this.#load.settings.report(asError(thrown));
    }
    if (event)
      SERVER_END.publish(Object.assign(event, { durationMs: performance.now() - call.startedAt, error }));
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
