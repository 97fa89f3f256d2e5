// Bounds the unread messages of all a thread's streams. A connection is never paused for them, since that would hold up
// its calls and its other streams; so beyond the bound, the stream that holds most is failed.
import { totalmem } from 'node:os';
import { limitError, type TensorwireError } from '../../core/errors.js';
import { HEAP_LIMIT } from '../../core/heap.js';

export interface Backlog {
  /** Fails the stream, and drops its messages. */
  overflow(error: TensorwireError): void;
}

const memory = Math.min(totalmem(), process.constrainedMemory() || Infinity);
/** Up to a thirtieth of what messages are charged is on the heap. */
const LIMIT = Math.floor(Math.min(memory / 4, 4 * HEAP_LIMIT));

const backlogs = new Map<Backlog, number>();
let total = 0;

/** Says how much a stream holds now. Call `forgetUnread` when it ends. */
export function chargeUnread(backlog: Backlog, bytes: number): void {
  total += bytes - (backlogs.get(backlog) ?? 0);
  backlogs.set(backlog, bytes);
  if (total <= LIMIT) return;
  const [largest] = [...backlogs].reduce((a, b) => (b[1] > a[1] ? b : a));
  largest.overflow(limitError("the size of all streams' unread messages", total, LIMIT));
}

export function forgetUnread(backlog: Backlog): void {
  total -= backlogs.get(backlog) ?? 0;
  backlogs.delete(backlog);
}
