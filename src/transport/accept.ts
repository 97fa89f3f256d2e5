import { constants } from 'node:os';
import { asError } from '../base/errors.js';
import type { AcceptListener, Link } from './link.js';
import { READABLE, sockets } from './native.js';
import { socketError } from './socket-link.js';

const { EAGAIN, ECONNABORTED } = constants.errno;
/** How many connections are accepted before other work gets a turn. */
const ACCEPT_BATCH = 64;
const ACCEPT_PAUSE_MS = 100;

/** Takes a listening descriptor, and makes a link of each connection. Returns what closes it. */
export function acceptOn(
  fd: number,
  linkOver: (accepted: number) => Link,
  listener: AcceptListener,
): () => void {
  let open = true;
  let pause: NodeJS.Timeout | undefined;
  const acceptOne = (): boolean => {
    const accepted = sockets.socketAccept(fd);
    if (accepted === -EAGAIN || accepted === -ECONNABORTED) return false;
    if (accepted < 0) {
      // The connection is still queued, so without a pause this would spin.
      watch(0);
      pause = setTimeout(watch, ACCEPT_PAUSE_MS, READABLE);
      throw socketError('accept a connection', accepted);
    }
    listener.onLink(linkOver(accepted));
    return true;
  };
  const watcher = sockets.watcherOpen(fd, () => {
    try {
      for (let count = 0; open && count < ACCEPT_BATCH && acceptOne();) count++;
    } catch (thrown) {
      listener.onError(asError(thrown));
    }
  });
  if (typeof watcher === 'number') throw socketError('watch a socket', watcher);
  const watch = (events: number): void => {
    sockets.watcherWatch(watcher, events);
  };
  watch(READABLE);
  return () => {
    open = false;
    clearTimeout(pause);
    sockets.watcherClose(watcher);
  };
}
