import type { Sink } from '../../core/buffer/sink.js';
import { invalid } from '../../core/checks.js';
import { IdTable } from '../../core/collections.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { isStreaming } from '../../schema/service.js';
import { addressText } from '../../transport/address.js';
import { connectLink, type Destination } from '../../transport/connect.js';
import type { TransportName } from '../../transport/link.js';
import {
  closedError,
  ranOutOfTime,
  type ClientConnection,
  type ClientProtocol,
  type ClientSettings,
  type ConnectionOwner,
} from '../client.js';
import { DEFAULT_BODY_SIZE } from '../limits.js';
import { replyError, type ReplyReceiver } from '../reply-receiver.js';
import { seal } from '../seal.js';
import { remoteError } from '../status.js';
import { checkStreamOptions } from '../stream/options.js';
import { Connection, type Role } from './connection.js';
import { RequestFrame } from './exchange.js';
import { ReplyReader, type ReplyListener } from './reply-reader.js';
import { Handshake } from './stream/handshake.js';
import { idsIn } from './stream/stream-end.js';
import { StreamingClientCall } from './stream/streaming-call.js';
import { StreamTable } from './stream/table.js';
import { HEADER_SIZE } from './wire/frame-head.js';
import { metaFor, refusalIn, type RpcMeta } from './wire/meta.js';
import type { StreamMeta } from './wire/stream-meta.js';

/** No server is likely to have a limit below this. */
const LEAST_BODY_LIMIT = 64 * 1024;
const NO_STREAMS = Object.freeze([]);

/** The client's half of one connection: many exchanges at once, matched to replies by id, and their streams. */
class BaiduStdClient implements ClientConnection, Role, ReplyListener {
  readonly connection: Connection;
  usable = true;
  readonly #settings: ClientSettings;
  readonly #endpoint: string;
  readonly #owner: ConnectionOwner;
  readonly #connecting = new AbortController();
  readonly #exchanges = new IdTable<RequestFrame>();
  readonly #replies = new ReplyReader(this);
  /** For each exchange that opens streams, the reader of its wrapped reply. */
  readonly #wrapped = new Map<RequestFrame, ReplyReader>();
  readonly #streams: StreamTable;
  /** By id, the end in the stream of each call that nobody waits for, since its late reply still frees lent pages. */
  readonly #abandoned = new Map<number, number>();
  #busy = false;
  /** The largest frame that the server has answered. */
  #largestAnswered = 0;
  /** The last reply, if that refused our credential: it explains the close that follows. */
  #refusal: TensorwireError | undefined;

  /** Starts connecting. */
  constructor(destination: Destination, settings: ClientSettings, owner: ConnectionOwner) {
    this.#settings = settings;
    this.#endpoint = addressText(destination.address);
    this.#owner = owner;
    this.connection = new Connection(this, settings);
    this.#streams = new StreamTable(this.connection, this.#checkIdle.bind(this));
    this.#connect(destination).catch((thrown: unknown) => {
      this.connection.close(asError(thrown));
    });
  }

  get transport(): TransportName | undefined {
    return this.connection.link?.transport;
  }

  get sentBytes(): number {
    return this.connection.queue.written;
  }

  get receivedBytes(): number {
    return this.connection.reader.received;
  }

  get queuedBytes(): number {
    return this.connection.queue.bytes;
  }

  start(exchange: RequestFrame): void {
    exchange.carrier = this;
    exchange.receivedBefore = this.receivedBytes;
    this.#exchanges.add(exchange);
    this.#busy = true;
    if (exchange.meta.streamSettings) this.#offerStreams(exchange);
    this.connection.keepAlive(true);
    this.connection.send(exchange, this.#exchanges.size === 1);
  }

  /** Stops waiting for a reply. False if the exchange had ended already. */
  abandon(exchange: RequestFrame, error: TensorwireError | undefined, answered = false): boolean {
    if (!this.#exchanges.delete(exchange.id)) return false;
    // Once a call has settled, nothing more may be written to its destination.
    if (this.#replies.forget(exchange)) this.connection.reader.attachment.discard();
    if (this.#wrapped.get(exchange)?.forget(exchange)) exchange.handshake?.discardReply();
    this.#wrapped.delete(exchange);
    const owed = !this.connection.queue.withdraw(exchange) && !answered;
    if (owed && this.#settings.lendPages) this.#abandoned.set(exchange.id, exchange.end);
    // Once a call has ended its caller may change its memory, and the server must not get a mixture.
    if (!this.connection.queue.copyUnwritten(exchange))
      this.connection.cut(exchange.end - exchange.size, error ?? closedError());
    if (!this.connection.link && this.#exchanges.size === 0) this.usable = false;
    // A pooled connection is for one call at a time, and this one's reply may yet come.
    if (owed && this.#settings.connectionType !== 'single') this.usable = false;
    if (error && ranOutOfTime(error) && this.connection.reader.received === exchange.receivedBefore) {
      // A middlebox may have forgotten the connection. Or the server is slow, so the other calls on it carry on.
      this.usable = false;
      this.#owner.onSilent();
    }
    exchange.handshake?.abandon(error ?? closedError(), owed);
    this.#checkIdle();
    return true;
  }

  fail(exchange: RequestFrame, error: TensorwireError, answered = false): void {
    if (this.abandon(exchange, error, answered)) exchange.call.onFailure(exchange, error);
  }

  close(): void {
    this.connection.close();
  }

  retire(): void {
    this.usable = false;
    this.#checkIdle();
  }

  /** Our ids are small, so one that loses precision here matches no exchange. */
  exchangeFor(meta: RpcMeta): RequestFrame | undefined {
    return this.#exchanges.get(Number(meta.correlationId));
  }

  onReply(
    exchange: RequestFrame | undefined,
    meta: RpcMeta,
    receiver: ReplyReceiver | undefined,
    fault: TensorwireError | undefined,
  ): void {
    this.#onServerRead(exchange?.end ?? this.#abandoned.get(Number(meta.correlationId)) ?? 0);
    if (exchange && exchange.size > this.#largestAnswered) this.#largestAnswered = exchange.size;
    const refusal = refusalIn(meta);
    let error = refusal ? remoteError(refusal) : fault && replyError(fault);
    this.#refusal = error?.remote && error.rpcCode === RpcCode.ERPCAUTH ? error : undefined;
    if (exchange && (receiver || isStreaming(exchange.call.method)) && !error) {
      try {
        const streams = exchange.handshake?.connect(meta.streamSettings) ?? NO_STREAMS;
        this.#exchanges.delete(exchange.id);
        if (exchange.handshake) this.#wrapped.delete(exchange);
        // Only a server that guesses ids can answer a request that is still waiting to be sent.
        this.connection.queue.withdraw(exchange);
        const { call } = exchange;
        const [first] = streams;
        if (receiver) call.onReply(exchange, receiver.take(), meta, streams);
        else if (first)
          call.onOpened(
            exchange,
            new StreamingClientCall(first, exchange.meta.contentType, call.method.request.form),
          );
        this.#checkIdle();
        return;
      } catch (thrown) {
        error = asError(thrown);
      }
    }
    if (meta.streamSettings) for (const id of idsIn(meta.streamSettings)) this.#streams.reset(id);
    if (exchange && error) this.#onError(exchange, error);
  }

  takesMessageTail(meta: RpcMeta): boolean {
    return this.#replies.takesMessageTail(meta);
  }

  openRpc(meta: RpcMeta, message: Uint8Array, messageTail?: number): Sink | undefined {
    return this.#replies.openRpc(meta, message, messageTail);
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    this.#replies.closeRpc(meta, fault);
  }

  openStream(meta: StreamMeta, size: number): Sink | undefined {
    return this.#streams.openStream(meta, size);
  }

  closeStream(meta: StreamMeta, fault: TensorwireError | undefined): void {
    this.#streams.closeStream(meta, fault);
  }

  /** The calls that were written whole still get their replies. The server never sees the rest. */
  onCut(position: number, error: TensorwireError): void {
    this.usable = false;
    for (const exchange of this.#exchanges.values()) {
      if (exchange.end > 0 && exchange.end <= position) continue;
      exchange.end = 0;
      this.fail(exchange, error, true);
    }
    this.#streams.failAll(error);
    this.#checkIdle();
  }

  /** A call that crossed the server's close can be sent again, if it turns out not to have arrived. */
  onEnd(): void {
    const error = new TensorwireError('CONNECTION', 'the server closed the connection', {
      rpcCode: RpcCode.EEOF,
    });
    this.usable = false;
    if (this.#exchanges.size > 0) this.connection.closeOnceSettled(error);
    else this.connection.close(error);
  }

  onFlushed(): void {
    this.#checkIdle();
  }

  onClosed(failure: TensorwireError | undefined): void {
    const error = failure && (this.#refusal ?? failure);
    this.usable = false;
    this.#connecting.abort();
    this.#owner.onClosed(this);
    // Servers close idle connections as a matter of course.
    if (error && this.#exchanges.size > 0 && (error.code === 'CONNECTION' || error.code === 'TIMEOUT'))
      this.#owner.onDown(error);
    const reason = error ?? closedError();
    for (const exchange of this.#exchanges.values())
      this.fail(exchange, this.#withSizeHint(reason, exchange), true);
    this.#streams.failAll(reason);
    this.#owner.onDrained();
  }

  /** A server reads in order, so a reply shows that it has read all up to the end of that call. */
  #onServerRead(end: number): void {
    this.connection.link?.onPeerRead(end);
    if (this.#abandoned.size === 0) return;
    for (const [id, itsEnd] of this.#abandoned) {
      if (itsEnd > end) break;
      this.#abandoned.delete(id);
    }
  }

  /** brpc's only answer to a frame over its limit is to close, which on its own explains nothing. */
  #withSizeHint(error: TensorwireError, exchange: RequestFrame): TensorwireError {
    const size = exchange.size - HEADER_SIZE;
    const suspect =
      size > LEAST_BODY_LIMIT && exchange.size > this.#largestAnswered && exchange.mayHaveArrived;
    if (error.code !== 'CONNECTION' || !suspect) return error;
    exchange.oversized = size > DEFAULT_BODY_SIZE;
    const limit = `the server's own limit (brpc's max_body_size, ${DEFAULT_BODY_SIZE} unless it was changed)`;
    return inContext(`the body of ${size} bytes may be over ${limit}`, error);
  }

  async #connect(destination: Destination): Promise<void> {
    const credential = this.#settings.credential && (await this.#settings.credential());
    this.#connecting.signal.throwIfAborted();
    const link = await connectLink(destination, this.#settings, this.#connecting.signal);
    // Attaching commits the first frame at once, so the one that gets the credential is sure to be sent first.
    const first = credential && this.#exchanges.values().find(({ attachment }) => attachment?.intact ?? true);
    if (credential && first) this.connection.queue.bytes += first.addCredential(credential);
    else if (credential) this.usable = false;
    this.connection.attach(link);
  }

  #offerStreams(exchange: RequestFrame): void {
    const offer = exchange.meta.streamSettings;
    if (!offer) return;
    const settings =
      exchange.call.request.streams?.settings ?? checkStreamOptions({}, this.#settings.maxBodySize);
    const replies = new ReplyReader({
      exchangeFor: (meta) => (this.exchangeFor(meta) === exchange ? exchange : undefined),
      onReply: this.onReply.bind(this),
      connection: this.connection,
    });
    this.#wrapped.set(exchange, replies);
    exchange.handshake = new Handshake(this.#streams, offer, settings, this.#endpoint, {
      openRpc: replies.openRpc.bind(replies),
      closeRpc: replies.closeRpc.bind(replies),
      onBroken: (error) => {
        this.fail(exchange, error, true);
      },
    });
  }

  #onError(exchange: RequestFrame, error: TensorwireError): void {
    // A server that has refused a credential is about to close.
    if (this.#refusal) this.usable = false;
    if (error.remote && error.rpcCode === RpcCode.ELOGOFF) {
      this.usable = false;
      this.#owner.onDown(error);
    }
    this.fail(exchange, error, true);
  }

  /** An idle connection does not keep the process running. */
  #checkIdle(): void {
    const { connection } = this;
    const drained = connection.queue.bytes === 0;
    if (drained) this.#owner.onDrained();
    if (this.#exchanges.size > 0 || this.#streams.size > 0) return;
    if (!this.usable) connection.closeAfterFlush();
    else if (drained) connection.keepAlive(false);
    if (!this.#busy) return;
    this.#busy = false;
    if (this.usable) this.#owner.onIdle(this);
  }
}

export const baiduStdClient: ClientProtocol = {
  contentType: 0,
  multiplexes: true,
  restful: false,
  takesRdma: true,
  deliversTimeout: false,
  seal({ request, settings }, _, signalFor) {
    if (request.httpPath !== undefined) throw invalid('httpPath', request.httpPath, 'baidu_std has no paths');
    const plain = settings.compressType === 0 && settings.checksum === false;
    return plain ? request : seal(metaFor(0n, settings, 0), request, request.attachment, signalFor);
  },
  newExchange: (call, method, id, settings) => new RequestFrame(call, method, id, settings),
  connect: (destination, settings, owner) => new BaiduStdClient(destination, settings, owner),
};
