// Files that are removed unless the work on them is finished, even if the process ends first.
import { randomBytes } from 'node:crypto';
import { openSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { cleanUpAtExit } from '../core/exit-cleanup.js';

/**
 * Makes a file, and gives its descriptor for the caller to close. It is synchronous, since a file that another thread
 * was making could appear just after the process had removed the others.
 */
export type CreateFile = (path: string, flags?: 'wx' | 'w', mode?: number) => number;

export function temporaryPathIn(folder: string): string {
  return join(folder, `.tensorwire-${randomBytes(8).toString('hex')}.tmp`);
}

/** Runs `work`. If that fails, or the process ends first, the files that it made with `create` are removed. */
export async function withUnfinishedFiles<T>(work: (create: CreateFile) => Promise<T>): Promise<T> {
  const paths: string[] = [];
  const removeAll = (): void => {
    for (const path of paths.splice(0)) {
      try {
        rmSync(path);
      } catch {
        // The work has renamed or removed it, or has failed for the same reason.
      }
    }
  };
  const withdraw = await cleanUpAtExit(removeAll);
  try {
    const result = await work((path, flags = 'wx', mode = 0o666) => {
      const fd = openSync(path, flags, mode);
      paths.push(path);
      return fd;
    });
    paths.length = 0;
    return result;
  } finally {
    removeAll();
    await withdraw();
  }
}
