import { IOBuf } from './iobuf.js';
import { addon, hasAddon, type NativeIOBuf } from './native.js';
import { free } from './pool.js';

interface Hiding {
  iobufAppendPooled(buf: NativeIOBuf, byteLength: number): void;
  /** Of its first block. Undefined where the runtime forbids external buffers. */
  iobufExpose(buf: NativeIOBuf, offset: number, byteLength: number): ArrayBuffer | undefined;
}

const hiding = addon as typeof addon & Hiding;

/** Too little for the collector to notice. */
export const MAX_VIEW_BYTES = 4 * 1024 * 1024;

/**
 * Pool memory that is an ArrayBuffer only where and while it is being used. V8 runs a full collection whenever buffers
 * have grown by some tens of MiB, which can free nothing of an owner's that disposes of all that it allocates.
 */
export class HiddenBytes {
  readonly #block = new IOBuf();
  #view: Uint8Array | undefined;

  /** It holds earlier bytes until it is written. Undefined if no view of it could be made. */
  static allocate(byteLength: number): HiddenBytes | undefined {
    if (!canView()) return undefined;
    const bytes = new HiddenBytes();
    hiding.iobufAppendPooled(bytes.#block.native, byteLength);
    bytes.#block.noteGrowth();
    return bytes;
  }

  /** Shares what the pool's `allocate` gave, which the caller has to free before any view is made. */
  static sharing(pooled: Uint8Array): HiddenBytes | undefined {
    if (!canView()) return undefined;
    const bytes = new HiddenBytes();
    bytes.#block.appendRef(pooled);
    return bytes;
  }

  /** Views that cover the range, each of which takes the place of the one before. */
  *views(start: number, end = this.#block.length): Iterable<Uint8Array> {
    for (let at = start; at < end; at += MAX_VIEW_BYTES)
      yield this.view(at, Math.min(end, at + MAX_VIEW_BYTES));
  }

  /** It takes the place of any earlier view, which is detached. */
  view(start = 0, end = this.#block.length): Uint8Array {
    this.hide();
    return (this.#view = new Uint8Array(
      hiding.iobufExpose(this.#block.native, start, end - start) as ArrayBuffer,
    ));
  }

  /** Detaches the view, unless another has taken its place. */
  hide(view = this.#view): void {
    if (view === undefined || view !== this.#view) return;
    free(view, true);
    this.#view = undefined;
  }

  /** Gives the memory up, as one view that `free` ends. */
  reveal(): Uint8Array {
    const view = this.view();
    this.#view = undefined;
    this.dispose();
    return view;
  }

  /** Shares the memory, which then outlasts `dispose`. */
  slice(start: number, end: number): IOBuf {
    return this.#block.slice(start, end);
  }

  dispose(): void {
    this.hide();
    this.#block.dispose();
  }
}

let viewable: boolean | undefined;

function canView(): boolean {
  if (viewable !== undefined) return viewable;
  if (!hasAddon()) return (viewable = false);
  const block = new IOBuf();
  hiding.iobufAppendPooled(block.native, 1);
  block.noteGrowth();
  const buffer = hiding.iobufExpose(block.native, 0, 1);
  if (buffer) addon.dispose(buffer);
  block.dispose();
  return (viewable = buffer !== undefined);
}
