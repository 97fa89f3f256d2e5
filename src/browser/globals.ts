// Stands in for Node's globals, and for node:timers and node:perf_hooks.
export { Buffer } from './buffer.js';

export const process = { platform: 'browser', env: {}, versions: {} };

export const { performance } = globalThis;

export function setImmediate<Args extends unknown[]>(callback: (...args: Args) => void, ...args: Args): void {
  setTimeout(callback, 0, ...args);
}
