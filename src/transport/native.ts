// The addon's sockets and watchers, on which the transports are built. Nothing here validates: callers do.
import { addon, type NativeIOBuf } from '../core/buffer/native.js';
import type { SocketAddress } from './address.js';

declare const brand: unique symbol;
/** Owns a descriptor and reports its readiness. It lives until it is closed or its thread ends. */
export interface Watcher {
  readonly [brand]: 'Watcher';
}

export const READABLE = 1;
export const WRITABLE = 2;

/** Functions that return a number give a negative errno on failure. */
interface SocketAddon {
  /** With no port, `host` is the path of a Unix socket. */
  socketListen(host: string, port: number | undefined, sharePort: boolean): number;
  socketConnect(host: string, port: number | undefined): number;
  socketDuplicate(fd: number): number;
  socketPeek(fd: number, out: Uint8Array): number;
  /** Sends the end of the stream, and leaves reading open. */
  socketFinish(fd: number): number;
  socketAccept(fd: number): number;
  socketError(fd: number): number;
  socketLocal(fd: number): SocketAddress | undefined;
  socketPeer(fd: number): SocketAddress | undefined;
  /** native/core/socket.h has the contracts of these three. */
  socketDetectDeadPeer(fd: number, timeoutMs: number): void;
  socketName(fd: number): void;
  socketUnacknowledged(fd: number): number;
  socketRead(
    fd: number,
    first: Uint8Array,
    firstStart: number,
    second: Uint8Array,
    secondLength: number,
  ): number;
  socketWrite(fd: number, bytes: Uint8Array): number;

  /** Takes the descriptor, even on failure. `events` is negative once the socket has an error; watching then stops. */
  watcherOpen(fd: number, callback: (events: number) => void): Watcher | number;
  watcherWatch(watcher: Watcher, events: number): void;
  /** native/core/splice_writer.h has the contract. */
  watcherSplice(watcher: Watcher, bytes: NativeIOBuf, inFlight: NativeIOBuf, byReference: boolean): number;
  watcherKeepAlive(watcher: Watcher, wanted: boolean): void;
  watcherClose(watcher: Watcher): void;

  /** How long this thread's event loop stays awake after an event on a link. */
  setSpin(microseconds: number): void;
}

export const sockets = addon as unknown as SocketAddon;

/** Waking a thread costs about this much. */
const SPIN_MICROSECONDS = 50;
sockets.setSpin(process.env.TENSORWIRE_SPIN === '0' ? 0 : SPIN_MICROSECONDS);
