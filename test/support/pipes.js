import { memoryStats } from 'tensorwire';
import { connect, listen } from 'tensorwire/transfer';
import { defer, until } from './harness.js';

export function owned(pipe) {
  defer(() => pipe.close({ flush: false }));
  return pipe;
}

export async function listenerFor({ listen: where, ...options } = {}) {
  const listener = await listen(where?.address, options);
  const before = memoryStats().liveBlocks;
  // Its connections close in their own time.
  defer(() => (listener.close(), until(() => memoryStats().liveBlocks <= before)));
  return listener;
}

/** The end that connected, and the end that accepted. */
export async function pipePair(serverOptions, clientOptions) {
  const listener = await listenerFor(serverOptions);
  const near = owned(connect(listener.address, clientOptions));
  return [near, owned(await listener.accept())];
}

/** Whether the promise is still unsettled a little later. */
export const pending = (promise, ms = 40) =>
  Promise.race([
    promise.then(
      () => false,
      () => false,
    ),
    new Promise((resolve) => setTimeout(resolve, ms, true)),
  ]);
