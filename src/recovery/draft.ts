/** A data file is only ever made or replaced whole: written under another name, synced by its commits, then renamed. */
import { closeSync, renameSync, rmSync } from 'node:fs';
import { dataPath, syncFolder } from '../protocol/folder.js';
import { openFile } from '../ring/mapped-file.js';

export function draftPath(folder: string): string {
  return `${dataPath(folder)}.new`;
}

export function discardDraft(folder: string): void {
  for (const path of [draftPath(folder), `${draftPath(folder)}-lock`]) rmSync(path, { force: true });
}

/** Returns the path of an empty file, which only this user can read. */
export function startDraft(folder: string): string {
  discardDraft(folder);
  closeSync(openFile(draftPath(folder)));
  return draftPath(folder);
}

/** Once the draft is closed. */
export function adoptDraft(folder: string): void {
  renameSync(draftPath(folder), dataPath(folder));
  discardDraft(folder);
  syncFolder(folder);
}
