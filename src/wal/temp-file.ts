/** A data file is only ever made or replaced whole: written under another name, synced by its commits, then renamed. */
import { rmSync } from 'node:fs';
import { dataPath } from '../folder/folder.js';
import { keepBlocksInPlace } from '../platform/btrfs.js';
import { withFile } from '../platform/open-file.js';
import { replaceFile, syncFolder, whenNotInUse } from '../platform/sync.js';

export function tempPath(folder: string): string {
  return `${dataPath(folder)}.new`;
}

export function removeTempFile(folder: string): void {
  for (const path of [tempPath(folder), `${tempPath(folder)}-lock`]) whenNotInUse(() => rmSync(path, { force: true }));
}

/** Returns the path of an empty file, which only this user can read. */
export function createTempFile(folder: string): string {
  removeTempFile(folder);
  withFile(tempPath(folder), 'grow', keepBlocksInPlace);
  return tempPath(folder);
}

/** The temporary file must be closed, and so must the data file unless `canReplaceOpenFiles`. */
export function installTempFile(folder: string): void {
  replaceFile(tempPath(folder), dataPath(folder));
  removeTempFile(folder);
  syncFolder(folder);
}
