// What the server holds for a push or a pull between its calls, which may come on one connection after another.
import { performance } from 'node:perf_hooks';
import { clearInterval, setInterval } from 'node:timers';
import { asBuffer } from '../../../core/buffer/bytes.js';
import { invalid } from '../../../core/checks.js';
import { TensorwireError } from '../../../core/errors.js';
import type { Session } from '../../../rpc/server/server-call.js';
import { StoreBudget, type Cost } from './budget.js';

export interface Leased {
  /** The heap that it holds apart from the store's tensors. */
  readonly heapBytes: number;
  /** Whether the store would have more room without it. */
  readonly holdsRoom: boolean;
  release(): void;
}

interface Lease {
  readonly held: Leased;
  readonly cost: Cost;
  /** The connection that last used it. */
  session: Session;
  usedAt: number;
  /** When that connection was last seen open. */
  connectedAt: number;
}

export interface LeaseTimes {
  readonly resumeMs: number;
  readonly maxIdleMs: number;
}

const ID_BYTES = 16;
const LEASE_BYTES = 2048;
/** A client on short connections has none open between two calls, and has not gone. */
const BETWEEN_CALLS_MS = 250;

function keyOf(id: Uint8Array): string {
  if (id.length === ID_BYTES) return asBuffer(id).toString('hex');
  throw invalid('the length of lease', id.length, `it must be ${ID_BYTES} random bytes`, ID_BYTES);
}

export class Leases {
  readonly #times: LeaseTimes;
  readonly #leases = new Map<string, Lease>();
  /** Apart from the store's own, so that a full store can still be read. */
  readonly #budget = new StoreBudget({ maxStoreBytes: Infinity }, 1 / 8);
  #sweeper: NodeJS.Timeout | undefined;

  constructor(times: LeaseTimes) {
    this.#times = times;
    this.#budget.reclaim = () => this.endOrphans(() => true);
  }

  /** Makes the lease, unless this is a repeated call that has made it already. */
  begin<T extends Leased>(
    id: Uint8Array,
    kind: new (...args: never) => T,
    session: Session,
    make: () => T,
  ): T {
    const key = keyOf(id);
    if (this.#leases.has(key)) return this.use(id, kind, session);
    const held = make();
    const heapBytes = LEASE_BYTES + held.heapBytes;
    try {
      const cost = this.#budget.charge({ bytes: heapBytes, heapBytes });
      const now = performance.now();
      this.#leases.set(key, { held, cost, session, usedAt: now, connectedAt: now });
    } catch (thrown) {
      held.release();
      throw thrown;
    }
    const { resumeMs, maxIdleMs } = this.#times;
    this.#sweeper ??= setInterval(this.#sweep, Math.min(1000, resumeMs / 4, maxIdleMs / 4)).unref();
    return held;
  }

  /** A call that is still arriving has no session yet. */
  use<T extends Leased>(id: Uint8Array, kind: new (...args: never) => T, session?: Session): T {
    const lease = this.#leases.get(keyOf(id));
    if (!(lease?.held instanceof kind)) {
      const text =
        'there is no such push or pull: it has ended, has waited too long, or the server has restarted';
      throw new TensorwireError('NOT_FOUND', text, { field: 'lease' });
    }
    lease.session = session ?? lease.session;
    lease.usedAt = lease.connectedAt = performance.now();
    return lease.held;
  }

  end(id: Uint8Array): void {
    this.#end(keyOf(id));
  }

  /** Ends those of the `chosen` leases whose clients have gone, and says whether there were any. */
  endOrphans(chosen: (held: Leased) => boolean): boolean {
    const [before, now] = [this.#leases.size, performance.now()];
    for (const [key, { held, session, usedAt }] of this.#leases)
      if (session.ended && now - usedAt > BETWEEN_CALLS_MS && chosen(held)) this.#end(key);
    return this.#leases.size < before;
  }

  close(): void {
    for (const key of this.#leases.keys()) this.#end(key);
  }

  #end(key: string): void {
    const lease = this.#leases.get(key);
    this.#leases.delete(key);
    this.#budget.release(lease?.cost);
    lease?.held.release();
    if (this.#leases.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }

  readonly #sweep = (): void => {
    const now = performance.now();
    const { resumeMs, maxIdleMs } = this.#times;
    for (const [key, lease] of this.#leases) {
      if (!lease.session.ended) lease.connectedAt = now;
      if (now - lease.connectedAt > resumeMs || now - lease.usedAt > maxIdleMs) this.#end(key);
    }
  };
}
