import { asError, fieldError, inContext, TensorwireError } from '../base/errors.js';
import { printable } from '../base/text.js';
import { Filling } from '../codec/layout.js';
import { addressText, type Address } from '../transport/address.js';
import { connectTcp } from '../transport/tcp.js';
import type { Sink } from '../wire/attachment.js';
import { HEADER_SIZE } from '../wire/frame-head.js';
import { DEFAULT_BODY_SIZE } from '../wire/limits.js';
import type { RpcMeta } from '../wire/meta.js';
import type { Call } from './call.js';
import { RpcCode } from './codes.js';
import { Connection, type ConnectionSettings, type Role } from './connection.js';
import { PendingCalls } from './pending-calls.js';

const MAX_ERROR_TEXT = 2000;

/** Says which call to which server an error belongs to. */
export function callError(method: string, endpoint: string, error: TensorwireError): TensorwireError {
  return inContext(`${method} to ${endpoint}`, error, { endpoint });
}

/** A server's only answer to an oversized frame is to close, which on its own explains nothing. */
function withSizeHint(error: TensorwireError, call: Call): TensorwireError {
  const bodySize = call.size - HEADER_SIZE;
  if (error.code !== 'CONNECTION' || bodySize <= DEFAULT_BODY_SIZE) return error;
  return inContext(`the body of ${bodySize} bytes may be over the server's own limit`, error);
}

/** The client's half of one connection: many calls at once, matched to replies by id. */
export class ClientConnection implements Role {
  readonly connection: Connection;
  closed = false;
  readonly #endpoint: string;
  readonly #onIdle: () => void;
  readonly #connecting = new AbortController();
  readonly #pending = new PendingCalls((call, error) => {
    this.fail(call, error);
  });
  /** The call whose reply is being read. */
  #current: Call | undefined;
  #filling: Filling<unknown> | undefined;

  /** Starts connecting. `onIdle` runs whenever nothing is left to write. */
  constructor(address: Address, settings: ConnectionSettings, onIdle: () => void) {
    this.#endpoint = addressText(address);
    this.#onIdle = onIdle;
    this.connection = new Connection(this, settings);
    connectTcp(address, this.#connecting.signal).then(
      (link) => {
        this.connection.attach(link);
      },
      (thrown: unknown) => {
        this.connection.close(asError(thrown));
      },
    );
  }

  start(call: Call): void {
    this.#pending.add(call);
    this.connection.link?.keepAlive(true);
    this.connection.send(call);
  }

  fail(call: Call, error: TensorwireError): void {
    if (!this.#pending.delete(call)) return;
    // Once a call has settled, nothing more may be written to its destination.
    if (call === this.#current) {
      this.connection.reader.attachment.discard();
      this.#endReply();
    }
    this.connection.queue.withdraw(call);
    call.reject(callError(call.request.method.method, this.#endpoint, error));
    if (this.#pending.size === 0 && this.connection.link === undefined) this.connection.close();
    this.onFlushed();
  }

  openRpc(meta: RpcMeta, message: Uint8Array): Sink | undefined {
    const call = this.#callFor(meta);
    if (call === undefined) return undefined;
    if (meta.contentType !== 0)
      throw fieldError('UNSUPPORTED', 'content_type', meta.contentType, 'it must be 0 (protobuf)', 0);
    const { reply, into } = call.request;
    this.#current = call;
    return (this.#filling = new Filling(reply, message, meta.attachmentSize, {
      into,
      warmBytes: this.connection.warmBytes,
    }));
  }

  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void {
    const call = this.#callFor(meta);
    const { errorCode = 0, errorText = '' } = meta.response ?? {};
    if (call && errorCode !== 0) {
      const text = `the server answered with error ${errorCode}: ${printable(errorText, MAX_ERROR_TEXT)}`;
      this.fail(call, new TensorwireError('REMOTE', text, { rpcCode: errorCode }));
    } else if (call && fault) {
      this.fail(call, inContext('the reply', fault, { rpcCode: RpcCode.ERESPONSE }));
    } else if (call && call === this.#current) {
      this.#pending.delete(call);
      // Only a server that guesses ids can answer a request that is still waiting to be sent.
      this.connection.queue.withdraw(call);
      call.resolve(this.#filling?.take());
      this.onFlushed();
    }
    this.#endReply();
  }

  onEnd(): void {
    this.connection.close(
      new TensorwireError('CONNECTION', 'the server closed the connection', { rpcCode: RpcCode.EEOF }),
    );
  }

  /** An idle connection does not keep the process running. */
  onFlushed(): void {
    if (this.connection.queue.bytes > 0) return;
    if (this.#pending.size === 0) this.connection.link?.keepAlive(false);
    this.#onIdle();
  }

  onClosed(error = new TensorwireError('CLOSED', 'the client was closed')): void {
    this.closed = true;
    this.#connecting.abort();
    const connected = this.connection.queue.written > 0;
    this.#pending.failAll((call) => (connected ? withSizeHint(error, call) : error));
    this.#onIdle();
  }

  /** Our ids are small, so one that loses precision here matches no call. */
  #callFor(meta: RpcMeta): Call | undefined {
    return this.#pending.get(Number(meta.correlationId));
  }

  #endReply(): void {
    this.#filling?.abandon();
    this.#current = this.#filling = undefined;
  }
}
