import { constants } from 'node:os';
import { asError } from '../core/errors.js';
import { socketError } from './errors.js';
import type { AcceptListener } from './link.js';
import { READABLE, sockets } from './native.js';

const { EAGAIN, ECONNABORTED } = constants.errno;
/** How many connections are accepted before other work gets a turn. */
const ACCEPT_BATCH = 64;
const ACCEPT_PAUSE_MS = 100;
/** Linux's usual limit on a queue. Connections that keep coming must not hold the loop for ever. */
const MAX_QUEUED = 4096;

export interface AcceptLoop {
  /** Accepts the connections that are queued now, without waiting for the event loop. */
  readonly acceptQueued: () => void;
  /** Does that too. */
  readonly close: () => void;
}

/** Takes a listening descriptor, and makes a link of each connection. */
export function acceptOn<Accepted>(
  fd: number,
  linkOver: (accepted: number) => Accepted,
  listener: AcceptListener<Accepted>,
): AcceptLoop {
  let open = true;
  let pause: NodeJS.Timeout | undefined;
  const acceptOne = (): boolean => {
    const accepted = sockets.socketAccept(fd);
    if (accepted === -EAGAIN || accepted === -ECONNABORTED) return false;
    if (accepted < 0) {
      // The connection is still queued, so without a pause this would spin.
      watch(0);
      clearTimeout(pause);
      pause = setTimeout(watch, ACCEPT_PAUSE_MS, READABLE);
      throw socketError('accept a connection', accepted);
    }
    listener.onLink(linkOver(accepted));
    return true;
  };
  const accept = (most: number): void => {
    try {
      for (let count = 0; open && count < most && acceptOne();) count++;
    } catch (thrown) {
      listener.onError(asError(thrown));
    }
  };
  const watcher = sockets.watcherOpen(fd, () => {
    accept(ACCEPT_BATCH);
  });
  if (typeof watcher === 'number') throw socketError('watch a socket', watcher);
  const watch = (events: number): void => {
    sockets.watcherWatch(watcher, events);
  };
  watch(READABLE);
  const acceptQueued = (): void => {
    accept(MAX_QUEUED);
  };
  const close = (): void => {
    acceptQueued();
    open = false;
    clearTimeout(pause);
    sockets.watcherClose(watcher);
  };
  return { acceptQueued, close };
}
