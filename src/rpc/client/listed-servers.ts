// For operations that choose among a channel's servers themselves, or call them all.
import { performance } from 'node:perf_hooks';
import { checkSignal, ignore } from '../../core/abort.js';
import { checkDuration } from '../../core/checks.js';
import { TensorwireError } from '../../core/errors.js';
import { RpcCode } from '../../core/rpc-codes.js';
import { timerDelay } from '../../core/time.js';
import type { AnyMethod } from '../../schema/service.js';
import { callError } from './call.js';
import type { Channel } from './channel.js';
import type { Pending } from './deadlines.js';
import type { BaseCallOptions } from './options.js';

/**
 * Runs `action` with each server once, those that are up first, as soon as the naming has answered: ahead of any
 * later call, and of `drained()`. The wait counts against the deadline of a call of `method`.
 */
export function whenListed<T>(
  channel: Channel,
  method: AnyMethod,
  options: BaseCallOptions,
  action: (listed: readonly string[], timeLeft: () => number) => T | Promise<T>,
): T | Promise<T> {
  const { cluster, deadlines, name } = channel.connections;
  const { signal } = options;
  const limit = checkDuration('timeoutMs', options.timeoutMs ?? channel.defaults.timeoutMs);
  checkSignal(signal);
  const deadline = performance.now() + limit;
  const timeLeft = (): number => Math.max(1, Math.ceil(deadline - performance.now()));
  const run = (): T | Promise<T> => {
    const backends = cluster.backends.toSorted((a, b) => Number(b.state === 'up') - Number(a.state === 'up'));
    return action([...new Set(backends.map((backend) => backend.name))], timeLeft);
  };
  const { starting } = cluster;
  if (starting === undefined || signal?.aborted || channel.closed) return run();
  return new Promise((resolve, reject) => {
    // Nothing else may be keeping the process running meanwhile.
    const timer = setInterval(ignore, timerDelay(Infinity));
    const stopWaiting = (): boolean => (clearInterval(timer), deadlines.delete(wait));
    const fail = (error: TensorwireError): void => {
      if (stopWaiting()) reject(callError(method, name, error));
    };
    const expire = (): void => {
      const details = { field: 'timeoutMs', limit, rpcCode: RpcCode.ERPCTIMEDOUT };
      fail(new TensorwireError('TIMEOUT', `no server was listed within ${limit} ms (timeoutMs)`, details));
    };
    const wait: Pending = { deadline, signal, channel, link: undefined, fail, expire };
    deadlines.add(wait);
    void starting.then(() => {
      if (stopWaiting()) resolve(run());
    });
  });
}
