import { asBuffer } from '../../../core/buffer/bytes.js';
import { OpaquePlace } from '../../../core/buffer/opaque-place.js';
import { sinkFrom, type Sink, type Steps } from '../../../core/buffer/sink.js';
import { fieldError, inContext, limitError, TensorwireError } from '../../../core/errors.js';
import { RpcCode } from '../../../core/rpc-codes.js';
import type { StreamSettings } from '../../stream/options.js';
import { HEADER_SIZE } from '../wire/frame-head.js';
import { FrameReader, type FrameHandler } from '../wire/frame-reader.js';
import type { StreamMeta, StreamSettings as WireSettings } from '../wire/stream-meta.js';
import { idsIn, StreamEnd } from './stream-end.js';
import type { FrameTaker, StreamTable } from './table.js';

/** Gets the reply that a server wraps in the first message of a call's first stream. */
export interface HandshakeListener extends FrameHandler {
  /** There will be no reply that can be read. */
  onBroken(error: TensorwireError): void;
}

/** A call's streams until its reply has come. It stands in for the first; the others may get data before then. */
export class Handshake implements FrameTaker {
  readonly #table: StreamTable;
  readonly #ends: readonly StreamEnd[];
  readonly #firstId: bigint;
  readonly #listener: HandshakeListener;
  readonly #reader: FrameReader;
  #place: OpaquePlace | undefined;
  #onReady: (() => void) | undefined;

  constructor(
    table: StreamTable,
    offer: WireSettings,
    settings: StreamSettings,
    peer: string,
    listener: HandshakeListener,
  ) {
    this.#table = table;
    this.#firstId = offer.streamId;
    this.#listener = listener;
    this.#reader = new FrameReader(listener, table.connection.settings, { onReady: () => this.#onReady?.() });
    this.#ends = idsIn(offer).map((id) => new StreamEnd(table, id, settings, peer));
    for (const end of this.#ends) table.set(end.id, end.id === offer.streamId ? this : end);
  }

  /** Pairs the streams with the server's. Throws if it did not accept them all. */
  connect(theirs: WireSettings | undefined): readonly StreamEnd[] {
    if (theirs === undefined)
      throw new TensorwireError('UNSUPPORTED', 'the server did not accept the stream', {
        rpcCode: RpcCode.EREQUEST,
      });
    const ids = idsIn(theirs);
    if (ids.length !== this.#ends.length) {
      const error = fieldError(
        'BAD_FRAME',
        'the number of streams accepted',
        ids.length,
        `${this.#ends.length} were offered`,
        this.#ends.length,
      );
      throw inContext('the reply', error, { rpcCode: RpcCode.ERESPONSE });
    }
    for (const [index, end] of this.#ends.entries()) {
      if (index === 0) this.#table.set(end.id, end);
      end.connect({ ...theirs, streamId: ids[index] ?? 0n });
    }
    return this.#ends;
  }

  /**
   * The call has ended without them. With `awaitReply` this stays in the table, so that the streams which a late
   * reply offers can all be reset.
   */
  abandon(error: TensorwireError, awaitReply: boolean): void {
    for (const end of this.#ends.slice(1)) {
      end.abort(error);
      end.inbox.clear();
    }
    if (awaitReply) this.#table.keepAside(this.#firstId);
    else this.#leave();
  }

  open({ frameType }: StreamMeta, size: number): Sink | undefined {
    if (frameType !== 'data') return undefined;
    const limit = HEADER_SIZE + this.#table.connection.settings.maxBodySize;
    if (this.#reader.received + size <= limit)
      return sinkFrom(this.#unwrap((this.#place = new OpaquePlace(size, this.#table.connection.warmBytes))));
    this.#break(limitError("the wrapped reply's size", this.#reader.received + size, limit, 'maxBodySize'));
    return undefined;
  }

  close({ frameType, hasContinuation }: StreamMeta, fault: TensorwireError | undefined): void {
    if (frameType === 'rst' || frameType === 'close') {
      this.#break(
        new TensorwireError('CONNECTION', 'the server ended the stream before it replied', {
          rpcCode: RpcCode.ECONNRESET,
        }),
      );
    }
    if (frameType !== 'data' || (hasContinuation && !fault)) return;
    // A reply that was whole has settled the call, which then ignores this.
    const error =
      fault ??
      this.#reader.truncation() ??
      new TensorwireError('BAD_FRAME', "the stream's first message is not its reply");
    this.#break(inContext('the reply', error, { rpcCode: RpcCode.ERESPONSE }));
  }

  *#unwrap(frame: OpaquePlace): Steps {
    yield frame.place;
    try {
      this.#reader.push(asBuffer(frame.place), frame.place.length);
    } finally {
      frame.dispose();
    }
    while (this.#reader.waiting) {
      yield new Promise((resolve) => (this.#onReady = resolve));
      this.#reader.resume();
    }
    return undefined;
  }

  fail(): void {
    this.#leave();
  }

  /** Once a call has settled, nothing more may be written to its destination. */
  discardReply(): void {
    this.#reader.attachment.discard();
  }

  #break(error: TensorwireError): void {
    this.#listener.onBroken(error);
    this.#leave();
  }

  #leave(): void {
    this.#table.deleteIf(this.#firstId, this);
    this.#place?.dispose();
    this.#place = undefined;
  }
}
