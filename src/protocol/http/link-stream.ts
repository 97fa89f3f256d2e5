import { Duplex } from 'node:stream';
// Not the global, which a user's fake timers would replace.
import { setImmediate } from 'node:timers';
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { IOBuf } from '../../core/buffer/iobuf.js';
import { discard } from '../../core/buffer/pool.js';
import { asError, type TensorwireError } from '../../core/errors.js';
import { END, type Link, type LinkListener } from '../../transport/link.js';

const SMALL_PART = 1024;

const scratch = Buffer.allocUnsafeSlow(128 * 1024);

/**
 * A link, for a client's HTTP/2 session. Given a socket, Node's session does not read while a write of its own waits; so
 * with open windows, two of them that both write more than the sockets hold would wait for each other for ever. This goes
 * on reading meanwhile, up to `maxUnread`. The session copies all that passes through here, in both directions.
 */
export class LinkStream extends Duplex implements LinkListener {
  bytesRead = 0;
  bytesWritten = 0;
  readonly #link: Link;
  readonly #onBroken: (error: TensorwireError) => void;
  readonly #unwritten = new IOBuf();
  /** Of the write in progress. */
  readonly #parts: [chunk: Buffer, done: () => void][] = [];
  #needsDrain = false;
  #reading = true;
  #ended = false;

  /** Takes the link. Its failure is told to `onBroken`, and shows here as the end, so that the bytes which have come are not lost. */
  constructor(link: Link, maxUnread: number, onBroken: (error: TensorwireError) => void) {
    super({ readableHighWaterMark: maxUnread });
    this.#link = link;
    this.#onBroken = onBroken;
    link.listener = this;
    this.#watch();
    // Left open, it would be shut down by Node's wrapper, which ends the process if the session writes meanwhile.
    this.once('end', () => this.destroy());
  }

  ref(): void {
    if (!this.destroyed) this.#link.keepAlive(true);
  }

  unref(): void {
    if (!this.destroyed) this.#link.keepAlive(false);
  }

  /** Once a turn, since only then do readers run and place their tensors. Until they have, what arrives has to be kept. */
  onReadable(): void {
    if (this.#reading) this.#read();
  }

  onWritable(): void {
    try {
      for (let count; this.#unwritten.length > 0 && (count = this.#link.write(this.#unwritten, 'copy'));)
        this.bytesWritten += count;
    } catch (thrown) {
      // Not from within the session's write: Node ends the process if the session is given bytes meanwhile.
      setImmediate(this.onError.bind(this, asError(thrown)));
    }
    if (this.#unwritten.length === 0) this.#finishWrite();
    this.#watch();
  }

  onError(error: TensorwireError): void {
    this.#onBroken(error);
    while (this.#read() > 0);
    this.#end();
  }

  override _read(): void {
    this.#reading = true;
    this.#watch();
  }

  /**
   * Node's wrapper corks, writes each part of each frame, and uncorks. A Writable's own queue would only add to the cost of each.
   * The sessions of Bun and Deno give no callback, and go by the result and `drain`.
   */
  override write(chunk: Buffer, done?: unknown): boolean {
    if (done) this.#parts.push([chunk, done as () => void]);
    if (!this.#ended) this.#unwritten[chunk.length < SMALL_PART ? 'appendCopy' : 'appendRef'](chunk);
    if (this.writableCorked === 0) this.onWritable();
    if (done || this.#unwritten.length === 0) return true;
    this.#needsDrain = true;
    return false;
  }

  override uncork(): void {
    super.uncork();
    this.onWritable();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#end();
    done(error);
  }

  /** Gives the count. */
  #read(): number {
    if (this.#ended) return END;
    let count = END;
    try {
      count = this.#link.read(scratch, 0, NO_BYTES, 0);
    } catch (thrown) {
      this.#onBroken(asError(thrown));
    }
    if (count === END) this.#end();
    if (count <= 0) return count;
    this.bytesRead += count;
    const bytes = scratch.subarray(0, count);
    if (this.readableFlowing && this.readableLength === 0) this.emit('data', bytes);
    else if (!(this.#reading = this.push(Buffer.from(bytes)))) this.#watch();
    return count;
  }

  #watch(): void {
    if (!this.#ended) this.#link.watch(this.#reading, this.#unwritten.length > 0);
  }

  #finishWrite(): void {
    for (const [chunk, done] of this.#parts.splice(0)) {
      discard(chunk);
      done();
    }
    if (this.#needsDrain) process.nextTick(() => this.emit('drain'));
    this.#needsDrain = false;
  }

  #end(): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#link.close();
    this.#unwritten.dispose();
    this.#finishWrite();
    if (!this.destroyed) this.push(null);
  }
}
