// What the two ends of an HTTP/2 connection share.
import type { Http2Session, Http2Stream, SessionOptions, Settings } from 'node:http2';
import { addAbortSignal } from 'node:stream';
import { MAX_BODY_SIZE } from '../limits.js';
import { MAX_HEADER_SIZE } from './headers.js';

/** brpc never waits for credit: a message that does not fit the windows at once fails. */
const OPEN_WINDOW = 2 ** 30;
/** What a streaming call's sender may be ahead of its reader. */
const STREAMING_WINDOW = 4 * 1024 * 1024;
/** Windows do not count the frames' own headers. */
const FRAMING_ROOM = 16 * 1024 * 1024;
const MAX_HEADERS = 1024;

const windowFor = (maxBodySize: number): number =>
  Math.min(MAX_BODY_SIZE, Math.max(OPEN_WINDOW, 2 * maxBodySize));

/** The most that a peer which keeps to the windows can send while none of it is read. */
export const mostUnread = (maxBodySize: number): number => windowFor(maxBodySize) + FRAMING_ROOM;

export function sessionOptions(maxBodySize: number, settings: Settings): SessionOptions {
  return {
    settings: { initialWindowSize: windowFor(maxBodySize), maxHeaderListSize: MAX_HEADER_SIZE, ...settings },
    maxHeaderListPairs: MAX_HEADERS,
    // In megabytes. Node would refuse new streams whenever 10 of them wait to be written, and our own budgets bound that.
    maxSessionMemory: 4096,
  };
}

/** Settings do not cover the connection's own window. */
export function openWindow(session: Http2Session, maxBodySize: number): void {
  session.setLocalWindowSize(windowFor(maxBodySize));
}

/**
 * An open window gives no backpressure, and Node can size only all of a connection's windows together. A peer that makes or
 * takes a streaming call is not brpc, and so can be made to wait.
 */
export function narrowWindows(session: Http2Session): void {
  if (!session.destroyed) session.settings({ initialWindowSize: STREAMING_WINDOW });
}

/** Resets it with CANCEL. Node's `close` would end it in order first, and the peer would take what it has for the whole. */
export function cancel(stream: Http2Stream): void {
  addAbortSignal(AbortSignal.abort(), stream);
}
