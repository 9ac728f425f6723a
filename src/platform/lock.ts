/** Locks on whole files. One lasts until its file is closed, which the death of its thread or process also does. */
import { constants } from 'node:os';
import {
  addressOfFunction,
  cleanupHooks,
  handleOf,
  KERNEL,
  lastErrno,
  lastWindowsError,
  libc,
  nodeEnvironment,
  systemError,
  windowsError,
} from './libc.js';
import { OpenFile, type OpenMode } from './open-file.js';
import { isWindows } from './system.js';

type LockMode = 'shared' | 'exclusive';

const LOCK_NB = 4;
const FLOCK_MODES = { shared: 1, exclusive: 2 };
const LOCKFILE_FAIL_IMMEDIATELY = 1;
const LOCKFILE_MODES = { shared: 0, exclusive: 2 };
const GENERIC_READ = 0x80000000;
const FILE_SHARE_READ_WRITE = 3;
const ERROR_LOCK_VIOLATION = 33;
/** An `OVERLAPPED` with an offset far past any file's end, since Windows lets nobody else touch a locked byte. */
const LOCKED_BYTE = new Uint8Array(Uint32Array.of(0, 0, 0, 0, 0, 0x7fff0000, 0, 0).buffer);

const posix = libc({ flock: 'int flock(int, int)' });
const windows = libc(
  {
    reopen: 'intptr_t ReOpenFile(intptr_t, uint32_t, uint32_t, uint32_t)',
    lock: 'int LockFileEx(intptr_t, uint32_t, uint32_t, uint32_t, uint32_t, void *)',
    close: 'int CloseHandle(intptr_t)',
  },
  KERNEL,
);

export function tryLock(file: OpenFile, mode: LockMode): boolean {
  if (isWindows) return tryLockOnWindows(file, mode);
  if (posix().flock(file.fd, FLOCK_MODES[mode] | LOCK_NB) === 0) return true;
  if (lastErrno() === constants.errno.EWOULDBLOCK) return false;
  throw systemError('flock');
}

/** The lock is on a handle of its own, which a cleanup hook can close, and which keeps the file from being deleted. */
function tryLockOnWindows(file: OpenFile, mode: LockMode): boolean {
  const { reopen, lock, close } = windows();
  const { addHook, removeHook } = cleanupHooks();
  const environment = nodeEnvironment();
  const closeAddress = addressOfFunction('CloseHandle', KERNEL);
  const handle = reopen(handleOf(file.fd), GENERIC_READ, FILE_SHARE_READ_WRITE, 0);
  if (handle === -1) throw windowsError('ReOpenFile');
  addHook(environment, closeAddress, handle);
  file.onClose = () => {
    removeHook(environment, closeAddress, handle);
    close(handle);
  };
  if (lock(handle, LOCKFILE_MODES[mode] | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, LOCKED_BYTE)) return true;
  if (lastWindowsError() === ERROR_LOCK_VIOLATION) return false;
  throw windowsError('LockFileEx');
}

/** Takes the lock of a file, which by default is made if need be. Never map the result: a mapping would keep the lock. */
export function tryHold(path: string, mode: OpenMode = 'grow'): OpenFile | undefined {
  const file = new OpenFile(path, mode);
  let isLocked = false;
  try {
    isLocked = tryLock(file, 'exclusive');
    return isLocked ? file : undefined;
  } finally {
    if (!isLocked) file.close();
  }
}

/**
 * Unlike the lock of a file in the folder, this one cannot be undone by deleting that file. Windows cannot lock a
 * folder and need not, as a locked file cannot be deleted there.
 */
export function tryHoldFolder(path: string): OpenFile | undefined {
  return isWindows ? new OpenFile(path, 'folder') : tryHold(path, 'folder');
}

export function isHeld(path: string, mode: OpenMode = 'grow'): boolean {
  const file = new OpenFile(path, mode);
  try {
    return !tryLock(file, 'shared');
  } finally {
    file.close();
  }
}
