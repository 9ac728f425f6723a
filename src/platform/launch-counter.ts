/** A count that processes share through the size of a file, which takes no room on a full disk. Races may miscount. */
import { ftruncateSync, statSync, truncateSync } from 'node:fs';

/** `stamp` changes with every write. */
export function readLaunchCount(path: string): { count: number; stamp: number } {
  const { size, ctimeMs } = statSync(path);
  return { count: size, stamp: ctimeMs };
}

export function writeLaunchCount(path: string, count: number): void {
  truncateSync(path, count);
}

export function resetLaunchCount(fd: number): void {
  ftruncateSync(fd);
}
