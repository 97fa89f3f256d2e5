import type { IOBuf } from '../../../core/buffer/iobuf.js';
import type { Sink } from '../../../core/buffer/sink.js';
import { asError, inContext, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import { timerDelay } from '../../../core/time.js';
import { plainFrame } from '../../send-queue.js';
import type { MessageStream } from '../../stream/message-stream.js';
import type { StreamSettings } from '../../stream/options.js';
import type { Connection } from '../connection.js';
import {
  encodeStreamHead,
  type StreamMeta,
  type StreamSettings as WireSettings,
} from '../wire/stream-meta.js';
import { Inbox } from './inbox.js';
import { Outbox } from './outbox.js';
import type { FrameTaker, StreamTable } from './table.js';

/** Less than this is acknowledged at the end of the turn, so that a run of small messages shares one frame. */
const FEEDBACK_BYTES = 256 * 1024;

/** What offers these streams to the peer. */
export function offerOf([streamId = 0n, ...extraStreamIds]: readonly bigint[]): WireSettings {
  return { streamId, needFeedback: true, writable: true, extraStreamIds };
}

export const idsIn = ({ streamId, extraStreamIds }: WireSettings): bigint[] => [streamId, ...extraStreamIds];

/** Our end of one stream: its frames, its feedback, and how it ends. */
export class StreamEnd implements MessageStream, FrameTaker {
  readonly id: bigint;
  readonly settings: StreamSettings;
  readonly peer: string;
  readonly inbox: Inbox;
  readonly ended: Promise<TensorwireError | undefined>;
  outlivesHandler = false;
  readonly #table: StreamTable;
  readonly #outbox: Outbox;
  #onEnded: (error: TensorwireError | undefined) => void = () => undefined;
  #remote: WireSettings | undefined;
  #state: 'open' | 'flushing' | 'closing' | 'ended' = 'open';
  #closeWritten = false;
  #error: TensorwireError | undefined;
  #closeTimer: NodeJS.Timeout | undefined;
  #consumed = 0;
  #reported = 0;
  #feedback: 'none' | 'scheduled' | 'queued' = 'none';
  #discarding = false;

  /** It takes frames once it is in the table, and sends once it is connected. */
  constructor(table: StreamTable, id: bigint, settings: StreamSettings, peer: string) {
    this.#table = table;
    this.id = id;
    this.settings = settings;
    this.peer = peer;
    this.ended = new Promise((resolve) => (this.#onEnded = resolve));
    const onBroken = this.abort.bind(this);
    this.inbox = new Inbox(table, settings, {
      onConsumed: (total) => {
        this.#consumed = total;
        this.#acknowledge(total - this.#reported >= FEEDBACK_BYTES);
      },
      onBroken,
    });
    this.#outbox = new Outbox(table.connection, id, settings.windowSize, {
      onEmpty: () => {
        this.#closeIfFlushed();
      },
      onBroken,
    });
  }

  get connection(): Connection {
    return this.#table.connection;
  }

  get limits(): MessageStream['limits'] {
    return this.connection.settings;
  }

  get warmBytes(): number {
    return this.#table.connection.warmBytes;
  }

  /** After an abort: ends the connection if a frame of this stream may still be half written, and no other stream needs it. */
  dropUnwritten(): void {
    if (this.#table.size === 0 && this.connection.queue.lends) this.connection.closeAfterFlush();
  }

  get over(): boolean {
    return this.#state === 'ended';
  }

  /** What it has failed with, if it has. */
  get error(): TensorwireError | undefined {
    return this.#error;
  }

  get chunkSize(): number {
    return Math.min(this.#outbox.chunkSize, this.settings.maxMessageSize);
  }

  connect(remote: WireSettings): void {
    this.#remote = remote;
    this.#outbox.connect(remote.streamId);
  }

  /** See `Outbox.share`. Follow true with a `write`, at once. */
  share(bytes: IOBuf): boolean {
    return this.#state === 'open' && this.#remote?.writable === true && this.#outbox.share(bytes);
  }

  write(data: IOBuf): Promise<void> {
    if (this.#state === 'open' && this.#remote?.writable !== false) return this.#outbox.write(data);
    data.dispose();
    if (this.#state !== 'open') throw this.#error ?? this.#errorOf('CLOSED', 'it is closed', RpcCode.EINVAL);
    throw this.#errorOf('UNSUPPORTED', 'the peer does not read from it', RpcCode.EBADF);
  }

  /** Drops the messages that have come, and those that come later. */
  discard(): void {
    this.#discarding = true;
    this.inbox.clear();
  }

  finish(discard: boolean): void {
    if (discard) this.discard();
    if (this.#state === 'open') this.#state = 'flushing';
    this.#closeIfFlushed();
  }

  abort(error: TensorwireError): void {
    if (this.#state === 'ended') return;
    // Before the stream leaves the table, which may let the connection close.
    if (this.#remote) this.#table.reset(this.#remote.streamId);
    this.#end(error);
  }

  open(meta: StreamMeta, size: number): Sink | undefined {
    try {
      if (meta.frameType === 'data') return this.inbox.open(size, meta.hasContinuation);
      if (meta.frameType === 'feedback' && (size > 0 || !this.#outbox.acknowledge(meta.consumedSize))) {
        throw this.#errorOf(
          'BAD_FRAME',
          `its feedback of ${meta.consumedSize ?? 'nothing'} fits nothing that was sent`,
          RpcCode.EPROTO,
        );
      }
    } catch (thrown) {
      this.abort(asError(thrown));
    }
    return undefined;
  }

  close({ frameType, hasContinuation }: StreamMeta, fault: TensorwireError | undefined): void {
    if (fault) {
      this.abort(fault);
    } else if (frameType === 'data') {
      this.inbox.close(hasContinuation);
      if (this.#discarding) this.inbox.clear();
    } else if (frameType === 'rst') {
      this.#end(this.#errorOf('CONNECTION', 'the peer reset it', RpcCode.ECONNRESET));
    } else if (frameType === 'close') {
      const cut = this.inbox.midMessage && this.#state !== 'closing';
      if (this.#state !== 'closing') this.#send('close');
      this.#end(
        cut ? this.#errorOf('CONNECTION', 'the peer closed it inside a message', RpcCode.EEOF) : undefined,
      );
    }
  }

  fail(error: TensorwireError): void {
    // A peer may answer our CLOSE by closing the connection.
    this.#end(
      this.#closeWritten && error.rpcCode === RpcCode.EEOF
        ? undefined
        : inContext(`the stream with ${this.peer}`, error, { endpoint: this.peer }),
    );
  }

  #errorOf(code: TensorwireError['code'], problem: string, rpcCode: number): TensorwireError {
    return new TensorwireError(code, `the stream with ${this.peer}: ${problem}`, {
      rpcCode,
      endpoint: this.peer,
    });
  }

  #send(frameType: 'close' | 'feedback', consumedSize?: bigint, onWritten?: () => void): void {
    if (this.#remote === undefined) return;
    const meta = {
      streamId: this.#remote.streamId,
      sourceStreamId: this.id,
      frameType,
      hasContinuation: false,
      consumedSize,
    };
    this.#table.connection.send({ ...plainFrame(encodeStreamHead(meta, 0)), onWritten });
  }

  /** The peer's own CLOSE is awaited: closing a socket with its feedback unread would discard what we last wrote. */
  #closeIfFlushed(): void {
    if (this.#state !== 'flushing' || !this.#outbox.empty) return;
    this.#state = 'closing';
    this.#send('close', undefined, () => (this.#closeWritten = true));
    const limit = this.#table.connection.settings.stallTimeoutMs;
    this.#closeTimer = setTimeout(() => {
      this.abort(
        this.#errorOf(
          'TIMEOUT',
          `the peer did not answer its close within ${limit} ms (stallTimeoutMs)`,
          RpcCode.ETIMEDOUT,
        ),
      );
    }, timerDelay(limit)).unref();
  }

  /** At most one feedback frame waits to be written, however little the peer reads. */
  #acknowledge(now: boolean): void {
    const wanted = this.#remote?.needFeedback && (this.#state === 'open' || this.#state === 'flushing');
    if (!wanted || this.#feedback === 'queued' || this.#reported === this.#consumed) return;
    if (now) {
      this.#feedback = 'queued';
      this.#reported = this.#consumed;
      this.#send('feedback', BigInt(this.#consumed), () => {
        this.#feedback = 'none';
        this.#acknowledge(false);
      });
    } else if (this.#feedback === 'none') {
      this.#feedback = 'scheduled';
      setImmediate(() => {
        this.#acknowledge(true);
      });
    }
  }

  #end(error: TensorwireError | undefined): void {
    if (this.#state === 'ended') return;
    this.#state = 'ended';
    this.#error = error;
    clearTimeout(this.#closeTimer);
    const unsent = this.#outbox.empty
      ? undefined
      : this.#errorOf('CLOSED', 'the peer closed it before all was written', RpcCode.EPIPE);
    const reason = error ?? unsent;
    if (reason) this.#outbox.fail(reason);
    this.#table.dropFrameOf(this);
    this.inbox.end(error ?? null);
    this.#table.delete(this.id);
    this.#onEnded(reason);
  }
}
