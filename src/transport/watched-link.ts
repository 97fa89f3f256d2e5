import { socketError } from './errors.js';
import type { LinkListener } from './link.js';
import { READABLE, sockets, WRITABLE, type Watcher } from './native.js';

/** The events of a link whose descriptor the addon owns. */
export abstract class WatchedLink {
  readonly copiedAhead = 0;
  listener: LinkListener | undefined;
  protected readonly watcher: Watcher;
  #events = 0;
  #keepsAlive = true;

  constructor(open: (callback: (events: number) => void) => Watcher | number) {
    const watcher = open((events) => {
      if (events < 0) this.onFailure?.();
      if (events > 0 && events & READABLE) this.listener?.onReadable();
      if (events > 0 && events & WRITABLE) this.listener?.onWritable();
    });
    if (typeof watcher === 'number') throw socketError('watch a socket', watcher);
    this.watcher = watcher;
  }

  watch(readable: boolean, writable: boolean): void {
    const events = (readable ? READABLE : 0) | (writable ? WRITABLE : 0);
    if (events !== this.#events) sockets.watcherWatch(this.watcher, (this.#events = events));
  }

  keepAlive(wanted: boolean): void {
    if (wanted !== this.#keepsAlive) sockets.watcherKeepAlive(this.watcher, (this.#keepsAlive = wanted));
  }

  /** The descriptor has an error. A link without this reports its failures from `read` and `write`. */
  protected onFailure?(): void;
}
