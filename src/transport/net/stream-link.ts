import type { Socket } from 'node:net';
// Not the global, which a user's fake timers would replace.
import { setImmediate } from 'node:timers';
import { ignore } from '../../core/abort.js';
import { NO_BYTES } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { countCopy } from '../../core/buffer/pool.js';
import type { TensorwireError } from '../../core/errors.js';
import { brokenPipe, streamError } from '../errors.js';
import { END, type LinkListener, type OverSocket, type TransportName } from '../link.js';

/** The most that Node is given at once, and so the most that a peer which does not read makes a link hold. */
const CHUNK = 512 * 1024;
/** What one write may copy before the event loop gets a turn. */
const WRITE_BYTES = 8 * CHUNK;
const LEAST_REUSED = 64 * 1024;

/** A buffer of `CHUNK` bytes that Node is done with. A new one would have its pages faulted in. */
let spare: Uint8Array | undefined;

/**
 * A link over one of Node's sockets: for TLS, and for all connections where there is no addon. Node gets only copies, since it
 * keeps pointers to what it is given.
 */
export class StreamLink implements OverSocket {
  readonly peer: string;
  readonly transport: TransportName;
  /** Node stops reading at its high-water mark, so what waits there is bounded as a kernel's buffer is. */
  readonly heldBytes = 0;
  readonly onPeerRead = ignore;
  copiedAhead = 0;
  listener: LinkListener | undefined;
  readonly #socket: Socket;
  #chunk = NO_BYTES;
  #ended = false;
  #error: TensorwireError | undefined;
  #wantsRead = false;
  #wantsWrite = false;
  /** The copy that Node has, until the kernel has all of it. */
  #writing: Uint8Array | undefined;
  #scheduled = false;

  constructor(socket: Socket, peer: string, transport: TransportName) {
    this.peer = peer;
    this.transport = transport;
    this.#socket = socket;
    socket.allowHalfOpen = true;
    socket.on('readable', this.#notify).on('error', (error) => {
      this.#fail(streamError('use the connection', error));
    });
    for (const event of ['end', 'close']) {
      socket.on(event, () => {
        this.#ended = true;
        this.#notify();
      });
    }
  }

  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number {
    const count = this.#copyInto(first, firstStart, first.length);
    countCopy(count);
    const total = count + (firstStart + count < first.length ? 0 : this.#copyInto(second, 0, secondLength));
    if (total === 0 && this.#error) throw this.#error;
    return total === 0 && this.#ended ? END : total;
  }

  peek(count: number): Uint8Array | undefined {
    return this.#hasBytes() || this.#ended || this.#error ? this.#chunk.subarray(0, count) : undefined;
  }

  /** Counts bytes only once the kernel has them, so that closing an empty queue loses nothing. */
  write(bytes: IOBuf | Uint8Array): number {
    if (bytes instanceof Uint8Array) {
      if (this.copiedAhead > 0 || !this.#send(Buffer.from(bytes))) return 0;
      this.copiedAhead = 0;
      return bytes.length;
    }
    let count = 0;
    while (this.#writing === undefined) {
      const sent = bytes.popFront(this.copiedAhead);
      this.copiedAhead -= sent;
      count += sent;
      const chunk = count < WRITE_BYTES ? frontOf(bytes, count === 0) : NO_BYTES;
      if (chunk.length === 0) break;
      this.#send(chunk);
    }
    return count;
  }

  canShare(): boolean {
    return false;
  }

  deliveredOf(count: number): number {
    return count + this.copiedAhead;
  }

  /** Node does not tell what the peer has acknowledged. */
  inDoubt(): boolean {
    return false;
  }

  watch(readable: boolean, writable: boolean): void {
    const resumed = readable && !this.#wantsRead;
    this.#wantsRead = readable;
    this.#wantsWrite = writable;
    if (resumed || (writable && !this.#writing)) this.#schedule();
  }

  keepAlive(wanted: boolean): void {
    this.#socket[wanted ? 'ref' : 'unref']();
  }

  toNodeSocket(): Socket {
    this.listener = undefined;
    this.#socket.allowHalfOpen = false;
    if (this.#chunk.length > 0) this.#socket.unshift(this.#chunk);
    this.#chunk = NO_BYTES;
    return this.#socket.off('readable', this.#notify);
  }

  close(): void {
    this.listener = undefined;
    this.#socket.destroy();
  }

  /** True if the kernel has taken all of it already, as it mostly does on a plain socket. */
  #send(chunk: Uint8Array): boolean {
    const socket = this.#socket;
    this.#writing = chunk;
    this.copiedAhead = chunk.length;
    socket.write(chunk, (error) => {
      // The socket's own error event comes first, and says more if there is one.
      if (error) setImmediate(this.#fail.bind(this, brokenPipe()));
      if (error || this.#writing !== chunk) return;
      this.#onSent(chunk);
      this.#notify();
    });
    if (socket.writableLength > 0 || !socket.writable) return false;
    this.#onSent(chunk);
    return true;
  }

  #onSent(chunk: Uint8Array): void {
    this.#writing = undefined;
    // Node also calls back with no error for a write that closing has cancelled.
    if (chunk.buffer.byteLength === CHUNK && !this.#socket.destroyed) spare = new Uint8Array(chunk.buffer);
  }

  #fail(error: TensorwireError): void {
    if (this.#error) return;
    this.#error = error;
    this.listener?.onError(error);
  }

  #hasBytes(): boolean {
    if (this.#chunk.length === 0) this.#chunk = (this.#socket.read() as Buffer | null) ?? NO_BYTES;
    return this.#chunk.length > 0;
  }

  #copyInto(target: Uint8Array, start: number, end: number): number {
    let at = start;
    while (at < end && this.#hasBytes()) {
      const chunk = this.#chunk;
      const whole = chunk.length <= end - at;
      const part = whole ? chunk : chunk.subarray(0, end - at);
      target.set(part, at);
      at += part.length;
      this.#chunk = whole ? NO_BYTES : chunk.subarray(part.length);
    }
    return at - start;
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.#notify();
    });
  }

  #notifyReadable(): void {
    if (this.#wantsRead) this.listener?.onReadable();
    // Node announces bytes once, and a link's events repeat for as long as they hold.
    if (
      this.listener &&
      this.#wantsRead &&
      (this.#chunk.length + this.#socket.readableLength > 0 || this.#ended)
    )
      this.#schedule();
  }

  readonly #notify = (): void => {
    if (this.#wantsWrite && !this.#writing) this.listener?.onWritable();
    this.#notifyReadable();
  };
}

function newChunk(size: number): Uint8Array {
  if (size < LEAST_REUSED) return Buffer.allocUnsafe(size);
  const whole = spare ?? Buffer.allocUnsafeSlow(CHUNK);
  spare = undefined;
  return whole.subarray(0, size);
}

/** A copy of the front. As a descriptor's write does, it stops short of lost memory, and fails only if that comes `first`. */
function frontOf(bytes: IOBuf, first: boolean): Uint8Array {
  for (let size = Math.min(CHUNK, bytes.hostPrefix); size > 0; size >>= 1) {
    try {
      const chunk = newChunk(size);
      bytes.copyTo(chunk);
      return chunk;
    } catch (thrown) {
      if (size === 1 && first) throw thrown;
    }
  }
  return NO_BYTES;
}
