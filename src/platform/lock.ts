/** Locks on whole files. One lasts until its file is closed, which the death of its thread or process also does. */
import { constants } from 'node:os';
import { lastErrno, libc, systemError } from './libc.js';
import { OpenFile, type OpenMode, withFile } from './open-file.js';

const LOCK_NB = 4;
const LOCK_MODES = { shared: 1, exclusive: 2 } as const;

const calls = libc({ flock: 'int flock(int, int)' });

export function tryLock(fd: number, mode: keyof typeof LOCK_MODES): boolean {
  if (calls().flock(fd, LOCK_MODES[mode] | LOCK_NB) === 0) return true;
  if (lastErrno() === constants.errno.EWOULDBLOCK) return false;
  throw systemError('flock');
}

/** Takes the lock of a file, which by default is made if need be. Never map the result: a mapping would keep the lock. */
export function tryHold(path: string, mode: OpenMode = 'grow'): OpenFile | undefined {
  const file = new OpenFile(path, mode);
  let isLocked = false;
  try {
    isLocked = tryLock(file.fd, 'exclusive');
    return isLocked ? file : undefined;
  } finally {
    if (!isLocked) file.close();
  }
}

/** Unlike the lock of a file in the folder, this one cannot be undone by deleting that file. */
export function tryHoldFolder(path: string): OpenFile | undefined {
  return tryHold(path, 'folder');
}

export function isHeld(path: string, mode: OpenMode = 'grow'): boolean {
  return !withFile(path, mode, (fd) => tryLock(fd, 'shared'));
}
