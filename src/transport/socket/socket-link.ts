import { Socket } from 'node:net';
import { constants } from 'node:os';
import { ignore } from '../../core/abort.js';
import { LARGE_COUNT, NO_BYTES } from '../../core/buffer/bytes.js';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import type { TensorwireError } from '../../core/errors.js';
import type { SocketAddress } from '../address.js';
import { socketError } from '../errors.js';
import { END, type OverSocket, type WriteMode } from '../link.js';
import { sockets } from '../native.js';
import { WatchedLink } from '../watched-link.js';
import { LentPages } from './lent-pages.js';

const { EAGAIN, ECONNRESET, EPIPE } = constants.errno;
const DRAIN_BYTES = 64 * 1024;

export interface Ends {
  readonly local: SocketAddress;
  readonly remote: SocketAddress;
}

/** A link over a descriptor that the addon owns. `docs/architecture.md` says why this is not `node:net`. */
export class SocketLink extends WatchedLink implements OverSocket {
  readonly peer: string;
  readonly transport: 'tcp' | 'unix';
  readonly heldBytes = 0;
  /** Only changes how a failure is worded. */
  connecting = false;
  readonly #lent: LentPages | undefined;
  /** Undefined once closed: the number may by then name some other file. */
  #fd: number | undefined;
  #written = LARGE_COUNT;
  /** The socket's first error, as a negative errno. */
  #errno = 0;

  /** Takes the descriptor, even if this throws. */
  constructor(fd: number, peer: string, lendPages = false) {
    super((callback) => sockets.watcherOpen(fd, callback));
    this.#lent = lendPages ? new LentPages() : undefined;
    this.#fd = fd;
    this.#written = 0;
    this.peer = peer;
    this.transport = peer.startsWith('unix:') ? 'unix' : 'tcp';
  }

  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number {
    if (this.#fd === undefined) return END;
    const result = sockets.socketRead(this.#fd, first, firstStart, second, secondLength);
    return result === 0 ? END : this.#countIn(result, 'read');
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

  /**
   * As the first error, EPIPE means that the peer closed in order, which acknowledged all that it had, and then refused more.
   * Neither half is proof alone: a peer may close only its sending side and read on, and a reset can overtake an acknowledgement.
   */
  deliveredOf(count: number): number {
    if (this.#fd === undefined || this.#firstError(this.#fd) !== -EPIPE) return count;
    return count - sockets.socketUnacknowledged(this.#fd);
  }

  inDoubt(): boolean {
    const fd = this.#fd;
    return fd !== undefined && this.#firstError(fd) === 0 && sockets.socketUnacknowledged(fd) > 0;
  }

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

  write(bytes: IOBuf | Uint8Array, mode: WriteMode): number {
    if (this.#fd === undefined) throw this.#failure('write', -ECONNRESET);
    const result =
      bytes instanceof Uint8Array
        ? sockets.socketWrite(this.#fd, bytes)
        : (this.#lent?.write(this.watcher, bytes, this.#written, mode) ??
          bytes.tryWriteTo(this.#fd, Number.MAX_SAFE_INTEGER));
    if (result > 0) this.#written += result;
    return this.#countIn(result, 'write');
  }

  canShare(): boolean {
    return false;
  }

  onPeerRead(count: number): void {
    this.#lent?.releaseBefore(count);
  }

  /** Pages that the peer has yet to read outlive our end, so the socket keeps those until the peer has closed too. */
  close(): void {
    const fd = this.#fd;
    if (fd === undefined) return;
    this.#fd = this.listener = undefined;
    const finish = (): void => {
      sockets.watcherClose(this.watcher);
      this.#lent?.bytes.dispose();
    };
    if (!this.#lent?.bytes.length || sockets.socketFinish(fd) < 0) {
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

  /** The count in a system call's result, which is 0 if it would have blocked. */
  #countIn(result: number, action: string): number {
    if (result >= 0) return result;
    if (result === -EAGAIN) return 0;
    throw this.#failure(action, result);
  }

  #firstError(fd: number): number {
    return (this.#errno ||= sockets.socketError(fd));
  }

  #failure(action: string, errno: number): TensorwireError {
    this.#errno ||= errno;
    return socketError(action, errno);
  }

  protected override onFailure(): void {
    const errno = (this.#fd !== undefined && this.#firstError(this.#fd)) || -ECONNRESET;
    this.listener?.onError(
      this.#failure(this.connecting ? `connect to ${this.peer}` : 'use the connection', errno),
    );
  }
}
