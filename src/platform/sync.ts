/** What makes a file, or a name in a folder, outlive a power cut. */
import { fsyncSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf } from '../base/errors.js';
import { isForbidden } from './errno.js';
import { withFile } from './open-file.js';

export function syncFile(path: string): void {
  withFile(path, 'read', fsyncSync);
}

/** The names in the folder, and not the folder's own. */
export function syncFolder(path: string): void {
  withFile(path, 'folder', fsyncSync);
}

/** Every name on the way to a folder, whoever has made it and however recently. `path` has no symbolic links. */
export function syncAncestors(path: string): void {
  const parent = dirname(path);
  try {
    if (parent === path || statSync(parent).dev !== statSync(path).dev) return;
    syncFolder(parent);
  } catch (error) {
    // `open` makes no folder that it cannot read, nor any above one.
    if (isForbidden(error) || codeOf(error) === 'ERR_ACCESS_DENIED') return;
    throw error;
  }
  syncAncestors(parent);
}
