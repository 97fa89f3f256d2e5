// The addon's socket half. Nothing here validates: callers do.
import { addon } from '../buffer/native.js';
import type { Address } from './address.js';

declare const brand: unique symbol;
/** Owns a descriptor and reports its readiness. It lives until it is closed or its thread ends. */
export interface Watcher {
  readonly [brand]: 'Watcher';
}

export const READABLE = 1;
export const WRITABLE = 2;

/** Functions that return a number give a negative errno on failure. */
interface SocketAddon {
  socketListen(ip: string, port: number): number;
  socketConnect(ip: string, port: number): number;
  socketAccept(fd: number): number;
  socketError(fd: number): number;
  socketLocal(fd: number): Address | undefined;
  socketPeer(fd: number): Address | undefined;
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
