import { ignore } from '../../../core/abort.js';
import { asBuffer, LARGE_COUNT, NO_BYTES } from '../../../core/buffer/bytes.js';
import { plainBytes } from '../../../core/buffer/pool.js';
import { awaited, sinkFrom, type Sink, type Steps } from '../../../core/buffer/sink.js';
import { asError, fieldError, inContext, limitError, TensorwireError } from '../../../core/errors.js';
import { ProtoReader } from '../../../core/protobuf/reader.js';
import { AttachmentReader } from '../../attachment-reader.js';
import { CRC32C, hasChecksum, verifyChecksum } from '../../checksum.js';
import { MAX_BODY_SIZE, type FrameLimits } from '../../limits.js';
import { crcOfMessage, unpack } from '../../seal.js';
import { HEADER_SIZE, RPC_MAGIC, STREAM_MAGIC } from './frame-head.js';
import { newMeta, readMeta, type RpcMeta } from './meta.js';
import { readStreamMeta, type StreamMeta } from './stream-meta.js';

export interface FrameHandler {
  /**
   * A call or a reply, as soon as its message is in, verified and decompressed. `message` is valid only during
   * this call. Returns where the attachment goes, or undefined to drop it. Throwing fails this frame only.
   * A reply with an error code is not opened, since its payload means nothing.
   */
  openRpc(meta: RpcMeta, message: Uint8Array, messageTail?: number): Sink | undefined;
  /**
   * Asked before a large message. With true, `openRpc` follows at once with none of it, and the sink takes its
   * `messageTail` bytes ahead of the attachment.
   */
  takesMessageTail?(meta: RpcMeta): boolean;
  /** Once for every PRPC frame, after its last byte, whether or not it was opened. */
  closeRpc(meta: RpcMeta, fault: TensorwireError | undefined): void;
  /** A STRM frame, before and after its data. Without these, such frames are dropped. One that is too large is not opened. */
  openStream?(meta: StreamMeta, size: number): Sink | undefined;
  closeStream?(meta: StreamMeta, fault: TensorwireError | undefined): void;
}

export interface Framing {
  /** Where in the stream the first byte is. */
  readonly offset?: number;
  /** In place of `RpcMeta`'s reader. */
  readonly readMeta?: ((reader: ProtoReader) => RpcMeta) | undefined;
  /**
   * Lets the reader wait: for a sink, or for a large message to be checked and decompressed. It runs when a wait has
   * ended, and is to call `resume`.
   */
  readonly onReady?: () => void;
  /** Makes a body over `maxBodySize` a fault of its own frame, which is passed over, and not of the stream. */
  readonly skipsOversized?: boolean;
  /** How much of a body must have come before anything is allocated for the whole. It is less than the body. */
  readonly prefixSize?: ((bodySize: number) => number) | undefined;
}

type Part = 'header' | 'prefix' | 'meta' | 'message' | 'attachment' | 'stopped';
const LARGE_MESSAGE = 64 * 1024;
const NO_BUFFER = asBuffer(NO_BYTES);

/** A Buffer's own `subarray` costs more. */
const viewOf = (bytes: Buffer, start: number, length: number): Uint8Array =>
  new Uint8Array(bytes.buffer, bytes.byteOffset + start, length);

/**
 * Cuts a byte stream into frames, with no I/O, and with the same result however the bytes are split.
 *
 * A fault inside a frame whose meta was readable is given to the handler, and reading carries on. After any other
 * the next frame cannot be trusted, so `push` throws and the reader takes no more.
 */
export class FrameReader {
  /** A reader of sockets can fill `attachment.window()` itself and then call `advance`, which saves a copy. */
  readonly attachment: AttachmentReader;
  /** Where the current frame starts in the stream. */
  frameOffset = 0;
  /** The size of the current frame's body, or between frames of the last one's. */
  bodySize = 0;
  metaSize = 0;
  readonly #framing: Framing;
  readonly #handler: FrameHandler;
  readonly #limits: Required<FrameLimits>;
  readonly #readRpcMeta: (reader: ProtoReader) => RpcMeta;
  #part: Part = 'header';
  /** The size of the header, meta or message that is awaited. */
  #need = HEADER_SIZE;
  /** What has come of it, when it is split across pushes. */
  #gathered = NO_BUFFER;
  #gatheredLength = 0;
  #received = LARGE_COUNT;
  /** What was pushed during a wait. */
  #held = NO_BUFFER;
  readonly #mayWait: boolean;
  #isStream = false;
  #meta = newMeta(0n);
  #streamMeta: StreamMeta | undefined;

  constructor(handler: FrameHandler, limits: Required<FrameLimits>, framing: Framing = {}) {
    this.attachment = new AttachmentReader(framing.onReady ?? ignore);
    this.#mayWait = framing.onReady !== undefined;
    this.#readRpcMeta = framing.readMeta ?? readMeta;
    this.frameOffset = this.#received = framing.offset ?? 0;
    this.#framing = framing;
    this.#handler = handler;
    this.#limits = limits;
  }

  /** All the bytes taken so far. */
  get received(): number {
    return this.#received;
  }

  get midFrame(): boolean {
    return this.#received > this.frameOffset;
  }

  /** Whether `resume` has to come before any more bytes. */
  get waiting(): boolean {
    return this.attachment.waiting || this.#held.length > 0;
  }

  /** Where the current frame ends in the stream, once its header has said. */
  get frameEnd(): number | undefined {
    return this.#part === 'header' ? undefined : this.frameOffset + HEADER_SIZE + this.bodySize;
  }

  /** Whether the bytes that are awaited are copied, wherever they are read to. */
  get gathering(): boolean {
    return this.#part === 'prefix' || this.#part === 'meta' || this.#part === 'message';
  }

  /** Whether the rest of the current frame is being passed over, so that none of it is held. */
  get skipping(): boolean {
    return this.#part === 'attachment' && this.attachment.skipping;
  }

  /**
   * The rest of a large message, for a reader of sockets to fill itself and then call `advance`. Fresh memory of
   * that size is not resident until it is written.
   */
  messagePlace(): Uint8Array | undefined {
    if (this.#part !== 'message' || this.#need < LARGE_MESSAGE) return undefined;
    if (this.#gathered.length < this.#need) this.#grow(this.#need);
    return this.#gathered.subarray(this.#gatheredLength);
  }

  /** Takes the first `length` bytes, and keeps no reference to them. */
  push(bytes: Buffer, length: number): void {
    const taken = this.waiting ? 0 : this.#take(bytes, length);
    if (taken < length && this.#part !== 'stopped')
      this.#held = Buffer.concat([this.#held, bytes.subarray(taken, length)]);
  }

  /** Goes on after a wait, with the bytes that came meanwhile. It throws as `push` does. */
  resume(): void {
    const held = this.#held;
    this.#held = NO_BUFFER;
    this.#closeIfWhole();
    const rest = held.subarray(this.#take(held, held.length));
    if (this.#part !== 'stopped')
      this.#held = this.#held.length > 0 ? Buffer.concat([this.#held, rest]) : rest;
  }

  #take(bytes: Buffer, length: number): number {
    let position = 0;
    while (position < length && this.#part !== 'stopped' && !this.attachment.waiting) {
      if (this.#part === 'attachment') {
        const count = this.attachment.take(bytes, position, length);
        position += count;
        this.#received += count;
        this.#closeIfWhole();
        continue;
      }
      const count = Math.min(this.#need - this.#gatheredLength, length - position);
      this.#received += count;
      if (count === this.#need) this.#readPart(bytes, position);
      else this.#gather(bytes, position, count);
      position += count;
    }
    return position;
  }

  /** Notes that `count` bytes were written straight into `attachment.window()` or `messagePlace`. */
  advance(count: number): void {
    this.#received += count;
    if (this.#part === 'message') {
      this.#addGathered(count);
      return;
    }
    this.attachment.advance(count);
    this.#closeIfWhole();
  }

  /** Takes no more bytes, not even the rest of a `push` in progress. */
  stop(): void {
    this.#part = 'stopped';
    this.#gathered = this.#held = NO_BUFFER;
    this.attachment.discard();
  }

  /** The error for a stream that ends now, if that is inside a frame. */
  truncation(): TensorwireError | undefined {
    if (!this.midFrame) return undefined;
    const value = this.#received - this.frameOffset;
    const limit = this.#part === 'header' ? HEADER_SIZE : HEADER_SIZE + this.bodySize;
    const whole =
      this.#part === 'header' ? `a ${limit}-byte header` : `a frame of ${limit} bytes, in its ${this.#part}`;
    const details = { field: this.#part, value, limit, offset: this.#received };
    return new TensorwireError(
      'BAD_FRAME',
      `the bytes end at byte ${this.#received}, ${value} into ${whole}`,
      details,
    );
  }

  /** Grows with what has arrived, so that announcing a size costs the receiver nothing. */
  #gather(bytes: Buffer, start: number, count: number): void {
    const length = this.#gatheredLength + count;
    if (length > this.#gathered.length) this.#grow(Math.min(this.#need, Math.max(256, 2 * length)));
    bytes.copy(this.#gathered, this.#gatheredLength, start, start + count);
    this.#addGathered(count);
  }

  #grow(size: number): void {
    const larger = asBuffer(plainBytes(size));
    this.#gathered.copy(larger, 0, 0, this.#gatheredLength);
    this.#gathered = larger;
  }

  #addGathered(count: number): void {
    if ((this.#gatheredLength += count) < this.#need) return;
    const whole = this.#gathered;
    this.#gathered = NO_BUFFER;
    this.#gatheredLength = 0;
    this.#readPart(whole, 0);
  }

  #readPart(bytes: Buffer, start: number): void {
    if (this.#part === 'message') {
      this.#openRpc(this.#need === 0 ? NO_BYTES : viewOf(bytes, start, this.#need));
    } else if (this.#part === 'header') {
      this.#readHeader(bytes, start);
    } else if (this.#part === 'meta') {
      this.#readMeta(bytes, start);
    } else {
      const prefix = bytes.subarray(start, start + this.#need);
      this.#received -= prefix.length;
      this.#expect('meta', this.metaSize);
      this.push(prefix, prefix.length);
    }
  }

  #expect(part: 'prefix' | 'meta' | 'message', size: number): void {
    this.#part = part;
    this.#need = size;
    if (size === 0) this.#readPart(NO_BUFFER, 0);
  }

  #readHeader(bytes: Buffer, start: number): void {
    const magic = bytes.readUInt32BE(start);
    const bodySize = bytes.readUInt32BE(start + 4);
    const metaSize = bytes.readUInt32BE(start + 8);
    const { maxBodySize, maxMetaSize } = this.#limits;
    if (magic !== RPC_MAGIC && magic !== STREAM_MAGIC) {
      const text = bytes.toString('latin1', start, start + 4);
      throw this.#fatal(
        0,
        fieldError('BAD_FRAME', 'magic', text, 'a frame starts with "PRPC" or "STRM"', 'PRPC'),
      );
    }
    if (bodySize > (this.#framing.skipsOversized ? MAX_BODY_SIZE : maxBodySize))
      throw this.#fatal(4, limitError('body_size', bodySize, maxBodySize, 'maxBodySize'));
    if (metaSize > bodySize) {
      throw this.#fatal(
        8,
        fieldError('BAD_FRAME', 'meta_size', metaSize, `the whole body is ${bodySize} bytes`, bodySize),
      );
    }
    if (metaSize > maxMetaSize)
      throw this.#fatal(8, limitError('meta_size', metaSize, maxMetaSize, 'maxMetaSize'));
    this.#isStream = magic === STREAM_MAGIC;
    this.bodySize = bodySize;
    this.metaSize = metaSize;
    const prefixSize =
      bodySize > LARGE_MESSAGE && bodySize <= maxBodySize && this.#framing.prefixSize?.(bodySize);
    if (prefixSize) this.#expect('prefix', prefixSize);
    else this.#expect('meta', metaSize);
  }

  #readMeta(bytes: Buffer, start: number): void {
    const reader = new ProtoReader(
      this.#isStream ? 'StreamFrameMeta' : 'RpcMeta',
      bytes,
      start,
      start + this.#need,
    );
    try {
      this.#streamMeta = this.#isStream ? readStreamMeta(reader) : undefined;
      if (!this.#isStream) this.#meta = this.#readRpcMeta(reader);
    } catch (thrown) {
      const error = asError(thrown);
      throw this.#fatal(HEADER_SIZE + (error.offset ?? 0), error);
    }
    const payloadSize = this.bodySize - this.#need;
    const { attachmentSize, response } = this.#meta;
    const streamMeta = this.#streamMeta;
    const { maxBodySize } = this.#limits;
    if (this.bodySize > maxBodySize) {
      this.#beginAttachment(payloadSize);
      this.attachment.fail(limitError('body_size', this.bodySize, maxBodySize, 'maxBodySize'));
    } else if (streamMeta) {
      this.#beginAttachment(payloadSize);
      this.attachment.fillInto(this.#handler.openStream?.(streamMeta, payloadSize));
    } else if (response && response.errorCode !== 0) {
      this.#beginAttachment(payloadSize);
    } else if (attachmentSize < 0 || attachmentSize > payloadSize) {
      this.#beginAttachment(payloadSize);
      const rule = `it must be from 0 to the ${payloadSize} bytes after the meta`;
      this.attachment.fail(fieldError('BAD_FRAME', 'attachment_size', attachmentSize, rule, payloadSize));
    } else if (payloadSize - attachmentSize >= LARGE_MESSAGE && this.#readsInPlace()) {
      this.#openRpc(NO_BYTES, payloadSize - attachmentSize);
      return;
    } else {
      this.#expect('message', payloadSize - attachmentSize);
      return;
    }
    this.#closeIfWhole();
  }

  /** One running checksum can cover the message and the attachment, but cannot stop between them. */
  #readsInPlace(): boolean {
    const meta = this.#meta;
    const summed = meta.checksumType === CRC32C && (meta.checksumWithAttachment || meta.attachmentSize === 0);
    if (meta.compressType !== 0 || (meta.checksumType !== 0 && !summed)) return false;
    try {
      return this.#handler.takesMessageTail?.(meta) ?? false;
    } catch {
      // Opening the frame meets the same fault, and reports it.
      return false;
    }
  }

  #openRpc(payload: Uint8Array, messageTail = 0): void {
    const meta = this.#meta;
    this.#beginAttachment(messageTail + meta.attachmentSize);
    if (messageTail > 0 && meta.checksumType !== 0) this.attachment.crc = 0;
    try {
      const plain = messageTail > 0 || (meta.checksumType === 0 && meta.compressType === 0);
      this.attachment.fillInto(
        plain ? this.#handler.openRpc(meta, payload, messageTail) : sinkFrom(this.#unseal(meta, payload)),
      );
    } catch (thrown) {
      this.attachment.fail(thrown);
    }
    this.#closeIfWhole();
  }

  *#unseal(meta: RpcMeta, payload: Uint8Array): Steps<Sink | undefined> {
    if (hasChecksum(meta)) {
      const crc = yield* awaited(crcOfMessage(payload, this.#mayWait));
      if (meta.checksumWithAttachment) this.attachment.crc = crc;
      else verifyChecksum(meta, crc);
    }
    const message = unpack(meta.compressType, payload, this.#limits.maxDecompressedSize, this.#mayWait);
    return this.#handler.openRpc(meta, yield* awaited(message));
  }

  #beginAttachment(size: number): void {
    this.#part = 'attachment';
    this.attachment.begin(size);
  }

  #closeIfWhole(): void {
    const { attachment } = this;
    if (attachment.remaining > 0 || attachment.waiting || this.#part !== 'attachment') return;
    attachment.discard();
    try {
      if (attachment.crc !== undefined) verifyChecksum(this.#meta, attachment.crc);
    } catch (thrown) {
      // Damaged bytes explain whatever else was found wrong with them.
      attachment.fault = asError(thrown);
    }
    this.#part = 'header';
    this.#need = HEADER_SIZE;
    this.frameOffset = this.#received;
    if (this.#streamMeta) this.#handler.closeStream?.(this.#streamMeta, attachment.fault);
    else this.#handler.closeRpc(this.#meta, attachment.fault);
  }

  #fatal(offsetInFrame: number, error: TensorwireError): TensorwireError {
    this.stop();
    const code = error.code === 'BAD_MESSAGE' ? 'BAD_FRAME' : error.code;
    const offset = this.frameOffset + offsetInFrame;
    const where = offsetInFrame === 0 ? '' : `at byte ${offset}, in `;
    return inContext(`${where}the frame at byte ${this.frameOffset}`, error, { code, offset });
  }
}
