/** What an error from LMDB or the filesystem means. LMDB's codes are numbers: its own below zero, else an errno. */
import { codeOf, messageOf, type PlainError, SpillwayError } from '../base/errors.js';
import { isInputOutputError, isOutOfMemory, isOutOfSpace } from '../platform/errno.js';
import { freeDiskBytes } from '../platform/reserve.js';

const MDB_PANIC = -30_795;
const NEARLY_FULL_BYTES = 2 ** 18;

/** A damaged size makes LMDB report that it is out of memory. If memory really is short, the rebuild fails harmlessly. */
export function meansDamage(error: unknown): boolean {
  const code = codeOf(error);
  if (typeof code !== 'number') return code === 'ERR_DAMAGED';
  return isOutOfMemory(error) || (code < 0 && code !== MDB_PANIC);
}

export function isFromLmdb(error: unknown): boolean {
  return typeof codeOf(error) === 'number';
}

/** Whether an error comes from the store's files, and not from a mistake of ours. */
export function isStorageFault(error: unknown): boolean {
  return error instanceof SpillwayError || isFromLmdb(error) || /^E[A-Z0-9]+$/.test(String(codeOf(error)));
}

/** LMDB reports a write that only partly fitted as an I/O error. */
export function mayMeanFull(error: unknown): boolean {
  return isFromLmdb(error) && isInputOutputError(error);
}

export function diskFull(folder: string): PlainError {
  return { code: 'ERR_DISK_FULL', message: `The disk that holds ${folder} is full. Free some space.` };
}

export function noRoomForCopy(folder: string, sizeBytes: number): PlainError {
  const needed = `${Math.ceil(sizeBytes / 2 ** 20)} MiB`;
  const message = `The disk that holds ${folder} has no room for a copy of what is stored, which takes about ${needed}.`;
  return { code: 'ERR_DISK_FULL', message: `${message} Free some space, or drain the store first.` };
}

export function describeFault(folder: string, error: unknown): PlainError {
  if (error instanceof SpillwayError) return { code: error.code, message: error.message };
  if (isOutOfSpace(error) || (mayMeanFull(error) && freeDiskBytes(folder) < NEARLY_FULL_BYTES)) return diskFull(folder);
  return { code: 'ERR_STORAGE', message: `The store in ${folder} could not be written: ${messageOf(error)}` };
}
