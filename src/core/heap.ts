import { getHeapStatistics } from 'node:v8';
import { OTHER_RUNTIME } from './runtime.js';

/** How large the JavaScript heap may grow. Bun sets no limit, and reports a multiple of what is in use, so one is assumed. */
export const HEAP_LIMIT =
  OTHER_RUNTIME === 'Bun'
    ? Math.min(2 ** 31, (process.constrainedMemory() || Infinity) / 2)
    : getHeapStatistics().heap_size_limit;
