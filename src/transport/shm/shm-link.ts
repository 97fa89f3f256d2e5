import { constants } from 'node:os';
import type { IOBuf } from '../../core/buffer/iobuf.js';
import { addon, type NativeIOBuf } from '../../core/buffer/native.js';
import { countCopy } from '../../core/buffer/pool.js';
import { sharedView } from '../../core/buffer/shared.js';
import { END, type Link, type LinkListener, type Sharing } from '../link.js';
import { READABLE, WRITABLE } from '../socket/native.js';
import { socketError } from '../socket/socket-link.js';

declare const brand: unique symbol;
interface NativeLink {
  readonly [brand]: 'ShmLink';
}

/** native/shm/channel.h has the contracts. A peer that breaks the rules makes these throw `CONNECTION`. */
interface ShmAddon {
  shmIdentify(fd: number): { pid: number; uid: number } | undefined;
  /** Takes the descriptor, even on failure. */
  shmOpen(fd: number, connects: boolean, handsOver: boolean, callback: (events: number) => void): NativeLink;
  shmRead(
    link: NativeLink,
    first: Uint8Array,
    firstStart: number,
    second: Uint8Array,
    secondLength: number,
  ): number;
  shmWrite(link: NativeLink, bytes: NativeIOBuf): number;
  shmWriteBytes(link: NativeLink, bytes: Uint8Array, length: number): number;
  shmNextSize(link: NativeLink): number;
  shmPendingBytes(link: NativeLink): number;
  shmUnreadBytes(link: NativeLink): number;
  shmTakeNext(link: NativeLink): ArrayBuffer | undefined;
  shmLend(link: NativeLink, bytes: NativeIOBuf): number;
  shmClaim(link: NativeLink, id: number, size: number): ArrayBuffer | undefined;
  shmKeepUnclaimed(link: NativeLink, wanted: boolean): void;
  shmWatch(link: NativeLink, events: number): void;
  shmKeepAlive(link: NativeLink, wanted: boolean): void;
  shmClose(link: NativeLink): void;
}

export const shm = addon as unknown as ShmAddon;

function written(count: number): number {
  if (count < 0) throw socketError('write', -constants.errno.EPIPE);
  return count;
}

/** A link over two rings in shared memory. */
export class ShmLink implements Link, Sharing {
  peer: string;
  readonly sharing: Sharing | undefined;
  readonly writesCheaply = true;
  listener: LinkListener | undefined;
  readonly #native: NativeLink;
  #open = true;
  #events = 0;
  #keepsAlive = true;

  /** Takes the descriptor of a Unix socket, even if this throws. */
  constructor(fd: number, peer: string, connects: boolean, handsOver: boolean) {
    this.peer = peer;
    this.sharing = handsOver ? this : undefined;
    this.#native = shm.shmOpen(fd, connects, handsOver, (events) => {
      if (events & READABLE) this.listener?.onReadable();
      if (events & WRITABLE) this.listener?.onWritable();
    });
  }

  read(first: Uint8Array, firstStart: number, second: Uint8Array, secondLength: number): number {
    const count = this.#open ? shm.shmRead(this.#native, first, firstStart, second, secondLength) : END;
    if (count > 0) countCopy(Math.min(count, first.length - firstStart));
    return count;
  }

  write(bytes: IOBuf): number {
    return bytes.notePopped(written(shm.shmWrite(this.#native, bytes.native)));
  }

  writeBytes(bytes: Uint8Array, length: number): number {
    const count = written(shm.shmWriteBytes(this.#native, bytes, length));
    countCopy(count);
    return count;
  }

  get pendingBytes(): number {
    return shm.shmPendingBytes(this.#native);
  }

  deliveredOf(count: number): number {
    return count - shm.shmUnreadBytes(this.#native);
  }

  get nextSize(): number {
    return shm.shmNextSize(this.#native);
  }

  takeNext(): Uint8Array {
    return sharedView(shm.shmTakeNext(this.#native));
  }

  lend(bytes: IOBuf): number {
    return shm.shmLend(this.#native, bytes.native);
  }

  claim(id: number, size: number): Uint8Array | undefined {
    const buffer = shm.shmClaim(this.#native, id, size);
    return buffer && sharedView(buffer);
  }

  keepUnclaimed(wanted: boolean): void {
    shm.shmKeepUnclaimed(this.#native, wanted);
  }

  watch(readable: boolean, writable: boolean): void {
    const events = (readable ? READABLE : 0) | (writable ? WRITABLE : 0);
    if (events !== this.#events) shm.shmWatch(this.#native, (this.#events = events));
  }

  keepAlive(wanted: boolean): void {
    if (wanted !== this.#keepsAlive) shm.shmKeepAlive(this.#native, (this.#keepsAlive = wanted));
  }

  close(): void {
    this.#open = false;
    this.listener = undefined;
    shm.shmClose(this.#native);
  }
}
