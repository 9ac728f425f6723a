/** What an error of the system means. Node names its errors, while LMDB passes on the number. */
import { constants } from 'node:os';
import { codeOf } from '../base/errors.js';

type ErrnoName = keyof typeof constants.errno;

export function errnoName(errno: number): string {
  return Object.entries(constants.errno).find(([, number]) => number === errno)?.[0] ?? 'UNKNOWN';
}

function isAnyOf(...names: ErrnoName[]): (error: unknown) => boolean {
  // Node has no name for an error that libuv does not know, as EDQUOT, and gives only its negated number.
  const codes = new Set<unknown>(names.flatMap((name) => [name, constants.errno[name], -constants.errno[name]]));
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
export const isForbidden = isAnyOf('EACCES', 'EPERM');
export const isBrokenPipe = isAnyOf('EPIPE');
