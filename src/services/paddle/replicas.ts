// The servers of a target, each taken to hold a copy of the same variables.
import { performance } from 'node:perf_hooks';
import { checkSignal, onAbort } from '../../core/abort.js';
import { checkDuration, checkFunction, checkObject } from '../../core/checks.js';
import { asError, TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { show } from '../../core/text.js';
import { timerDelay } from '../../core/time.js';
import { callError } from '../../rpc/client/call.js';
import type { Caller } from '../../rpc/client/caller.js';
import { abortedError } from '../../rpc/client/deadlines.js';
import { isRetriable, type BaseCallOptions } from '../../rpc/client/options.js';
import type { Request } from '../../rpc/client/request.js';
import { missedServers, noServerAnswered } from './server-failures.js';

/** Writes to every server, and reads from one for as long as that one answers. */
export class Replicas {
  readonly #caller: Caller;
  /** By variable, the servers that took its last write. Any other has an older value, or none. */
  readonly #holders = new Map<string, readonly string[]>();
  /** Where reads go. */
  #current: string | undefined;

  constructor(caller: Caller) {
    this.#caller = caller;
  }

  /** Calls every server, or `options.server`, and gives one of the replies. `stored` is the variable that it sets. */
  async write<T>(
    method: string,
    makeRequest: () => Request<T>,
    options: BaseCallOptions,
    stored?: string,
  ): Promise<T> {
    checkObject('options', options);
    const { onRelease } = options;
    if (onRelease !== undefined) checkFunction('onRelease', onRelease);
    let request: Request<T>;
    try {
      // Now, and once for all servers: the caller may dispose of its variable as soon as this returns.
      request = makeRequest();
    } catch (thrown) {
      if (onRelease) queueMicrotask(onRelease);
      throw callError(method, this.#caller.name, asError(thrown));
    }
    const { attachment } = request;
    if (onRelease) void attachment.dropped().then(onRelease);
    const share = (): Request<T> => ({ ...request, attachment: attachment.slice() });
    try {
      return await this.#whenListed(method, options, async (listed, timeLeft) => {
        const own = { ...options, timeoutMs: timeLeft(), onRelease: undefined };
        const servers = options.server === undefined ? listed : [options.server];
        if (servers.length === 0) return this.#refuse(method, share, own);
        const failures = new Map(options.server === undefined ? this.#caller.cluster.leftOut : []);
        const outcomes = await Promise.allSettled(
          servers.map((server) => this.#caller.call(method, share, { ...own, server })),
        );
        const replies = new Map<string, T>();
        for (const [index, outcome] of outcomes.entries()) {
          const server = servers[index] ?? '';
          if (outcome.status === 'fulfilled') replies.set(server, outcome.value);
          else failures.set(server, asError(outcome.reason));
        }
        if (stored !== undefined && replies.size > 0) this.#holders.set(stored, [...replies.keys()]);
        if (failures.size > 0) throw missedServers(replies.size, failures);
        return replies.values().next().value as T;
      });
    } finally {
      attachment.dispose();
    }
  }

  /** Calls the server that reads go to. If that one cannot answer, this read and later ones go to the next. */
  read<T>(method: string, makeRequest: () => Request<T>, options: BaseCallOptions, name: string): Promise<T> {
    const mayRetry = (options.maxRetries ?? this.#caller.settings.defaults.maxRetries) > 0;
    return this.#whenListed(method, options, async (listed, timeLeft) => {
      if (listed.length === 0) return this.#refuse(method, makeRequest, options);
      const servers = this.#serversFor(name, listed);
      const failures = new Map<string, TensorwireError>();
      for (const [index, server] of servers.entries()) {
        try {
          return await this.#caller.call(method, makeRequest, { ...options, timeoutMs: timeLeft(), server });
        } catch (thrown) {
          const error = asError(thrown);
          failures.set(server, error);
          const unavailable = error.code === 'CONNECTION' || isRetriable(error);
          if (this.#current === server && (unavailable || error.code === 'TIMEOUT'))
            this.#current = servers[index + 1];
          if (!unavailable || !mayRetry) break;
        }
      }
      throw noServerAnswered(failures);
    });
  }

  /** Those that may have the variable's latest value, in the order to try them. */
  #serversFor(name: string, listed: readonly string[]): string[] {
    const holders = this.#holders.get(name) ?? listed;
    const current = (this.#current = listed.find((server) => server === this.#current) ?? listed[0]);
    const servers = listed
      .filter((server) => holders.includes(server))
      .sort((a, b) => Number(b === current) - Number(a === current));
    if (servers.length > 0) return servers;
    const text = `${show(name)} was last sent to ${holders.join(', ')}, and no server that is listed now took it`;
    throw new TensorwireError('NOT_FOUND', text, { field: 'name', value: name });
  }

  /** Fails with the channel's reason for having no server. A retry could find several, and would reach only one. */
  #refuse<T>(method: string, makeRequest: () => Request<T>, options: BaseCallOptions): Promise<T> {
    return this.#caller.call(method, makeRequest, { ...options, maxRetries: 0 });
  }

  /**
   * Runs `action` with each server once, those that are up first, as soon as the naming has answered: ahead of any
   * later call, and of `drained()`. The wait counts against the call's deadline.
   */
  #whenListed<T>(
    method: string,
    { signal, timeoutMs: given }: BaseCallOptions,
    action: (listed: readonly string[], timeLeft: () => number) => Promise<T>,
  ): Promise<T> {
    const { cluster, settings, name } = this.#caller;
    const limit = checkDuration('timeoutMs', given ?? settings.defaults.timeoutMs);
    checkSignal(signal);
    const deadline = performance.now() + limit;
    const run = (): Promise<T> => {
      const backends = [...cluster.backends].sort(
        (a, b) => Number(b.state === 'up') - Number(a.state === 'up'),
      );
      return action([...new Set(backends.map((backend) => backend.name))], () =>
        Math.max(1, Math.ceil(deadline - performance.now())),
      );
    };
    const { starting } = cluster;
    if (starting === undefined || signal?.aborted) return run();
    return new Promise((resolve, reject) => {
      let waiting = true;
      const finish = (error?: TensorwireError): void => {
        if (!waiting) return;
        waiting = false;
        clearTimeout(timer);
        stopListening();
        if (error) reject(callError(method, name, error));
        else resolve(run());
      };
      const timer = setTimeout(() => {
        const details = { field: 'timeoutMs', limit, rpcCode: RpcCode.ERPCTIMEDOUT };
        finish(
          new TensorwireError('TIMEOUT', `no server was listed within ${limit} ms (timeoutMs)`, details),
        );
      }, timerDelay(limit));
      const stopListening = onAbort(signal, (fired) => {
        finish(abortedError(fired));
      });
      void starting.then(() => {
        finish();
      });
    });
  }
}
