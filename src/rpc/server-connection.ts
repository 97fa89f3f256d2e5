import { asError, fieldError, inContext, TensorwireError } from '../base/errors.js';
import { NO_BYTES } from '../buffer/bytes.js';
import { Filling } from '../codec/layout.js';
import type { Link } from '../transport/link.js';
import type { Sink } from '../wire/attachment.js';
import { encodeHead } from '../wire/frame-head.js';
import { MAX_BODY_SIZE } from '../wire/limits.js';
import { newMeta, type RpcMeta } from '../wire/meta.js';
import { RpcCode } from './codes.js';
import { Connection, type ConnectionSettings, type Role } from './connection.js';
import type { Method, Reply, Services } from './services.js';

export interface ServerContext {
  readonly services: Services;
  readonly settings: ConnectionSettings;
  report(error: TensorwireError): void;
  forget(connection: ServerConnection): void;
}

// While this much waits to be written, no more requests are read: a peer that never reads holds only this.
const MAX_QUEUED_BYTES = 16 * 1024 * 1024;
const MAX_QUEUED_REPLIES = 1024;

/** The server's half of one connection. */
export class ServerConnection implements Role {
  readonly connection: Connection;
  readonly #context: ServerContext;
  readonly #peer: string;
  /** Close once the replies are out: the peer has sent its last, or the server is stopping. */
  #finishing = false;
  #ended = false;
  /** Whether the frame being read began before the server was told to stop. */
  #admitted = false;
  #method: Method | undefined;
  #filling: Filling<unknown> | undefined;

  constructor(link: Link, context: ServerContext) {
    this.#context = context;
    this.#peer = link.peer;
    this.connection = new Connection(this, context.settings);
    this.connection.attach(link);
  }

  /** Answers the request being read, refuses later ones, and closes when every reply has been written. */
  finish(): void {
    if (!this.#finishing) this.#admitted = this.connection.reader.midFrame;
    this.#finishing = true;
    this.onFlushed();
  }

  openRpc(meta: RpcMeta, message: Uint8Array): Sink {
    const method = this.#admit(meta);
    if (meta.contentType !== 0)
      throw fieldError('UNSUPPORTED', 'content_type', meta.contentType, 'it must be 0 (protobuf)', 0);
    this.#method = method;
    return (this.#filling = new Filling(method.layout, message, meta.attachmentSize, {
      warmBytes: this.connection.warmBytes,
    }));
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const filling = this.#filling;
    let rpcCode: number = RpcCode.EREQUEST;
    try {
      // As in brpc, an unknown method is reported ahead of a damaged payload.
      const method = this.#method ?? this.#admit(meta);
      if (fault) throw fault;
      if (filling === undefined) {
        throw fieldError(
          'BAD_FRAME',
          'response.error_code',
          meta.response?.errorCode,
          'a request cannot have one',
          0,
        );
      }
      rpcCode = RpcCode.EINTERNAL;
      const reply = method.handle(filling.take());
      rpcCode = RpcCode.ERESPONSE;
      this.#reply(meta, reply);
    } catch (thrown) {
      filling?.abandon();
      this.#refuse(meta, asError(thrown), rpcCode);
    }
    this.#method = this.#filling = undefined;
    this.#admitted = false;
    if (this.#backlogged) this.connection.setReading(false);
  }

  onEnd(): void {
    this.#ended = true;
    this.finish();
  }

  onFlushed(): void {
    const { queue, reader } = this.connection;
    if (this.#finishing && queue.bytes === 0 && !(this.#admitted && reader.midFrame)) this.connection.close();
    else if (!this.#ended) this.connection.setReading(!this.#backlogged);
  }

  onClosed(error: TensorwireError | undefined): void {
    this.#filling?.abandon();
    this.#context.forget(this);
    if (error) this.#report('closed the connection from', error);
  }

  get #backlogged(): boolean {
    const { queue } = this.connection;
    return queue.bytes >= MAX_QUEUED_BYTES || queue.waiting >= MAX_QUEUED_REPLIES;
  }

  #admit(meta: RpcMeta): Method {
    if (this.#finishing && !this.#admitted) {
      throw new TensorwireError('CLOSED', 'the server is stopping', { rpcCode: RpcCode.ELOGOFF });
    }
    return this.#context.services.find(meta.request);
  }

  /** A reply is compressed and checksummed as its request was. */
  #reply(request: RpcMeta, { message, attachment }: Reply): void {
    const meta = newMeta(request.correlationId);
    meta.response = { errorCode: 0 };
    meta.compressType = request.compressType;
    meta.checksumType = request.checksumType;
    meta.checksumWithAttachment = request.checksumWithAttachment;
    let head: Uint8Array;
    try {
      head = encodeHead(meta, message, attachment, this.#context.settings.maxBodySize);
    } catch (thrown) {
      attachment?.dispose();
      throw inContext("the server's reply", asError(thrown));
    }
    const onDetached = (error: TensorwireError): void => {
      this.#refuse(request, error, RpcCode.ERESPONSE);
    };
    const size = head.length + meta.attachmentSize;
    this.connection.send({
      head,
      attachment: meta.attachmentSize > 0 ? attachment : undefined,
      size,
      onDetached,
    });
  }

  #refuse(request: RpcMeta, error: TensorwireError, fallbackCode: number): void {
    const meta = newMeta(request.correlationId);
    const rpcCode = error.rpcCode ?? fallbackCode;
    meta.response = { errorCode: rpcCode, errorText: error.message };
    // The body limit is for payloads; a small one must not keep an error from being told.
    const head = encodeHead(meta, NO_BYTES, undefined, MAX_BODY_SIZE);
    this.connection.send({ head, attachment: undefined, size: head.length, onDetached: () => undefined });
    this.#report('refused a call from', error, rpcCode);
  }

  #report(action: string, error: TensorwireError, rpcCode = error.rpcCode): void {
    this.#context.report(inContext(`${action} ${this.#peer}`, error, { endpoint: this.#peer, rpcCode }));
  }
}
