// The addon's socket half. Nothing here validates: callers do.
import { addon } from '../buffer/native.js';
import type { HostPort } from './address.js';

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
  socketAccept(fd: number): number;
  socketError(fd: number): number;
  socketLocal(fd: number): HostPort | undefined;
  socketPeer(fd: number): HostPort | undefined;
  socketRead(
    fd: number,
    first: Uint8Array,
    firstStart: number,
    second: Uint8Array,
    secondLength: number,
  ): number;

  /** Takes the descriptor, even on failure. `events` is negative once the socket has an error; watching then stops. */
  watcherOpen(fd: number, callback: (events: number) => void): Watcher | number;
  watcherWatch(watcher: Watcher, events: number): void;
  watcherKeepAlive(watcher: Watcher, wanted: boolean): void;
  watcherClose(watcher: Watcher): void;
}

export const sockets = addon as unknown as SocketAddon;
