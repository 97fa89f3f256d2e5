import { Socket } from 'node:net';
import { constants } from 'node:os';
import { ignore } from '../../core/abort.js';
import { NO_BYTES } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { systemError, type TensorwireError } from '../../core/errors.js';
import type { SocketAddress } from '../address.js';
import { END, type Lending, type Link, type LinkListener } from '../link.js';
import { READABLE, sockets, WRITABLE, type Watcher } from './native.js';

const { EAGAIN, ECONNRESET, EPIPE } = constants.errno;
const DRAIN_BYTES = 64 * 1024;

export function socketError(action: string, errno: number): TensorwireError {
  return systemError('CONNECTION', action, errno, -errno);
}

export interface Ends {
  readonly local: SocketAddress;
  readonly remote: SocketAddress;
}

/** A link over a descriptor that the addon owns. `docs/architecture.md` says why this is not `node:net`. */
export class SocketLink implements Link, Lending {
  readonly peer: string;
  readonly lending: Lending = this;
  listener: LinkListener | undefined;
  /** Only changes how a failure is worded. */
  connecting = false;
  readonly #watcher: Watcher;
  /** Undefined once closed: the number may by then name some other file. */
  #fd: number | undefined;
  #events = 0;
  #keepsAlive = true;
  /** How the peer's side ended, as first seen. */
  #ending: 'orderly' | 'broken' | undefined;

  /** Takes the descriptor, even if this throws. */
  constructor(fd: number, peer: string) {
    const watcher = sockets.watcherOpen(fd, (events) => {
      this.#onReady(events);
    });
    if (typeof watcher === 'number') throw socketError('watch a socket', watcher);
    this.#watcher = watcher;
    this.#fd = fd;
    this.peer = peer;
  }

  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number {
    if (this.#fd === undefined) return END;
    const result = sockets.socketRead(this.#fd, first, firstStart, second, secondLength);
    if (result !== 0) return this.#countIn(result, 'read');
    this.#ending ??= 'orderly';
    return END;
  }

  /** The addresses of both ends, as the kernel has them. Undefined once the connection has gone. */
  ends(): Ends | undefined {
    if (this.#fd === undefined) return undefined;
    const [local, remote] = [sockets.socketLocal(this.#fd), sockets.socketPeer(this.#fd)];
    return local && remote && { local, remote };
  }

  /** Gives this end an address, which a Unix socket that has connected lacks. */
  nameLocalEnd(): void {
    if (this.#fd !== undefined) sockets.socketName(this.#fd);
  }

  /** An orderly close acknowledges all that the peer had. A reset can overtake an acknowledgement. */
  deliveredOf(count: number): number {
    if (this.#ending !== 'orderly' || this.#fd === undefined) return count;
    return count - sockets.socketUnacknowledged(this.#fd);
  }

  /** Up to `count` of the next bytes, which stay to be read. Undefined if none have come; empty at the end. */
  peek(count: number): Buffer | undefined {
    const bytes = Buffer.alloc(count);
    const result = this.#fd === undefined ? 0 : sockets.socketPeek(this.#fd, bytes);
    return result === -EAGAIN ? undefined : bytes.subarray(0, Math.max(0, result));
  }

  toNodeSocket(): Socket {
    const fd = this.#fd === undefined ? -ECONNRESET : sockets.socketDuplicate(this.#fd);
    this.close();
    if (fd < 0) throw socketError('hand a socket over', fd);
    // Whoever takes it reports its errors; without a listener, one in between would end the process.
    return new Socket({ fd, readable: true, writable: true }).on('error', () => undefined);
  }

  write(bytes: IOBuf): number {
    const result = this.#fd === undefined ? -ECONNRESET : bytes.tryWriteTo(this.#fd, Number.MAX_SAFE_INTEGER);
    return this.#countIn(result, 'write');
  }

  writeBytes(bytes: Uint8Array, length: number): number {
    const result = this.#fd === undefined ? -ECONNRESET : sockets.socketWrite(this.#fd, bytes, length);
    return this.#countIn(result, 'write');
  }

  lend(bytes: IOBuf, loan: IOBuf, mayLend: boolean): number {
    const result = sockets.watcherLend(this.#watcher, bytes.native, loan.native, mayLend);
    return bytes.notePopped(this.#countIn(result, 'write'));
  }

  linger(onClosed: () => void): void {
    const finish = (): void => {
      this.close();
      onClosed();
    };
    const fd = this.#fd;
    if (fd === undefined || sockets.socketFinish(fd) < 0) {
      finish();
      return;
    }
    const drain = new Uint8Array(DRAIN_BYTES);
    const onReadable = (): void => {
      const result = sockets.socketRead(fd, NO_BYTES, 0, drain, drain.length);
      if (result <= 0 && result !== -EAGAIN) finish();
    };
    this.listener = { onReadable, onWritable: ignore, onError: finish };
    this.watch(true, false);
    this.keepAlive(false);
  }

  watch(readable: boolean, writable: boolean): void {
    const events = (readable ? READABLE : 0) | (writable ? WRITABLE : 0);
    if (events !== this.#events) sockets.watcherWatch(this.#watcher, (this.#events = events));
  }

  keepAlive(wanted: boolean): void {
    if (wanted !== this.#keepsAlive) sockets.watcherKeepAlive(this.#watcher, (this.#keepsAlive = wanted));
  }

  close(): void {
    this.#fd = this.listener = undefined;
    sockets.watcherClose(this.#watcher);
  }

  /** The count in a system call's result, which is 0 if it would have blocked. */
  #countIn(result: number, action: string): number {
    if (result >= 0) return result;
    if (result === -EAGAIN) return 0;
    throw this.#failure(action, result);
  }

  #failure(action: string, errno: number): TensorwireError {
    // As the first error, EPIPE means that the peer had closed in order before it was written to.
    this.#ending ??= errno === -EPIPE ? 'orderly' : 'broken';
    return socketError(action, errno);
  }

  #onReady(events: number): void {
    if (events < 0) {
      this.#onFailure();
      return;
    }
    if (events & READABLE) this.listener?.onReadable();
    if (events & WRITABLE) this.listener?.onWritable();
  }

  #onFailure(): void {
    const errno = (this.#fd !== undefined && sockets.socketError(this.#fd)) || -ECONNRESET;
    this.listener?.onError(
      this.#failure(this.connecting ? `connect to ${this.peer}` : 'use the connection', errno),
    );
  }
}
