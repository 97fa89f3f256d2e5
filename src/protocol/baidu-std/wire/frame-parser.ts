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

interface Located {
  /** Where the frame starts in the stream. */
  readonly offset: number;
  /** Its size on the wire, header included. */
  readonly size: number;
}

/** A call or a reply. In a reply with an error code, the message and the attachment are empty. */
export interface RpcFrame extends Located {
  readonly kind: 'rpc';
  readonly meta: RpcMeta;
  /** Verified and decompressed. */
  readonly message: Uint8Array;
  readonly attachment: IOBuf;
}

export interface StreamFrame extends Located {
  readonly kind: 'stream';
  readonly meta: StreamMeta;
  readonly data: IOBuf;
}

/** A call or a reply whose payload is unusable: a wrong checksum, say. The frames after it are unaffected. */
export interface DamagedFrame extends Located {
  readonly kind: 'damaged';
  readonly meta: RpcMeta;
  readonly error: TensorwireError;
}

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

/** Parses one direction of a baidu_std connection. It does no I/O, and how the bytes are split does not matter. */
export class FrameParser {
  readonly #reader: FrameReader;
  #message = NO_BYTES;
  #data = new IOBuf();
  #failure: { thrown: unknown } | undefined;

  /** `onFrame` gets each frame during the `push` that completes it, and owns its IOBuf. */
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
   * Copies what it needs from `bytes`. Where the stream stops making sense it throws, with an `offset`, after
   * delivering the frames before that point. Once it has thrown, so does every later call.
   */
  push(bytes: Bytes): void {
    const chunk = asBuffer(asBytes('bytes', bytes));
    this.#guarded(() => {
      this.#reader.push(chunk, chunk.length);
    });
  }

  /** Says that there are no more bytes. Throws if that cuts a frame short. */
  end(): void {
    this.#guarded(() => {
      const error = this.#reader.truncation();
      if (error) throw error;
    });
  }

  /** Drops a frame that is half read. The parser takes no more bytes. */
  dispose(): void {
    this.#failure ??= { thrown: new TensorwireError('CLOSED', 'this parser has been disposed of') };
    this.#reader.stop();
    this.#data.dispose();
  }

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

/** Every frame in `bytes`. Throws as `FrameParser` does, and if the last frame is cut short. */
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
