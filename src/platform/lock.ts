/** Locks on whole files. One lasts until its file is closed, which the death of its thread or process also does. */
import { constants } from 'node:os';
import { lastErrno, libc, systemError } from './libc.js';
import { OpenFile, withFile } from './open-file.js';

const LOCK_NB = 4;
const LOCK_MODES = { shared: 1, exclusive: 2 } as const;

const calls = libc({ flock: 'int flock(int, int)' });

export function tryLock(fd: number, mode: keyof typeof LOCK_MODES): boolean {
  if (calls().flock(fd, LOCK_MODES[mode] | LOCK_NB) === 0) return true;
  if (lastErrno() === constants.errno.EWOULDBLOCK) return false;
  throw systemError('flock');
}

/** Takes the lock of a file, which is made if need be. Never map the result: a mapping would keep the lock. */
export function tryHold(path: string): OpenFile | undefined {
  const file = new OpenFile(path, 'grow');
  let isLocked = false;
  try {
    isLocked = tryLock(file.fd, 'exclusive');
    return isLocked ? file : undefined;
  } finally {
    if (!isLocked) file.close();
  }
}

export function isHeld(path: string): boolean {
  return !withFile(path, 'grow', (fd) => tryLock(fd, 'shared'));
}
