// A prefetch source whose `data` says what to do. It runs in this thread, a worker, a process or behind a pipe.
import { once } from 'node:events';

export default async function* source(context, { items, waitMs = 0 }) {
  for (const item of items) {
    if (waitMs) await new Promise((resolve) => setTimeout(resolve, waitMs));
    if (item === 'throw') throw Object.assign(new RangeError('out of cheese'), { code: 'CHEESE' });
    if (item === 'exit') process.exit(3);
    if (item === 'kill') process.kill(process.pid, 'SIGKILL');
    if (item === 'spin') for (;;);
    if (item === 'hang') await once(context.signal, 'abort');
    if (item === 'context') yield { ...context, signal: undefined };
    else yield item === 'function' ? () => {} : item;
  }
}
