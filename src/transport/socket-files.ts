// The files of Unix sockets. Each is known by its inode, since another server may have taken the path since.
import { randomUUID } from 'node:crypto';
import { lstatSync, renameSync, rmSync } from 'node:fs';

export function socketFileAt(path: string): number | undefined {
  try {
    const stats = lstatSync(path);
    return stats.isSocket() ? stats.ino : undefined;
  } catch {
    return undefined;
  }
}

export function removeSocketFile(path: string, inode: number | undefined): void {
  try {
    if (inode !== undefined && socketFileAt(path) === inode) rmSync(path);
  } catch {
    // Listening on that path will say what is wrong with it.
  }
}

/** Node removes whatever is at a server's path as it closes, so a file that is not ours steps aside while `close` runs. */
export function sparingOthers(path: string, inode: number | undefined, close: () => void): void {
  const aside = `${path}.${randomUUID()}`;
  const moved = inode !== undefined && socketFileAt(path) !== inode && tryRename(path, aside);
  close();
  if (moved) tryRename(aside, path);
}

function tryRename(from: string, to: string): boolean {
  try {
    renameSync(from, to);
    return true;
  } catch {
    return false;
  }
}
