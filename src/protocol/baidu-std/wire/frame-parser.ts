import { asBuffer, asBytes, NO_BYTES, type Bytes } from '../../../core/buffer/bytes.js';
import { IOBuf } from '../../../core/buffer/iobuf.js';
import { plainBytes } from '../../../core/buffer/pool.js';
import type { Sink } from '../../../core/buffer/sink.js';
import { checkFunction } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import { checkLimits, type FrameLimits } from '../../limits.js';
import { HEADER_SIZE } from './frame-head.js';
import { FrameReader, type Framing } from './frame-reader.js';
import type { RpcMeta } from './meta.js';
import type { StreamMeta } from './stream-meta.js';

/** Where a frame lies among the bytes that were parsed. */
interface Located {
  /** The position of the frame's first byte among all the bytes that were parsed. */
  readonly offset: number;
  /** The frame's size on the wire in bytes, including its header. */
  readonly size: number;
}

/** A call or a reply. In a reply with an error code, the message and the attachment are empty. */
export interface RpcFrame extends Located {
  /** Tells a call or a reply from the other kinds of `Frame`. */
  readonly kind: 'rpc';
  /** The frame's meta, which has `request` in a call and `response` in a reply. */
  readonly meta: RpcMeta;
  /** The serialized message, after its checksum has been verified and it has been decompressed. */
  readonly message: Uint8Array;
  /** The bytes that followed the message, which are yours to dispose of. */
  readonly attachment: IOBuf;
}

/** A `STRM` frame, which belongs to one of brpc's streams. */
export interface StreamFrame extends Located {
  /** Tells a stream's frame from the other kinds of `Frame`. */
  readonly kind: 'stream';
  /** Says which stream the frame belongs to, and what type of frame it is. */
  readonly meta: StreamMeta;
  /** The frame's data, which is yours to dispose of. */
  readonly data: IOBuf;
}

/** A call or a reply whose payload is unusable, as with a wrong checksum. The frames after it are unaffected. */
export interface DamagedFrame extends Located {
  /** Tells a damaged frame from the other kinds of `Frame`. */
  readonly kind: 'damaged';
  /** The frame's meta, which could still be read. */
  readonly meta: RpcMeta;
  /** What is wrong with the payload. */
  readonly error: TensorwireError;
}

/** One parsed frame of a baidu_std connection. Tell the three apart by `kind`. */
export type Frame = RpcFrame | StreamFrame | DamagedFrame;

/** Collects an attachment in pieces that double, so that memory follows what arrives, not what is announced. */
function collector(out: IOBuf, size: number): Sink {
  let piece = NO_BYTES;
  return {
    next() {
      out.appendRef(piece);
      piece = plainBytes(Math.min(size - out.length, Math.max(64 * 1024, out.length)));
      return piece.length > 0 ? piece : undefined;
    },
  };
}

/** Parses one direction of a baidu_std connection into frames. It does no I/O, and takes bytes split in any way. */
export class FrameParser {
  readonly #reader: FrameReader;
  #message = NO_BYTES;
  #data = new IOBuf();
  #failure: { thrown: unknown } | undefined;

  /** Makes a parser. `onFrame` gets each frame during the `push` that completes it, and owns the frame's IOBuf. */
  constructor(onFrame: (frame: Frame) => void, limits?: FrameLimits);
  /** @internal */
  // eslint-disable-next-line @typescript-eslint/unified-signatures -- this one is left out of the declarations
  constructor(onFrame: (frame: Frame) => void, limits: FrameLimits, framing: Framing);
  constructor(onFrame: (frame: Frame) => void, limits: FrameLimits = {}, framing?: Framing) {
    checkFunction('onFrame', onFrame);
    const handler = {
      openRpc: (meta: RpcMeta, message: Uint8Array): Sink => {
        this.#message = new Uint8Array(message);
        return collector(this.#data, meta.attachmentSize);
      },
      closeRpc: (meta: RpcMeta, error: TensorwireError | undefined): void => {
        const { message, data, ...located } = this.#takeFrame();
        if (error) data.dispose();
        onFrame(
          error
            ? { kind: 'damaged', ...located, meta, error }
            : { kind: 'rpc', ...located, meta, message, attachment: data },
        );
      },
      openStream: (_: StreamMeta, size: number): Sink => collector(this.#data, size),
      closeStream: (meta: StreamMeta, error: TensorwireError | undefined): void => {
        if (error) throw error;
        const { data, offset, size } = this.#takeFrame();
        onFrame({ kind: 'stream', offset, size, meta, data });
      },
    };
    this.#reader = new FrameReader(handler, checkLimits(limits), framing);
  }

  /** @internal Where the frame that is being read, or the next one, starts. */
  get frameStart(): number {
    return this.#reader.frameOffset;
  }

  /** @internal */
  get frameEnd(): number | undefined {
    return this.#reader.frameEnd;
  }

  /**
   * Parses the next bytes, copying what it needs. At malformed input it throws an error with an `offset`, after
   * delivering the frames before that point. Once it has thrown, so does every later call.
   */
  push(bytes: Bytes): void {
    const chunk = asBuffer(asBytes('bytes', bytes));
    this.#guarded(() => {
      this.#reader.push(chunk, chunk.length);
    });
  }

  /** Says that there are no more bytes. It throws if the last frame is incomplete. */
  end(): void {
    this.#guarded(() => {
      const error = this.#reader.truncation();
      if (error) throw error;
    });
  }

  /** Frees a frame that is half read. The parser takes no more bytes afterwards. */
  dispose(): void {
    this.#failure ??= { thrown: new TensorwireError('CLOSED', 'this parser has been disposed of') };
    this.#reader.stop();
    this.#data.dispose();
  }

  /** Calls `dispose` at the end of a `using` block. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  #guarded(action: () => void): void {
    if (this.#failure) throw this.#failure.thrown;
    try {
      action();
    } catch (thrown) {
      this.#failure = { thrown };
      this.dispose();
      throw thrown;
    }
  }

  #takeFrame(): Located & { message: Uint8Array; data: IOBuf } {
    const size = HEADER_SIZE + this.#reader.bodySize;
    const frame = { offset: this.#reader.received - size, size, message: this.#message, data: this.#data };
    this.#message = NO_BYTES;
    this.#data = new IOBuf();
    return frame;
  }
}

/** Parses all the baidu_std frames in `bytes`. Malformed or incomplete input throws an error with an `offset`. */
export function parseFrames(bytes: Bytes, limits?: FrameLimits): Frame[] {
  const frames: Frame[] = [];
  const parser = new FrameParser((frame) => frames.push(frame), limits);
  try {
    parser.push(bytes);
    parser.end();
  } catch (thrown) {
    frames.forEach(disposeFrame);
    throw thrown;
  }
  return frames;
}

export function disposeFrame(frame: Frame): void {
  if (frame.kind !== 'damaged') (frame.kind === 'rpc' ? frame.attachment : frame.data).dispose();
}
