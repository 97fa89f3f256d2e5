import { setImmediate } from 'node:timers/promises';
import { throwIfAborted, unlessAborted } from '../abort.js';
import { detachedError, stillHolds } from '../buffer/bytes.js';
import { IOBuf } from '../buffer/iobuf.js';
import { OpaquePlace } from '../buffer/opaque-place.js';
import { invalid } from '../checks.js';
import { asError, inContext, type TensorwireError } from '../errors.js';
import type { CudaDevice } from './device.js';
import { cuda, submit } from './native.js';
import { CHUNK_SIZE, CHUNKS_IN_FLIGHT, returnChunk, takeChunk, type Chunk } from './staging.js';

interface Piece {
  /** Counted from where the download began. */
  readonly start: number;
  readonly size: number;
  /** Never rejects. */
  arriving?: Promise<void>;
  chunk?: Chunk | undefined;
  failure?: TensorwireError;
  dropped?: boolean;
}

/** Brings the device memory at the front of an IOBuf to the host, a few chunks ahead of whoever consumes it. */
export class Download {
  readonly #source: IOBuf;
  readonly #pieces: Piece[] = [];
  #position = 0;

  /** Nothing but `consume` may take from the front of `source` while `front` gives bytes or a promise. */
  constructor(source: IOBuf) {
    this.#source = source;
  }

  /**
   * A copy of the source's first bytes, valid until the caller returns to the event loop; or a promise, after which to
   * ask again; or undefined if those bytes are on the host.
   */
  front(): Uint8Array | Promise<void> | undefined {
    while (this.#pieces.length < CHUNKS_IN_FLIGHT && this.#request());
    const [piece] = this.#pieces;
    if (piece?.failure) throw piece.failure;
    return piece?.chunk?.bytes.subarray(this.#position - piece.start, piece.size) ?? piece?.arriving;
  }

  /** Drops `count` bytes of what `front` gave, from the source too. */
  consume(count: number): void {
    this.#position += this.#source.popFront(count);
    const [piece] = this.#pieces;
    if (piece && this.#position === piece.start + piece.size) this.#pieces.splice(0, 1).forEach(drop);
  }

  /** Gives up what has been fetched ahead. Asking again fetches it again. */
  readonly cancel = (): void => {
    this.#pieces.splice(0).forEach(drop);
  };

  #request(): boolean {
    const last = this.#pieces.at(-1);
    const start = last ? last.start + last.size : this.#position;
    const { size, ordinal } = cuda.cudaRun(this.#source.native, start - this.#position, CHUNK_SIZE);
    if (size === 0) return false;
    const piece: Piece = { start, size };
    piece.arriving = this.#fetch(piece, `cuda:${ordinal}`);
    this.#pieces.push(piece);
    return true;
  }

  async #fetch(piece: Piece, device: CudaDevice): Promise<void> {
    let chunk: Chunk | undefined;
    try {
      const { bytes } = (chunk = await takeChunk(device));
      const position = piece.start - this.#position;
      if (!piece.dropped)
        await submit(cuda.cudaDownload, this.#source.native, position, bytes.subarray(0, piece.size));
      piece.chunk = chunk;
      chunk.evict = this.cancel;
      if (piece.dropped) drop(piece);
    } catch (thrown) {
      piece.failure = inContext('the copy from the GPU', asError(thrown));
      if (chunk) returnChunk(chunk, true);
    }
  }
}

function drop(piece: Piece): void {
  piece.dropped = true;
  if (piece.chunk) returnChunk(piece.chunk);
  piece.chunk = undefined;
}

/** Host bytes that are visited between turns of the event loop. */
const STEP = 4 * 1024 * 1024;

/**
 * Shows `visit` all of the bytes in order, wherever they are, without holding up the event loop. Each view is valid only
 * during that call. It consumes `source`, even if it fails.
 */
export async function visitAll(
  source: IOBuf,
  visit: (bytes: Uint8Array) => void,
  signal?: AbortSignal,
): Promise<void> {
  const download = new Download(source);
  try {
    while (source.length > 0) {
      throwIfAborted('the copy', signal);
      const front = source.onDevice ? download.front() : undefined;
      if (front instanceof Promise) {
        await unlessAborted('the copy', front, signal);
      } else if (front) {
        visit(front);
        download.consume(front.length);
      } else {
        const count = Math.min(STEP, source.hostPrefix);
        source.visit(count, visit);
        source.popFront(count);
        if (count === STEP) await setImmediate();
      }
    }
  } finally {
    download.cancel();
    source.dispose();
  }
}

/** Copies all of `source`, which it consumes, to the start of `target`. */
export function gatherInto(source: IOBuf, target: Uint8Array, signal?: AbortSignal): Promise<void> {
  const { length } = target;
  let at = 0;
  const copy = (bytes: Uint8Array): void => {
    if (!stillHolds(target, length)) throw detachedError('the destination');
    target.set(bytes, at);
    at += bytes.length;
  };
  return visitAll(source, copy, signal);
}

/** Copies an IOBuf to host memory, so that bytes which were on a GPU can be read. The original stays yours. */
export async function toHost(bytes: IOBuf): Promise<IOBuf> {
  if (!(bytes instanceof IOBuf)) throw invalid('bytes', bytes, 'it must be an IOBuf');
  const copy = new OpaquePlace(bytes.length, Infinity);
  try {
    await gatherInto(bytes.slice(), copy.place);
    return copy.seal();
  } finally {
    copy.dispose();
  }
}
