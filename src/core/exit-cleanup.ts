// Undoing what must not outlive the process: a temporary file, a socket file, a child.
import { setImmediate } from 'node:timers/promises';
import { ignore } from './abort.js';

/**
 * Runs `cleanUp`, which must be synchronous, if the process exits or a signal is about to end it. A signal that the
 * program handles stays the program's, and one that it does not handle still ends it with that signal's status.
 * Gives a function that withdraws `cleanUp`. Until then, a signal takes effect only when the event loop turns.
 */
export async function cleanUpAtExit(cleanUp: () => void): Promise<() => Promise<void>> {
  // It notes `process.emit` as it loads, and later puts that back, so it must load after a program has wrapped it.
  const { onExit, signals } = await import('signal-exit');
  // Node ignores this one, so that a write over the size limit fails. The library would have it end the process.
  if (!process.listeners('SIGXFSZ').includes(ignore)) process.on('SIGXFSZ', ignore);
  const earlier = new Set(signals.flatMap((signal) => process.listeners(signal)));
  const withdraw = onExit(() => {
    try {
      cleanUp();
    } catch {
      // Nobody is left to tell, and a throw would change the exit status.
    }
  });
  // It ends the process if it finds no other listener, so it must look before a `once` listener has removed itself.
  for (const signal of signals) {
    for (const listener of process.listeners(signal))
      if (!earlier.has(listener)) process.prependListener(signal, listener).off(signal, listener);
  }
  return async () => {
    // A signal that has been caught but not yet dispatched would be lost with its listener.
    await setImmediate();
    withdraw();
  };
}
