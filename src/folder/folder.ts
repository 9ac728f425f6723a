/** What is in a store's folder, beside the ring's files. */
import { join } from 'node:path';
import { codeOf, messageOf, SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION, refuseNewerFormat } from '../base/format.js';
import { isForbidden, isMissing, isOutOfDescriptors, isOutOfMemory, isOutOfSpace } from '../platform/errno.js';
import { describeLockOut } from '../platform/file-owner.js';
import { readWholeFile, writeWholeFile } from '../platform/open-file.js';
import { replaceFile, syncAncestors, syncFolder } from '../platform/sync.js';

export function identityPath(folder: string): string {
  return join(folder, 'spillway.json');
}

export function dataPath(folder: string): string {
  return join(folder, 'data.mdb');
}

/** Held by the engine. Never deleted, or two engines could each lock a file of their own. */
export function ownerLockPath(folder: string): string {
  return join(folder, 'owner.lock');
}

const FULL = ['ERR_DISK_FULL', 'Free some space.'] as const;
const EXHAUSTED = ['ERR_ENGINE', "Raise the process's limits on open files and memory."] as const;
const UNUSABLE = ['ERR_INVALID_PATH', 'It must be a folder on a local disk that this user can write to.'] as const;

/** Explains an error of the system that was met while opening a store. Any other is returned as it is. */
export function folderError(error: unknown, path: string): unknown {
  if (error instanceof SpillwayError || typeof codeOf(error) !== 'string') return error;
  const lockOut = isForbidden(error) && describeLockOut(identityPath(path));
  if (lockOut) return new SpillwayError('ERR_INVALID_PATH', lockOut, { cause: error });
  const isExhausted = isOutOfDescriptors(error) || isOutOfMemory(error);
  const [verdict, remedy] = isOutOfSpace(error) ? FULL : isExhausted ? EXHAUSTED : UNUSABLE;
  const message = `The store in ${JSON.stringify(path)} cannot be opened: ${messageOf(error)}. ${remedy}`;
  return new SpillwayError(verdict, message, { cause: error });
}

/** Before anything is written to the folder. */
export function refuseOtherUser(folder: string): void {
  const lockOut = describeLockOut(identityPath(folder));
  if (lockOut) throw new SpillwayError('ERR_INVALID_PATH', lockOut);
}

/** The seed of a store's checksums. */
export function saltOf(storeId: string): number {
  return Number.parseInt(storeId.slice(0, 8), 16) | 0;
}

/** The store's id, kept outside LMDB so that an emptied data file is noticed. `undefined` if missing or unreadable. */
export function readIdentity(folder: string): string | undefined {
  return readIdentityFile(folder)?.id;
}

export function identityFormat(folder: string): number | undefined {
  return readIdentityFile(folder)?.format;
}

function readIdentityFile(folder: string): { format: number; id: string } | undefined {
  let identity: { format?: unknown; id?: unknown } | null;
  try {
    identity = JSON.parse(new TextDecoder().decode(readWholeFile(identityPath(folder))));
  } catch (error) {
    if (error instanceof SyntaxError || isMissing(error)) return undefined;
    throw error;
  }
  const format = Number(identity?.format) || 0;
  refuseNewerFormat(format, identityPath(folder));
  return typeof identity?.id === 'string' ? { format, id: identity.id } : undefined;
}

export function writeIdentity(folder: string, id: string): void {
  const temp = `${identityPath(folder)}.new`;
  writeWholeFile(temp, `${JSON.stringify({ format: FORMAT_VERSION, id })}\n`);
  replaceFile(temp, identityPath(folder));
  syncFolder(folder);
  syncAncestors(folder);
}
