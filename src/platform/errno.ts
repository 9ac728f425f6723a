/** What an error of the system means. Node names its errors, while LMDB passes on the number. */
import { constants } from 'node:os';
import { codeOf } from '../base/errors.js';
import { isWindows } from './system.js';

type ErrnoName = keyof typeof constants.errno;

/** What LMDB passes on there in place of an errno. */
const WINDOWS_ERRORS: Partial<Record<ErrnoName, number[]>> = {
  ENOSPC: [39, 112], // ERROR_HANDLE_DISK_FULL, ERROR_DISK_FULL
  EDQUOT: [1295], // ERROR_DISK_QUOTA_EXCEEDED
  EFBIG: [223], // ERROR_FILE_TOO_LARGE
  ENOMEM: [8, 14], // ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY
};

export function errnoName(errno: number): string {
  return Object.entries(constants.errno).find(([, number]) => number === errno)?.[0] ?? 'UNKNOWN';
}

function isAnyOf(...names: ErrnoName[]): (error: unknown) => boolean {
  // Node has no name for an error that libuv does not know, as EDQUOT, and gives only its negated number.
  const numbers = names.flatMap((name) => constants.errno[name] ?? []).flatMap((number) => [number, -number]);
  const windowsErrors = isWindows ? names.flatMap((name) => WINDOWS_ERRORS[name] ?? []) : [];
  const codes = new Set<unknown>([...names, ...numbers, ...windowsErrors]);
  return (error) => {
    const code = codeOf(error);
    return (
      (typeof code !== 'number' || code > 0) && (codes.has(code) || codes.has((error as { errno?: number })?.errno))
    );
  };
}

/** The disk, a quota or a limit on a file's size. */
export const isOutOfSpace = isAnyOf('ENOSPC', 'EDQUOT', 'EFBIG');
export const isFileTooLarge = isAnyOf('EFBIG');
export const isOutOfMemory = isAnyOf('ENOMEM');
export const isOutOfDescriptors = isAnyOf('EMFILE', 'ENFILE');
export const isInputOutputError = isAnyOf('EIO');
export const isMissing = isAnyOf('ENOENT');
export const isNotFolder = isAnyOf('ENOTDIR');
export const isAlreadyThere = isAnyOf('EEXIST');
/** A folder in the way of a rename. POSIX allows either. */
export const isNotEmpty = isAnyOf('ENOTEMPTY', 'EEXIST');
export const isUnsupported = isAnyOf('EINVAL', 'ENOTSUP', 'ENOSYS');
export const isForbidden = isAnyOf('EACCES', 'EPERM');
export const isReadOnly = isAnyOf('EROFS');
export const isBusy = isAnyOf('EBUSY');

export function isBrokenPipe(error: unknown): boolean {
  return codeOf(error) === 'EPIPE' || (isWindows && codeOf(error) === 'EOF');
}
