// Keeps a second store out of a folder. Each kind of lock is free again however its process ends.
import { once } from 'node:events';
import { constants, open, stat } from 'node:fs/promises';
import { createServer } from 'node:net';
import { TensorwireError } from '../../../core/errors.js';

export type Unlock = () => Promise<unknown>;

/** Where a server can hold a name that is no file: an abstract socket, or a named pipe. */
const NAME_PREFIXES: Partial<Record<NodeJS.Platform, string>> = {
  linux: '\0',
  android: '\0',
  win32: '\\\\.\\pipe\\',
};
/** Of macOS and the BSDs, where it has `open` take an exclusive `flock`. Node has no name for it. */
const O_EXLOCK = 0x20;

async function holdName(dir: string, prefix: string): Promise<Unlock> {
  const { dev, ino } = await stat(dir, { bigint: true });
  const holder = createServer((socket) => socket.destroy()).unref();
  await once(
    holder.listen({ path: `${prefix}tensorwire-store-${dev}-${ino}`, exclusive: true }),
    'listening',
  );
  return () => once(holder.close(), 'close');
}

async function holdOpen(dir: string): Promise<Unlock> {
  const handle = await open(dir, constants.O_RDONLY | constants.O_NONBLOCK | O_EXLOCK);
  return () => handle.close();
}

export async function lockFolder(dir: string): Promise<Unlock> {
  const prefix = NAME_PREFIXES[process.platform];
  try {
    return await (prefix === undefined ? holdOpen(dir) : holdName(dir, prefix));
  } catch (thrown) {
    const { code } = thrown as NodeJS.ErrnoException;
    if (code !== 'EADDRINUSE' && code !== 'EAGAIN') throw thrown;
    throw new TensorwireError('IO', 'another store is using it', { field: 'dir', value: dir });
  }
}
