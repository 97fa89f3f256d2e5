import { performance } from 'node:perf_hooks';
import { inContext, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { timerDelay } from '../../core/time.js';
import { answersHealthCheck } from '../../protocol/protocols.js';
import { addressText } from '../../transport/address.js';
import { connectLink } from '../../transport/connect.js';
import type { ChannelSettings } from '../client/options.js';
import { ConnectionPool, type PoolListener } from '../client/pool.js';
import type { Candidate } from './balancers.js';
import { Breaker } from './breaker.js';
import type { ServerEntry } from './naming.js';

const LEAST_PAUSE_MS = 100;
const MOST_PAUSE_MS = 30_000;
/** How much of the average latency each call makes up. */
const SMOOTHING = 0.2;

/** A server's health. It is `down` if it is unreachable or stopping, and `isolated` if it tripped the circuit breaker. */
export type ServerState = 'up' | 'down' | 'isolated';

/** One server of a channel: its connections, its health, and how it has been doing. */
export class Backend implements Candidate {
  readonly name: string;
  readonly tag: string;
  readonly pool: ConnectionPool;
  state: ServerState = 'up';
  inFlight = 0;
  readonly #entry: ServerEntry;
  readonly #settings: ChannelSettings;
  readonly #breaker: Breaker | undefined;
  readonly #removed = new AbortController();
  #averageMs: number | undefined;
  /** The start times of the calls in flight, added up. */
  #startSum = 0;
  #pauseMs = 0;
  #markedAt = 0;
  #revivedAt = -Infinity;
  #timer: NodeJS.Timeout | undefined;

  constructor(entry: ServerEntry, settings: ChannelSettings, listener: PoolListener) {
    this.name = addressText(entry.address);
    this.tag = entry.tag;
    this.#entry = entry;
    this.#settings = settings;
    this.#breaker = settings.circuitBreaker && new Breaker(settings.circuitBreaker);
    this.pool = new ConnectionPool(entry, settings, listener, (error) => {
      this.#mark('down', error);
    });
  }

  expectedMs(): number | undefined {
    if (this.inFlight === 0) return this.#averageMs;
    // Calls that have hung say more than the ones that returned.
    return Math.max(this.#averageMs ?? 0.001, performance.now() - this.#startSum / this.inFlight);
  }

  begin(startedAt: number): void {
    this.inFlight++;
    this.#startSum += startedAt;
  }

  /** `code` is 0 for a success, and undefined for a call that was given up for reasons of our own. */
  end(startedAt: number, code: number | undefined): void {
    this.#startSum = --this.inFlight === 0 ? 0 : this.#startSum - startedAt;
    if (this.#settings.balancer.timed) {
      const elapsed = Math.max(0.001, performance.now() - startedAt);
      const average = this.#averageMs ?? elapsed;
      // A failure is often quick, and must not make the server look good.
      const sample =
        code === 0
          ? elapsed
          : Math.max(elapsed, Math.min(MOST_PAUSE_MS, average * (code === undefined ? 1 : 4)));
      this.#averageMs = average + SMOOTHING * (sample - average);
    }
    // A stopping server still answers the calls that it had.
    if (code === 0 && this.state === 'down' && startedAt > this.#markedAt) this.#revive();
    // Overload is the whole cluster's, and isolating a server would only add to it.
    if (
      code === undefined ||
      code === RpcCode.ELIMIT ||
      this.state === 'isolated' ||
      !this.#breaker?.record(code !== 0)
    )
      return;
    this.#mark(
      'isolated',
      new TensorwireError('CONNECTION', 'too many of its calls failed', { rpcCode: code }),
    );
  }

  /** Its calls in flight finish, and then its connections close. */
  remove(): void {
    this.#removed.abort();
    clearTimeout(this.#timer);
    this.pool.retire();
  }

  #mark(state: ServerState, error: TensorwireError): void {
    if (this.state === 'isolated' || this.state === state || this.#removed.signal.aborted) return;
    this.state = state;
    this.#markedAt = performance.now();
    // A server that keeps failing soon after it is revived is left out for longer each time.
    const relapsed = this.#markedAt - this.#revivedAt < MOST_PAUSE_MS;
    const most = state === 'down' ? this.#settings.healthCheckIntervalMs : MOST_PAUSE_MS;
    this.#pauseMs = Math.min(most, relapsed ? 2 * this.#pauseMs : LEAST_PAUSE_MS);
    this.#checkAfter(this.#pauseMs);
    this.#settings.report(inContext(`${this.name} is ${state}`, error, { endpoint: this.name }));
  }

  #checkAfter(delayMs: number): void {
    clearTimeout(this.#timer);
    const check = async (): Promise<void> => {
      const healthy = await this.#probe().catch(() => false);
      if (this.#timer !== timer || this.#removed.signal.aborted) return;
      if (healthy) this.#revive();
      else this.#checkAfter(Math.min(2 * delayMs, this.#settings.healthCheckIntervalMs));
    };
    const timer = (this.#timer = setTimeout(() => void check(), timerDelay(delayMs)).unref());
  }

  /** Connects, and asks for the health path if there is one. It does not keep the process running. */
  async #probe(): Promise<boolean> {
    const { healthCheckPath: path, connectTimeoutMs } = this.#settings;
    const settings = { ...this.#settings, rdma: undefined, sharedMemory: false };
    const link = await connectLink(this.#entry, settings, this.#removed.signal, false);
    if (path !== undefined)
      return answersHealthCheck(link, path, AbortSignal.timeout(timerDelay(connectTimeoutMs)));
    link.close();
    return true;
  }

  #revive(): void {
    clearTimeout(this.#timer);
    this.#timer = this.#averageMs = undefined;
    this.state = 'up';
    this.#revivedAt = performance.now();
  }
}
