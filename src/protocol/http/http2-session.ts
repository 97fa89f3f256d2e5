// What the two ends of an HTTP/2 connection share.
import type { Http2Session, Http2Stream, SessionOptions, Settings } from 'node:http2';
import type { Socket } from 'node:net';
import { addAbortSignal, Duplex } from 'node:stream';
import { NO_BYTES } from '../../core/buffer/bytes.js';
import { discard } from '../../core/buffer/pool.js';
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

/**
 * Node's session does not read while a write of its own waits. With open windows, two of them that both write more than the
 * sockets hold would wait for each other for ever. So a client's session gets this stream, which goes on reading the socket,
 * for as much as the window lets a server send.
 */
export function alwaysReading(socket: Socket, maxBodySize: number): Duplex {
  const stream = new Duplex({
    readableHighWaterMark: windowFor(maxBodySize) + FRAMING_ROOM,
    read: () => socket.resume(),
    writev(parts, done) {
      socket.cork();
      for (const { chunk } of parts) socket.write(chunk as Buffer);
      socket.uncork();
      // A failure shows as the end of what is read, so that the replies which have come are not lost.
      const onWritten = (error?: Error | null): void => {
        if (!error && !socket.destroyed) for (const { chunk } of parts) discard(chunk as Buffer);
        done();
      };
      if (socket.writableLength === 0) onWritten();
      else socket.write(NO_BYTES, onWritten);
    },
    final(done) {
      socket.end(done.bind(undefined, null));
    },
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on('data', (chunk: Buffer) => {
    if (!stream.push(chunk)) socket.pause();
    // The session copies what it is given, in both directions.
    if (stream.readableLength === 0) discard(chunk);
  });
  for (const event of ['end', 'close']) socket.on(event, () => stream.push(null));
  // Left open, it would be shut down by Node's wrapper, which ends the process if the session writes meanwhile.
  return stream.once('end', () => stream.destroy());
}
