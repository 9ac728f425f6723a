/** A count that processes share through the size of a file, which takes no room on a full disk. Races may miscount. */
import { ftruncateSync, statSync } from 'node:fs';
import { withFile } from './open-file.js';

export function readLaunchCount(path: string): { count: number; changedAtMs: number } {
  const { size, ctimeMs } = statSync(path);
  return { count: size, changedAtMs: ctimeMs };
}

export function writeLaunchCount(path: string, count: number): void {
  withFile(path, 'update', (fd) => ftruncateSync(fd, count));
}

export function resetLaunchCount(fd: number): void {
  ftruncateSync(fd);
}
