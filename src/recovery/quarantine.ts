/** Damaged bytes, kept for a person to look at. Each function returns a sentence that says where, and never throws. */
import { copyFileSync, existsSync, linkSync, mkdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { messageOf } from '../base/errors.js';
import { writeWholeFile } from '../platform/open-file.js';
import { replaceFile, syncFolder } from '../platform/sync.js';

export function damagedPath(folder: string): string {
  return join(folder, 'damaged');
}

/** The copy is durable on return, since what comes next does away with the original. */
function keep(folder: string, name: string, write: (path: string) => void): string {
  const path = join(damagedPath(folder), name);
  const temp = join(damagedPath(folder), 'draft');
  try {
    mkdirSync(damagedPath(folder), { recursive: true, mode: 0o700 });
    syncFolder(folder);
    rmSync(temp, { force: true });
    try {
      write(temp);
      replaceFile(temp, path);
    } finally {
      rmSync(temp, { force: true });
    }
    syncFolder(damagedPath(folder));
    return keptAs(path);
  } catch (error) {
    return `No copy could be kept: ${messageOf(error)}.`;
  }
}

function keptAs(path: string): string {
  return `A copy is kept as ${path}.`;
}

export function keepBytes(folder: string, name: string, bytes: Uint8Array): string {
  return keep(folder, name, (path) => writeWholeFile(path, bytes));
}

/** Damage at one `position` of a lane is kept once, however often the start or the commit that meets it fails. */
export function keepFile(folder: string, source: string, position?: number): string {
  const name = `${position === undefined ? Date.now() : `at-${position}`}-${basename(source)}`;
  const earlier = join(damagedPath(folder), name);
  return existsSync(earlier) ? keptAs(earlier) : keep(folder, name, (path) => copyFileSync(source, path));
}

/** For a file that is about to be replaced: a second name costs no space, and a crash leaves it under both. */
export function keepOriginal(folder: string, source: string): string {
  return keep(folder, `${Date.now()}-${basename(source)}`, (path) => {
    try {
      linkSync(source, path);
    } catch {
      copyFileSync(source, path);
    }
  });
}
