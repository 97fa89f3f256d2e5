import { IOBuf } from './iobuf.js';
import { addon, type NativeIOBuf } from './native.js';
import { free } from './pool.js';

interface Hiding {
  iobufAppendPooled(buf: NativeIOBuf, byteLength: number): void;
  /** Of its first block. Undefined where the runtime forbids external buffers. */
  iobufExpose(buf: NativeIOBuf, offset: number, byteLength: number): ArrayBuffer | undefined;
}

const hiding = addon as typeof addon & Hiding;

/**
 * Pool memory that is an ArrayBuffer only where and while it is being used. V8 runs a full collection whenever buffers
 * have grown by some tens of MiB, which can free nothing of an owner's that disposes of all that it allocates.
 */
export class HiddenBytes {
  readonly #block = new IOBuf();
  #view: Uint8Array | undefined;

  /** It holds earlier bytes until it is written. Undefined if no view of it could be made. */
  static allocate(byteLength: number): HiddenBytes | undefined {
    const bytes = new HiddenBytes();
    hiding.iobufAppendPooled(bytes.#block.native, byteLength);
    bytes.#block.noteGrowth();
    if ((canView ??= bytes.#canView())) return bytes;
    bytes.dispose();
    return undefined;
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

  #canView(): boolean {
    const buffer = hiding.iobufExpose(this.#block.native, 0, 1);
    if (buffer) addon.dispose(buffer);
    return buffer !== undefined;
  }
}

let canView: boolean | undefined;
