/** What an error from LMDB or the filesystem means. LMDB's codes are numbers: its own below zero, else an errno. */
import { statfsSync } from 'node:fs';
import { constants } from 'node:os';
import { codeOf, messageOf, type PlainError, SpillwayError } from '../base/errors.js';

const MDB_PANIC = -30_795;
const { EDQUOT, EFBIG, EIO, ENOMEM, ENOSPC } = constants.errno;
const FULL_CODES = new Set<unknown>(['ERR_DISK_FULL', 'ENOSPC', 'EDQUOT', 'EFBIG', ENOSPC, EDQUOT, EFBIG]);
const NEARLY_FULL_BYTES = 2 ** 18;

/** LMDB also runs out of memory when it believes a damaged size. If it truly has, the rebuild fails harmlessly. */
export function meansDamage(error: unknown): boolean {
  const code = codeOf(error);
  return code === 'ERR_DAMAGED' || code === ENOMEM || (typeof code === 'number' && code < 0 && code !== MDB_PANIC);
}

export function isFromLmdb(error: unknown): boolean {
  return typeof codeOf(error) === 'number';
}

export function meansFull(error: unknown): boolean {
  return FULL_CODES.has(codeOf(error));
}

/** LMDB reports a write that only partly fitted as an I/O error. */
export function mayMeanFull(error: unknown): boolean {
  return codeOf(error) === EIO;
}

export function meansTooLarge(error: unknown): boolean {
  return codeOf(error) === EFBIG;
}

export function diskFull(folder: string): PlainError {
  return { code: 'ERR_DISK_FULL', message: `The disk that holds ${folder} is full. Free some space.` };
}

export function describeFault(folder: string, error: unknown): PlainError {
  if (error instanceof SpillwayError) return { code: error.code, message: error.message };
  if (meansFull(error) || (mayMeanFull(error) && isNearlyFull(folder))) return diskFull(folder);
  return { code: 'ERR_STORAGE', message: `The store in ${folder} could not be written: ${messageOf(error)}` };
}

function isNearlyFull(folder: string): boolean {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize < NEARLY_FULL_BYTES;
}
