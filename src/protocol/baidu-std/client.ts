import type { Sink } from '../../core/buffer/sink.js';
import { IdTable } from '../../core/collections.js';
import { asError, inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode, rpcCodeText } from '../../core/rpc-codes.js';
import { printable } from '../../core/text.js';
import { credentialBytes, type ChannelSettings } from '../../rpc/client/options.js';
import type { Filling } from '../../schema/payload/filling.js';
import { addressText } from '../../transport/address.js';
import { connectLink, type Destination } from '../../transport/connect.js';
import { DEFAULT_BODY_SIZE } from '../limits.js';
import { Loan } from '../loan.js';
import type { Attempt } from './attempt.js';
import { Connection, type Role } from './connection.js';
import { ReplyReader, type ReplyListener } from './reply-reader.js';
import { Handshake } from './stream/handshake.js';
import { idsIn } from './stream/stream-end.js';
import { StreamTable } from './stream/table.js';
import { HEADER_SIZE } from './wire/frame-head.js';
import type { RpcMeta } from './wire/meta.js';
import type { StreamMeta } from './wire/stream-meta.js';

const MAX_ERROR_TEXT = 2000;
/** No server is likely to have a limit below this. */
const LEAST_BODY_LIMIT = 64 * 1024;
const NO_STREAMS = Object.freeze([]);

export interface ConnectionOwner {
  /** Its last call or stream has ended, and it can take more. */
  onIdle(connection: ClientConnection): void;
  onDrained(): void;
  /** A call has timed out with nothing received. */
  onSilent(): void;
  /** The server cannot be reached, has dropped work, or is stopping. */
  onDown(error: TensorwireError): void;
  onClosed(connection: ClientConnection): void;
}

export const closedError = (): TensorwireError =>
  new TensorwireError('CLOSED', 'the client was closed', { rpcCode: RpcCode.ECANCELED });

/** Whether a call was given up because its time ran out, by its own deadline or by `AbortSignal.timeout`. */
const ranOutOfTime = ({ rpcCode, remote, cause }: TensorwireError): boolean =>
  !remote &&
  (rpcCode === RpcCode.ERPCTIMEDOUT || (cause instanceof DOMException && cause.name === 'TimeoutError'));

function remoteError({ response, userFields }: RpcMeta): TensorwireError | undefined {
  if (!response?.errorCode) return undefined;
  const { errorCode: rpcCode, errorText = '' } = response;
  const text = `the server answered with error ${rpcCodeText(rpcCode)}: ${printable(errorText, MAX_ERROR_TEXT)}`;
  return new TensorwireError('REMOTE', text, { rpcCode, remote: true, errorText, userFields });
}

/** Some services report a failure inside their message. */
function replyError(fault: TensorwireError): TensorwireError {
  return inContext('the reply', fault, { rpcCode: fault.remote ? RpcCode.EINTERNAL : RpcCode.ERESPONSE });
}

/** The client's half of one connection: many attempts at once, matched to replies by id, and their streams. */
export class ClientConnection implements Role, ReplyListener {
  readonly connection: Connection;
  /** Whether it takes new attempts. */
  usable = true;
  readonly #settings: ChannelSettings;
  readonly #endpoint: string;
  readonly #owner: ConnectionOwner;
  readonly #connecting = new AbortController();
  readonly #attempts = new IdTable<Attempt>();
  readonly #replies = new ReplyReader(this);
  /** For each attempt that opens streams, the reader of its wrapped reply. */
  readonly #wrapped = new Map<Attempt, ReplyReader>();
  readonly #streams: StreamTable;
  #busy = false;
  /** The largest frame that the server has answered. */
  #largestAnswered = 0;
  /** The last reply, if that refused our credential: it explains the close that follows. */
  #refusal: TensorwireError | undefined;

  /** Starts connecting. */
  constructor(destination: Destination, settings: ChannelSettings, owner: ConnectionOwner) {
    this.#settings = settings;
    this.#endpoint = addressText(destination.address);
    this.#owner = owner;
    this.connection = new Connection(this, settings);
    if (settings.lendPages) this.connection.queue.loan = new Loan();
    this.#streams = new StreamTable(this.connection, this.#checkIdle.bind(this));
    this.#connect(destination).catch((thrown: unknown) => {
      this.connection.close(asError(thrown));
    });
  }

  start(attempt: Attempt): void {
    this.#attempts.add(attempt);
    this.#busy = true;
    if (attempt.meta.streamSettings) this.#offerStreams(attempt);
    this.connection.keepAlive(true);
    this.connection.send(attempt, this.#attempts.size === 1);
  }

  /** Stops waiting for a reply. False if the attempt had ended already. */
  abandon(attempt: Attempt, error: TensorwireError | undefined, answered = false): boolean {
    if (!this.#attempts.delete(attempt.id)) return false;
    // Once a call has settled, nothing more may be written to its destination.
    if (this.#replies.forget(attempt)) this.connection.reader.attachment.discard();
    if (this.#wrapped.get(attempt)?.forget(attempt)) attempt.handshake?.discardReply();
    this.#wrapped.delete(attempt);
    const owed = !this.connection.queue.withdraw(attempt) && !answered;
    if (owed) this.connection.queue.loan?.onAbandoned(attempt.id, attempt.end);
    // Once a call has ended its caller may change its memory, and the server must not get a mixture.
    if (!this.connection.queue.copyUnwritten(attempt))
      this.connection.cut(attempt.end - attempt.size, error ?? closedError());
    if (!this.connection.link && this.#attempts.size === 0) this.usable = false;
    // A pooled connection is for one call at a time, and this one's reply may yet come.
    if (owed && this.#settings.connectionType !== 'single') this.usable = false;
    if (error && ranOutOfTime(error) && this.connection.reader.received === attempt.receivedBefore) {
      // A middlebox may have forgotten the connection. Or the server is slow, so the other calls on it carry on.
      this.usable = false;
      this.#owner.onSilent();
    }
    attempt.handshake?.abandon(error ?? closedError(), owed);
    this.#checkIdle();
    return true;
  }

  fail(attempt: Attempt, error: TensorwireError, answered = false): void {
    if (this.abandon(attempt, error, answered)) attempt.call.onFailure(attempt, error);
  }

  /** Takes no more attempts, and closes once it has no work. */
  retire(): void {
    this.usable = false;
    this.#checkIdle();
  }

  /** Our ids are small, so one that loses precision here matches no attempt. */
  attemptFor(meta: RpcMeta): Attempt | undefined {
    return this.#attempts.get(Number(meta.correlationId));
  }

  warmBytes(): number {
    return this.connection.warmBytes;
  }

  onReply(
    attempt: Attempt | undefined,
    meta: RpcMeta,
    filling: Filling<unknown> | undefined,
    fault: TensorwireError | undefined,
  ): void {
    this.connection.queue.loan?.onReply(Number(meta.correlationId), attempt?.end);
    if (attempt && attempt.size > this.#largestAnswered) this.#largestAnswered = attempt.size;
    let error = remoteError(meta) ?? (fault && replyError(fault));
    this.#refusal = error?.remote && error.rpcCode === RpcCode.ERPCAUTH ? error : undefined;
    if (attempt && filling && !error) {
      try {
        const streams = attempt.handshake?.connect(meta.streamSettings) ?? NO_STREAMS;
        this.#attempts.delete(attempt.id);
        if (attempt.handshake) this.#wrapped.delete(attempt);
        // Only a server that guesses ids can answer a request that is still waiting to be sent.
        this.connection.queue.withdraw(attempt);
        attempt.call.onReply(attempt, filling.take(), meta, streams);
        this.#checkIdle();
        return;
      } catch (thrown) {
        error = asError(thrown);
      }
    }
    if (meta.streamSettings) for (const id of idsIn(meta.streamSettings)) this.#streams.reset(id);
    if (attempt && error) this.#onError(attempt, error);
  }

  openRpc(meta: RpcMeta, message: Uint8Array): Sink | undefined {
    return this.#replies.openRpc(meta, message);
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
    for (const attempt of this.#attempts.values()) {
      if (attempt.end > 0 && attempt.end <= position) continue;
      attempt.end = 0;
      this.fail(attempt, error, true);
    }
    this.#streams.failAll(error);
    this.#checkIdle();
  }

  onEnd(): void {
    this.connection.close(
      new TensorwireError('CONNECTION', 'the server closed the connection', { rpcCode: RpcCode.EEOF }),
    );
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
    if (error && this.#attempts.size > 0 && (error.code === 'CONNECTION' || error.code === 'TIMEOUT'))
      this.#owner.onDown(error);
    const reason = error ?? closedError();
    for (const attempt of this.#attempts.values())
      this.fail(attempt, this.#withSizeHint(reason, attempt), true);
    this.#streams.failAll(reason);
    this.#owner.onDrained();
  }

  /** brpc's only answer to a frame over its limit is to close, which on its own explains nothing. */
  #withSizeHint(error: TensorwireError, attempt: Attempt): TensorwireError {
    const size = attempt.size - HEADER_SIZE;
    const suspect = size > LEAST_BODY_LIMIT && attempt.size > this.#largestAnswered && attempt.mayHaveArrived;
    if (error.code !== 'CONNECTION' || !suspect) return error;
    attempt.oversized = size > DEFAULT_BODY_SIZE;
    const limit = `the server's own limit (brpc's max_body_size, ${DEFAULT_BODY_SIZE} unless it was changed)`;
    return inContext(`the body of ${size} bytes may be over ${limit}`, error);
  }

  async #connect(destination: Destination): Promise<void> {
    const given = this.#settings.credential;
    let credential: Uint8Array | undefined;
    try {
      if (given !== undefined)
        credential = credentialBytes(typeof given === 'function' ? await given() : given);
    } catch (thrown) {
      throw inContext('the credential', asError(thrown), {
        code: 'INVALID_ARGUMENT',
        rpcCode: RpcCode.ERPCAUTH,
      });
    }
    this.#connecting.signal.throwIfAborted();
    const link = await connectLink(destination, this.#settings, this.#connecting.signal);
    // Attaching commits the first frame at once, so the one that gets the credential is sure to be sent first.
    const first = credential && this.#attempts.values().find(({ attachment }) => attachment?.intact ?? true);
    if (credential && first) this.connection.queue.bytes += first.addCredential(credential);
    else if (credential) this.usable = false;
    this.connection.attach(link);
  }

  #offerStreams(attempt: Attempt): void {
    const [offer, streams] = [attempt.meta.streamSettings, attempt.call.request.streams];
    if (!offer || !streams) return;
    const replies = new ReplyReader({
      attemptFor: (meta) => (this.attemptFor(meta) === attempt ? attempt : undefined),
      onReply: this.onReply.bind(this),
      warmBytes: () => this.warmBytes(),
    });
    this.#wrapped.set(attempt, replies);
    attempt.handshake = new Handshake(this.#streams, offer, streams.settings, this.#endpoint, {
      openRpc: replies.openRpc.bind(replies),
      closeRpc: replies.closeRpc.bind(replies),
      onBroken: (error) => {
        this.fail(attempt, error, true);
      },
    });
  }

  #onError(attempt: Attempt, error: TensorwireError): void {
    // A server that has refused a credential is about to close.
    if (this.#refusal) this.usable = false;
    if (error.remote && error.rpcCode === RpcCode.ELOGOFF) {
      this.usable = false;
      this.#owner.onDown(error);
    }
    this.fail(attempt, error, true);
  }

  /** An idle connection does not keep the process running. */
  #checkIdle(): void {
    const { connection } = this;
    const drained = connection.queue.bytes === 0;
    if (drained) this.#owner.onDrained();
    if (this.#attempts.size > 0 || this.#streams.size > 0) return;
    if (!this.usable) connection.closeAfterFlush();
    else if (drained) connection.keepAlive(false);
    if (!this.#busy) return;
    this.#busy = false;
    if (this.usable) this.#owner.onIdle(this);
  }
}
